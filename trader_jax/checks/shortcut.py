"""Words that the model follows although they are no reason for the class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from trader_jax.checks.base import (
    FALSE_ALARMS,
    MOST_EXAMPLES,
    Cause,
    Check,
    Evidence,
    Example,
    Findings,
    Measurement,
    Scored,
    can_ignore,
)
from trader_jax.checks.chance import above_zero, excess, log_odds
from trader_jax.checks.editing import MOST_EDITED, at_most, inserted, without, without_others
from trader_jax.checks.group_names import group_name_cause
from trader_jax.checks.suspicion import Suspect, suspects
from trader_jax.errors import quoted

HOSTS = 150
# The least rise in a class's log-odds that counts as following a word. It is a tenth more odds.
LEAST_PULL = 0.1


@dataclasses.dataclass(frozen=True)
class _Trial:
    """What a suspect does to held-out texts. `seen` and `hidden` are errors, and `rows` the seen ones."""

    suspect: Suspect
    seen: float
    hidden: float
    rows: tuple[int, ...]
    evidence: str
    examples: tuple[Example, ...]


def find(evidence: Evidence) -> Findings:
    """Confirms each suspect by putting it into held-out texts, and counts its errors by taking it out of them."""
    listed = suspects(evidence)
    tried = {suspect.name: _try(suspect, evidence, FALSE_ALARMS / len(listed)) for suspect in listed}
    trials = sorted(filter(None, tried.values()), key=lambda trial: -trial.seen - trial.hidden)
    unused = [name for name, trial in tried.items() if trial is None]
    sentence = f"The data offers {quoted(unused, 5)} as a shortcut, but the model was not seen to take it."
    return Findings(
        ((_cause(trials, evidence),) if trials else ()) + group_name_cause(evidence),
        (Measurement("unused_shortcuts", len(unused), sentence),) if unused else (),
    )


def _try(suspect: Suspect, evidence: Evidence, level: float) -> _Trial | None:
    held_out, random, label = evidence.held_out, evidence.random(), suspect.label
    holders, in_class = held_out.wording.holding(*suspect.phrases), held_out.has_label[:, label]
    open_to_it = np.flatnonzero(~holders & ~in_class & ~held_out.gets_label[:, label])
    hosts = at_most(open_to_it, HOSTS, random)
    if not len(hosts):
        return None
    known = (evidence.train or held_out).wording
    stand_ins = [
        [" ".join(words) for words in zip(*(known.as_common_as(w, len(hosts), random) for w in phrase), strict=True)]
        for phrase in suspect.phrases
    ]
    planted = _planted(held_out, hosts, [[words] * len(hosts) for words in suspect.written], suspect, evidence)
    control = _planted(held_out, hosts, stand_ins, suspect, evidence)
    pull = log_odds(planted.probabilities[:, label]) - log_odds(control.probabilities[:, label])
    if pull.mean() < LEAST_PULL or above_zero(pull, held_out.resampler.take(hosts)) > level:
        return None
    turned, by_chance = planted.gets_label[:, label], control.gets_label[:, label]
    name = held_out.model.labels[label]
    sentence = (
        f"{suspect.name!r}: {suspect.sign} Put into {len(hosts)} held-out texts of other classes, it turns "
        f"{turned.sum()} to {name!r}; random words as common turn {by_chance.sum()}."
    )
    seen, propped, rows, examples = _removal(suspect, held_out, np.flatnonzero(holders), random)
    if suspect.contradicted and (not seen or len(rows) <= propped / 2):
        return None
    if holders.any():
        sentence += f" Taking it out of the {holders.sum():,} that have it mends {len(rows)} and spoils {propped:.0f}."
    if in_class.any() and holders[in_class].mean() < suspect.coverage / 2:
        # The model expects the words in this class, and misses the texts that now come without them.
        seen += excess(held_out.wrong[~holders], in_class[~holders]).cautious_extra
        rows += tuple(np.flatnonzero(held_out.wrong & in_class & ~holders).tolist())
    # New texts may have the words in every class, or in none. The worse of the two counts.
    spread = max(suspect.coverage - holders[~in_class].mean(), 0) * len(open_to_it) * (turned.mean() - by_chance.mean())
    shown = [held_out.example(row, f"With {suspect.name!r} put in: {name}") for row in hosts[turned][:MOST_EXAMPLES]]
    return _Trial(suspect, seen, max(float(spread), propped - seen, 0), rows, sentence, (*examples, *shown))


def _planted(
    held_out: Scored, hosts: Int[np.ndarray, " hosts"], words: Sequence[list[str]], suspect: Suspect, evidence: Evidence
) -> Scored:
    """The hosts with words where the suspect's stand. Every call draws the same places."""
    texts, random = [held_out.data.texts[row] for row in hosts], evidence.random()
    for for_each_text, place in zip(words, suspect.places, strict=True):
        texts = [inserted(text, own, place, random) for text, own in zip(texts, for_each_text, strict=True)]
    return held_out.rescored(hosts, texts)


def _removal(
    suspect: Suspect, held_out: Scored, holders: Int[np.ndarray, " holders"], random: np.random.Generator
) -> tuple[float, float, tuple[int, ...], tuple[Example, ...]]:
    """The errors that go with the words beyond a control's, the right answers that go too, and the mended rows."""
    rows = at_most(holders, MOST_EDITED, random)
    scale, wrong = len(holders) / max(len(rows), 1), held_out.wrong[rows]
    after = held_out.rescored(rows, [without(held_out.data.texts[row], suspect.phrases) for row in rows])
    pulled = wrong & held_out.gets_label[rows, suspect.label]
    others = [without_others(held_out.data.texts[row], suspect.phrases, random) for row in rows[pulled]]
    mended, by_chance = pulled & ~after.wrong, ~held_out.rescored(rows[pulled], others).wrong
    examples = tuple(
        held_out.example(rows[place], f"Without {suspect.name!r}: {after.answer(place)}")
        for place in np.flatnonzero(mended)[:MOST_EXAMPLES]
    )
    seen = max(int(mended.sum()) - int(by_chance.sum()), 0)
    return seen * scale, float((~wrong & after.wrong).sum() * scale), tuple(rows[mended].tolist()), examples


def _cause(trials: list[_Trial], evidence: Evidence) -> Cause:
    labels, rows = evidence.model.labels, sorted({row for trial in trials for row in trial.rows})
    seen, hidden = sum(trial.seen for trial in trials), sum(trial.hidden for trial in trials)
    ties = ", ".join(f"{trial.suspect.name!r} for {labels[trial.suspect.label]!r}" for trial in trials[:3])
    summary = f"The model takes words as a sign of a class although they seem to be no reason for it: {ties}."
    if hidden > seen:
        summary += " The held-out rows hide most of the harm, which new texts may show."
    phrases = [phrase for trial in trials for phrase in trial.suspect.phrases]
    words = [phrase[0] for phrase in phrases if len(phrase) == 1 and phrase[0].isalnum()] * can_ignore(evidence.model)
    remedy = f"If {quoted((trial.suspect.name for trial in trials), 3)} should not decide, take it out of the texts"
    remedy += f" and train again, or run repair --ignore_words={','.join(words)}." if words else " and train again."
    return Cause(
        "shortcut",
        summary,
        seen + hidden,
        tuple(trial.suspect.name for trial in trials),
        remedy,
        tuple(trial.evidence for trial in trials),
        tuple(example for trial in trials for example in trial.examples[: max(MOST_EXAMPLES // len(trials), 1)]),
        tuple(rows),
        hidden,
    )


CHECK = Check("shortcut", find, multi_label=True)
