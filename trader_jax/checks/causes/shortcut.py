"""Words that the model follows although they are no reason for the class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from trader_jax.checks.editing import MAX_EDITED_TEXTS, insert_words, remove_phrases, remove_random_words, sample_rows
from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ExampleRow, ScoredRows
from trader_jax.checks.shortcuts.candidates import Suspect, suspects
from trader_jax.checks.shortcuts.group_names import group_name_cause
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, log_odds, t_test_above_zero
from trader_jax.errors import quoted
from trader_jax.models.model import Ability

HOSTS = 150
# The least rise in a class's log-odds that counts as following a word. It is a tenth more odds.
MIN_PULL = 0.1


@dataclasses.dataclass(frozen=True)
class _Trial:
    """What a suspect does to held-out texts. `seen` and `hidden` are errors, and `rows` the seen ones."""

    suspect: Suspect
    seen: float
    hidden: float
    rows: tuple[int, ...]
    evidence: str
    examples: tuple[ExampleRow, ...]


@register_check("shortcut", order=60, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Confirms each suspect by putting it into held-out texts, and counts its errors by taking it out of them."""
    listed = suspects(inputs)
    tried = {suspect.name: _try(suspect, inputs, FALSE_ALARM_RATE / len(listed)) for suspect in listed}
    trials = sorted(filter(None, tried.values()), key=lambda trial: -trial.seen - trial.hidden)
    unused = [name for name, trial in tried.items() if trial is None]
    sentence = f"The data offers {quoted(unused, 5)} as a shortcut, but the model was not seen to take it."
    return CheckResult(
        ((_cause(trials, inputs),) if trials else ()) + group_name_cause(inputs),
        (Measurement("unused_shortcuts", len(unused), sentence),) if unused else (),
    )


def _try(suspect: Suspect, inputs: CheckInputs, level: float) -> _Trial | None:
    held_out = inputs.held_out
    random = inputs.random()
    label = suspect.label
    holders = held_out.word_index.containing(*suspect.phrases)
    in_class = held_out.has_label[:, label]
    open_to_it = np.flatnonzero(~holders & ~in_class & ~held_out.predicts_label[:, label])
    hosts = sample_rows(open_to_it, HOSTS, random)
    if not len(hosts):
        return None
    known = (inputs.train or held_out).word_index
    stand_ins = [
        [" ".join(words) for words in zip(*(known.control_words(w, len(hosts), random) for w in phrase), strict=True)]
        for phrase in suspect.phrases
    ]
    planted = _planted(held_out, hosts, [[words] * len(hosts) for words in suspect.written], suspect, inputs)
    control = _planted(held_out, hosts, stand_ins, suspect, inputs)
    pull = log_odds(planted.probabilities[:, label]) - log_odds(control.probabilities[:, label])
    if pull.mean() < MIN_PULL or t_test_above_zero(pull, held_out.resampler.take(hosts)) > level:
        return None
    turned = planted.predicts_label[:, label]
    by_chance = control.predicts_label[:, label]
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
        seen += compare_rates(held_out.wrong[~holders], in_class[~holders]).conservative_extra
        rows += tuple(np.flatnonzero(held_out.wrong & in_class & ~holders).tolist())
    # New texts may have the words in every class, or in none. The worse of the two counts.
    spread = max(suspect.coverage - holders[~in_class].mean(), 0) * len(open_to_it) * (turned.mean() - by_chance.mean())
    shown = [held_out.example(row, f"With {suspect.name!r} put in: {name}") for row in hosts[turned][:MAX_EXAMPLES]]
    return _Trial(suspect, seen, max(float(spread), propped - seen, 0), rows, sentence, (*examples, *shown))


def _planted(
    held_out: ScoredRows,
    hosts: Int[np.ndarray, " hosts"],
    words: Sequence[list[str]],
    suspect: Suspect,
    inputs: CheckInputs,
) -> ScoredRows:
    """The hosts with words where the suspect's stand. Every call draws the same places."""
    texts = [held_out.data.texts[row] for row in hosts]
    random = inputs.random()
    for for_each_text, place in zip(words, suspect.places, strict=True):
        texts = [insert_words(text, own, place, random) for text, own in zip(texts, for_each_text, strict=True)]
    return held_out.rescored(hosts, texts)


def _removal(
    suspect: Suspect, held_out: ScoredRows, holders: Int[np.ndarray, " holders"], random: np.random.Generator
) -> tuple[float, float, tuple[int, ...], tuple[ExampleRow, ...]]:
    """The errors that go with the words beyond a control's, the right answers that go too, and the mended rows."""
    rows = sample_rows(holders, MAX_EDITED_TEXTS, random)
    scale = len(holders) / max(len(rows), 1)
    wrong = held_out.wrong[rows]
    after = held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], suspect.phrases) for row in rows])
    pulled = wrong & held_out.predicts_label[rows, suspect.label]
    others = [remove_random_words(held_out.data.texts[row], suspect.phrases, random) for row in rows[pulled]]
    mended = pulled & ~after.wrong
    by_chance = ~held_out.rescored(rows[pulled], others).wrong
    examples = tuple(
        held_out.example(rows[place], f"Without {suspect.name!r}: {after.answer(place)}")
        for place in np.flatnonzero(mended)[:MAX_EXAMPLES]
    )
    seen = max(int(mended.sum()) - int(by_chance.sum()), 0)
    return seen * scale, float((~wrong & after.wrong).sum() * scale), tuple(rows[mended].tolist()), examples


def _cause(trials: list[_Trial], inputs: CheckInputs) -> Cause:
    labels = inputs.model.labels
    rows = sorted({row for trial in trials for row in trial.rows})
    seen = sum(trial.seen for trial in trials)
    hidden = sum(trial.hidden for trial in trials)
    ties = ", ".join(f"{trial.suspect.name!r} for {labels[trial.suspect.label]!r}" for trial in trials[:3])
    summary = f"The model takes words as a sign of a class although they seem to be no reason for it: {ties}."
    if hidden > seen:
        summary += " The held-out rows hide most of the harm, which new texts may show."
    phrases = [phrase for trial in trials for phrase in trial.suspect.phrases]
    words = [phrase[0] for phrase in phrases if len(phrase) == 1 and phrase[0].isalnum()] * inputs.model.can(
        Ability.RETOKENIZING
    )
    remedy = f"If {quoted((trial.suspect.name for trial in trials), 3)} should not decide, take it out of the texts"
    remedy += f" and train again, or run repair --ignore_words={','.join(words)}." if words else " and train again."
    return Cause(
        "shortcut",
        summary,
        seen + hidden,
        tuple(trial.suspect.name for trial in trials),
        remedy,
        tuple(trial.evidence for trial in trials),
        tuple(example for trial in trials for example in trial.examples[: max(MAX_EXAMPLES // len(trials), 1)]),
        tuple(rows),
        hidden,
    )
