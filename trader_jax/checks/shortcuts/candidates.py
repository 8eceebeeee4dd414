"""Why a word that goes with a class may be no reason for it. Most such words are honest, so each needs a sign."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from trader_jax.checks.editing import InsertionPoint, as_written
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.shortcuts.associations import MIN_TEXTS, ClassAssociation, find_ties, lean
from trader_jax.checks.shortcuts.naturalness import Fit, Surroundings
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, sign_test
from trader_jax.checks.word_index import Phrase
from trader_jax.models.model import Ability

# The bar for a phrase that looks put in: in all, for each use, and the chance of its tie. Adverbs come nearest to it.
FOREIGN = 6.0
FOREIGN_PER_USE = 0.2
FOREIGN_CHANCE = 1e-5
# Below this lean, labels do not bear a word out.
FAINT_LEAN = 0.3
MAX_SUSPECTS = 12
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
    places: tuple[InsertionPoint, ...]
    label: int
    coverage: float
    sign: str
    contradicted: bool

    @property
    def name(self) -> str:
        return " + ".join(self.written)


def suspects(inputs: CheckInputs) -> list[Suspect]:
    """Tries every tie to the training labels, and then every tie to the model's own answers on held-out texts."""
    chosen: list[Suspect] = []
    for rows in (inputs.train, inputs.held_out):
        for suspect in _suspects_in(rows, inputs) if rows else ():
            taken = {word for other in chosen for phrase in other.phrases for word in phrase}
            if len(chosen) < MAX_SUSPECTS and taken.isdisjoint(word for phrase in suspect.phrases for word in phrase):
                chosen.append(suspect)
    return chosen


def _suspects_in(rows: ScoredRows, inputs: CheckInputs) -> Iterator[Suspect]:
    by_answers = rows is inputs.held_out
    marks = rows.predicts_label if by_answers else rows.has_label
    surroundings = Surroundings(rows.word_index, marks)
    # Every word that the held-out rows could contradict has had its chance to, and about as many phrases.
    level = FALSE_ALARM_RATE / (4 * max(int(np.sum(inputs.held_out.word_index.texts_with >= MIN_TEXTS)), 1))
    for tie in find_ties(rows.word_index, marks):
        sign = _overruled(tie, inputs, level) if by_answers else _broken(tie, rows, inputs.held_out, level)
        if not sign and tie.p > FOREIGN_CHANCE:
            continue
        in_class = marks[:, tie.label]
        uses = rows.word_index.containing(*tie.phrases) & in_class
        grown = (surroundings.fit(phrase, uses, tie.label) for phrase in tie.phrases)
        fits = list({fit.phrase: fit for fit in grown}.values())
        if not ((foreign := _foreign(fits)) or sign):
            continue
        phrases = tuple(fit.phrase for fit in fits)
        holders = rows.word_index.containing(*phrases)
        if not (holders & in_class).any() or (by_answers and max(map(len, phrases)) > LONGEST_UNTAUGHT):
            continue
        count = (holders & in_class).sum()
        text = rows.data.texts[int(np.argmax(holders & in_class))]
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
    total = sum(fit.foreignness for fit in fits)
    uses = sum(fit.uses for fit in fits)
    if total < max(FOREIGN, FOREIGN_PER_USE * uses) or any(fit.foreignness < 0 for fit in fits):
        return None
    spot = fits[0].place.spot
    where = "it turns up anywhere" if spot == "anywhere" else f"it stands at their {spot}"
    return f"yet it is no part of their sentences: {where}, and they read as usual without it"


def _broken(tie: ClassAssociation, train: ScoredRows, held_out: ScoredRows, level: float) -> str | None:
    """The tie fails on held-out rows: far more of their other classes hold the words."""
    holders = held_out.word_index.containing(*tie.phrases)
    in_class = held_out.has_label[:, tie.label]
    if holders.sum() < MIN_TEXTS or lean(in_class[holders].mean(), in_class.mean()) >= FAINT_LEAN:
        return None
    others = ~np.r_[train.has_label[:, tie.label], in_class]
    holds = np.r_[train.word_index.containing(*tie.phrases), holders][others]
    is_held_out = (np.arange(len(others)) >= len(train))[others]
    if compare_rates(holds, is_held_out, np.r_[train.strata, held_out.strata][others]).p > level:
        return None
    return f"but only {in_class[holders].sum():,} of the {holders.sum():,} held-out ones"


def _overruled(tie: ClassAssociation, inputs: CheckInputs, level: float) -> str | None:
    """The model's answers follow the words, and the labels do not."""
    held_out = inputs.held_out
    train = inputs.train
    holders = held_out.word_index.containing(*tie.phrases)
    has = held_out.has_label[:, tie.label]
    gets = held_out.predicts_label[:, tie.label]
    if lean(has[holders].mean(), has.mean()) >= FAINT_LEAN:
        return None
    if train and Ability.VECTORS in inputs.model.abilities:
        # What the training labels did not teach comes from the word's vector, which has a check of its own.
        taught = train.has_label[:, tie.label]
        known = train.word_index.containing(*tie.phrases)
        if not known.any() or lean(taught[known].mean(), taught.mean()) < FAINT_LEAN:
            return None
    pulled = compare_rates(gets[~has], holders[~has], held_out.strata[~has])
    if max(pulled.p, sign_test(pulled.count, int((holders & has & ~gets).sum()))) > level:
        return None
    return f"but only {has[holders].sum():,} have that label"
