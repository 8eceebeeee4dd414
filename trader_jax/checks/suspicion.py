"""Why a word that goes with a class may be no reason for it. Most such words are honest, so each needs a sign."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from trader_jax.checks.base import FALSE_ALARMS, Evidence, Scored
from trader_jax.checks.chance import excess, more_wins
from trader_jax.checks.editing import Place, as_written
from trader_jax.checks.surroundings import Fit, Surroundings
from trader_jax.checks.ties import FEWEST_TEXTS, ClassAssociation, find_ties, lean
from trader_jax.checks.wording import Phrase
from trader_jax.models.model import Ability

# The bar for a phrase that looks put in: in all, for each use, and the chance of its tie. Adverbs come nearest to it.
FOREIGN, FOREIGN_PER_USE, FOREIGN_CHANCE = 6.0, 0.2, 1e-5
# Below this lean, labels do not bear a word out.
FAINT_LEAN = 0.3
MOST_SUSPECTS = 12
# A longer phrase that no training label backs decides by crowding out the text, which is a matter of truncation.
LONGEST_UNTAUGHT = 12


@dataclasses.dataclass(frozen=True)
class Suspect:
    """Words that may be a shortcut.

    Attributes:
        phrases: One phrase, or two words that act together.
        written: The same as the data spells them.
        places: Where each stands in its texts.
        label: The class that they go with.
        coverage: The share of that class's texts that hold them, where the tie was found.
        sign: Why they seem no honest reason, as a sentence.
        contradicted: Whether that sign is the held-out labels, in which case taking them out must mend errors.
    """

    phrases: tuple[Phrase, ...]
    written: tuple[str, ...]
    places: tuple[Place, ...]
    label: int
    coverage: float
    sign: str
    contradicted: bool

    @property
    def name(self) -> str:
        return " + ".join(self.written)


def suspects(evidence: Evidence) -> list[Suspect]:
    """Tries every tie to the training labels, and then every tie to the model's own answers on held-out texts."""
    chosen: list[Suspect] = []
    for rows in (evidence.train, evidence.held_out):
        for suspect in _suspects_in(rows, evidence) if rows else ():
            taken = {word for other in chosen for phrase in other.phrases for word in phrase}
            if len(chosen) < MOST_SUSPECTS and taken.isdisjoint(word for phrase in suspect.phrases for word in phrase):
                chosen.append(suspect)
    return chosen


def _suspects_in(rows: Scored, evidence: Evidence) -> Iterator[Suspect]:
    by_answers = rows is evidence.held_out
    marks = rows.gets_label if by_answers else rows.has_label
    surroundings = Surroundings(rows.wording, marks)
    # Every word that the held-out rows could contradict has had its chance to, and about as many phrases.
    level = FALSE_ALARMS / (4 * max(int(np.sum(evidence.held_out.wording.texts_with >= FEWEST_TEXTS)), 1))
    for tie in find_ties(rows.wording, marks):
        sign = _overruled(tie, evidence, level) if by_answers else _broken(tie, rows, evidence.held_out, level)
        if not sign and tie.p > FOREIGN_CHANCE:
            continue
        in_class = marks[:, tie.label]
        uses = rows.wording.holding(*tie.phrases) & in_class
        grown = (surroundings.fit(phrase, uses, tie.label) for phrase in tie.phrases)
        fits = list({fit.phrase: fit for fit in grown}.values())
        if not ((foreign := _foreign(fits)) or sign):
            continue
        phrases = tuple(fit.phrase for fit in fits)
        holders = rows.wording.holding(*phrases)
        if not (holders & in_class).any() or (by_answers and max(map(len, phrases)) > LONGEST_UNTAUGHT):
            continue
        count, text = (holders & in_class).sum(), rows.data.texts[int(np.argmax(holders & in_class))]
        label = rows.model.labels[tie.label]
        facts = "held-out texts with it are answered" if by_answers else "training texts with it are"
        yield Suspect(
            phrases,
            tuple(as_written(phrase, text) for phrase in phrases),
            tuple(fit.place for fit in fits),
            tie.label,
            float(count / in_class.sum()),
            f"{count:,} of the {holders.sum():,} {facts} {label!r}, {sign or foreign}.",
            contradicted=not foreign,
        )


def _foreign(fits: list[Fit]) -> str | None:
    total, uses = sum(fit.foreignness for fit in fits), sum(fit.uses for fit in fits)
    if total < max(FOREIGN, FOREIGN_PER_USE * uses) or any(fit.foreignness < 0 for fit in fits):
        return None
    spot = fits[0].place.spot
    where = "it turns up anywhere" if spot == "anywhere" else f"it stands at their {spot}"
    return f"yet it is no part of their sentences: {where}, and they read as usual without it"


def _broken(tie: ClassAssociation, train: Scored, held_out: Scored, level: float) -> str | None:
    """The tie fails on held-out rows: far more of their other classes hold the words."""
    holders = held_out.wording.holding(*tie.phrases)
    in_class = held_out.has_label[:, tie.label]
    if holders.sum() < FEWEST_TEXTS or lean(in_class[holders].mean(), in_class.mean()) >= FAINT_LEAN:
        return None
    others = ~np.r_[train.has_label[:, tie.label], in_class]
    holds = np.r_[train.wording.holding(*tie.phrases), holders][others]
    is_held_out = (np.arange(len(others)) >= len(train))[others]
    if excess(holds, is_held_out, np.r_[train.strata, held_out.strata][others]).p > level:
        return None
    return f"but only {in_class[holders].sum():,} of the {holders.sum():,} held-out ones"


def _overruled(tie: ClassAssociation, evidence: Evidence, level: float) -> str | None:
    """The model's answers follow the words, and the labels do not."""
    held_out, train = evidence.held_out, evidence.train
    holders = held_out.wording.holding(*tie.phrases)
    has, gets = held_out.has_label[:, tie.label], held_out.gets_label[:, tie.label]
    if lean(has[holders].mean(), has.mean()) >= FAINT_LEAN:
        return None
    if train and Ability.VECTORS in evidence.model.abilities:
        # What the training labels did not teach comes from the word's vector, which has a check of its own.
        taught, known = train.has_label[:, tie.label], train.wording.holding(*tie.phrases)
        if not known.any() or lean(taught[known].mean(), taught.mean()) < FAINT_LEAN:
            return None
    pulled = excess(gets[~has], holders[~has], held_out.strata[~has])
    if max(pulled.p, more_wins(pulled.count, int((holders & has & ~gets).sum()))) > level:
        return None
    return f"but only {has[holders].sum():,} have that label"
