"""Words that the model takes as a sign of a class although they are no reason for it."""

import dataclasses
import functools

import numpy as np

from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES
from trader_jax.checks.shortcuts.finder import ConfirmedCandidate, find_shortcuts
from trader_jax.checks.shortcuts.group_names import GroupNameBias
from trader_jax.checks.shortcuts.reliance import find_reliances
from trader_jax.checks.shortcuts.shortcut import Shortcut
from trader_jax.checks.symptoms import is_truncation
from trader_jax.checks.trials import RETRAINING_DOUBT, try_removing, try_training_without
from trader_jax.errors import quoted
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Ability, Model
from trader_jax.stats.intervals import Interval


@register_check("shortcut", Ability.NEW_TEXTS, order=60, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Reports one cause for shortcuts from the data, one for names of groups, and what else the model relies on."""
    search = find_shortcuts(inputs.held_out, inputs.train, inputs.seed, inputs.reference)
    causes = []
    if confirmed := [each for each in search.confirmed if not is_truncation(inputs, each.rows)]:
        causes.append(_words_cause(confirmed, inputs))
    if search.group_names:
        causes.append(_group_names_cause(search.group_names, inputs.model))
    measurements = []
    if search.unused:
        unused = quoted(search.unused, 5)
        sentence = f"In the data, {unused} could serve as a shortcut, but the model was not seen to use it."
        measurements.append(Measurement("unused_shortcuts", len(search.unused), sentence))
    relies_on = functools.partial(find_reliances, inputs.held_out, search.shortcuts, search.cleared, inputs.seed)
    return CheckResult(tuple(causes), tuple(measurements), find_reliances=relies_on)


def _words_cause(confirmed: list[ConfirmedCandidate], inputs: CheckInputs) -> Cause:
    model = inputs.model
    shortcuts = [each.shortcut for each in confirmed]
    names = tuple(shortcut.name for shortcut in shortcuts)
    rows = [row for each in confirmed for row in each.rows]
    seen = sum(each.seen_errors for each in confirmed)
    total = seen + sum(each.hidden_errors for each in confirmed)
    trial = _try_advice(shortcuts, inputs)
    helps = trial is not None and trial.forecast.value > 0 and any(each.is_contradicted for each in confirmed)
    if trial and helps:
        # A model that expects the words also misses the texts that come without them. Only training again shows that.
        rows += trial.mended
        seen = max(seen, trial.forecast.value * len(inputs.held_out))
    hidden = max(total - seen, 0.0)

    worst = ", ".join(f"{shortcut.name!r} for {model.labels[shortcut.label]!r}" for shortcut in shortcuts[:3])
    summary = f"The model takes words as a sign of a class although they seem to be no reason for it: {worst}."
    if hidden > seen:
        summary += " Most of the harm will show only on new texts that use these words differently."

    remedy = f"If {quoted(names, 3)} should not decide, remove it from the texts and train again"
    single_words = [each.phrase[0] for each in shortcuts if len(each.phrase) == 1 and each.phrase[0].isalnum()]
    if single_words and model.can(Ability.RETOKENIZING):
        remedy += f", or run repair --ignore_words={','.join(single_words)}"
    remedy += "."
    if trial and trial.forecast.value < 0:
        remedy = (
            f"Find out whether the texts that the model will meet use {quoted(names, 3)} as these do. If so, keep it: "
            f"a trial without it lost {-100 * trial.forecast.value:.1f} points here. {remedy}"
        )

    examples_each = max(MAX_EXAMPLES // len(confirmed), 1)
    cause = Cause(
        kind="shortcut",
        summary=summary,
        errors=seen + hidden,
        items=names,
        remedy=remedy,
        evidence=tuple(each.evidence for each in confirmed),
        examples=tuple(example for each in confirmed for example in each.examples[:examples_each]),
        rows=tuple(dict.fromkeys(rows)),
        hidden=hidden,
    )
    # Held-out rows that share a shortcut cannot show what removing it would gain on other texts.
    return cause.with_forecast(trial.forecast if trial and helps else None)


@dataclasses.dataclass(frozen=True)
class _AdviceTrial:
    """The forecast for training without some words, and the further errors of the model that this would mend."""

    forecast: Interval
    mended: list[int]


def _try_advice(shortcuts: list[Shortcut], inputs: CheckInputs) -> _AdviceTrial | None:
    """Trains a stand-in without the words or, lacking training rows, gives the model texts without them."""
    held_out = inputs.held_out
    phrases = {shortcut.phrase for shortcut in shortcuts}
    if stand_in := try_training_without(inputs, phrases):
        before, after = stand_in
        forecast = forecast_gain(inputs, before, after, doubt=RETRAINING_DOUBT)
        return _AdviceTrial(forecast, np.flatnonzero(held_out.wrong & ~before & after).tolist())
    try:
        return _AdviceTrial(try_removing(inputs, phrases).forecast(inputs, RETRAINING_DOUBT), [])
    except BudgetSpent:
        return None


def _group_names_cause(bias: GroupNameBias, model: Model) -> Cause:
    names = tuple(shortcut.name for shortcut in bias.shortcuts)
    class_name = model.labels[bias.shortcuts[0].label]
    remedy = f"Add training texts that name these groups and are not {class_name!r}."
    if model.can(Ability.RETOKENIZING):
        remedy += f" If the names should not count, run repair --ignore_words={','.join(names)}."
    return Cause(
        kind="shortcut",
        summary=f"The model relies on names of groups of people: {quoted(names, 5)} push a text toward "
        f"{class_name!r}, whatever it says about them.",
        errors=bias.errors,
        items=names,
        remedy=remedy,
        evidence=bias.evidence,
        examples=bias.examples,
        rows=bias.rows,
    )
