"""A model that has not learned what its own training rows teach: it was stopped early, or is held back by a penalty."""

import dataclasses
import math

import numpy as np
from jaxtyping import Bool

from trader_jax.checks import capacity
from trader_jax.checks.advice import model_kind
from trader_jax.checks.capacity import HeldOutTrial, TrainingFit
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.models.estimator_refit import EstimatorRefit
from trader_jax.stats.intervals import Interval

# Little shrinkage: just enough to keep a fit on fewer rows than features stable.
LAST_LAYER_SHRINKAGE = 0.05
# A refitted last layer shows what the layers below hold now, and the gap to the reference what they could come to hold.
# Four times the training gains about this share of the geometric mean of the two: 0.36 to 0.93 of it, on seven briefly
# trained LSTMs and transformers.
LONGER_TRAINING_SHARE = 0.7
LONGER_TRAINING_DOUBT = 0.35
# Where nothing can be tried, the share of the gap to the reference that is expected, and how far that may be off. In
# the cases where the advice was followed, it closed anything from none of the gap to all of it.
UNTRIED_SHARE = 0.6
UNTRIED_DOUBT = 0.45
# These also make a model wrong on its own training rows, and more training would not mend that.
OTHER_EXPLANATIONS = ("truncation", "unread_input", "bad_vectors", "unknown_words", "rare_class", "shortcut")

_ADVICE = {
    "ours": "Train for longer: give train about four times the --steps.",
    "network": "Train for longer: about four times the steps or epochs, keeping the checkpoint that validates best.",
    "estimator": "Let it fit its rows more closely: a weaker penalty, more iterations or more features.",
    "function": "Train the model behind these answers for longer on these rows, or with less regularisation.",
}


@register_check("undertrained", order=210, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Looks for a model that is wrong or unsure on its training rows, and then tries a closer fit."""
    fit = TrainingFit.of(inputs)
    if inputs.train is None:
        return CheckResult(skipped=capacity.NO_TRAINING_ROWS)
    if not inputs.train.has_answer.any():
        return CheckResult(skipped=capacity.NO_TRAINING_ANSWERS)
    if fit is None or inputs.reference is None:
        return CheckResult(skipped=capacity.NO_REFERENCE)
    reference = capacity.reference_trial(inputs, inputs.reference)
    if reference.gain < capacity.MIN_GAIN or not fit.is_loose:
        return CheckResult()

    refit = EstimatorRefit.of(inputs.model, inputs.train.data.texts, inputs.held_out.data.texts)
    if refit and refit.weaker_regularisation():
        cause = _with_weaker_penalty(inputs, inputs.train, fit, refit, reference)
    elif last_layer := capacity.refit_last_layer(inputs, inputs.train, LAST_LAYER_SHRINKAGE):
        cause = _with_new_last_layer(inputs, fit, last_layer, reference)
    else:
        cause = _untried(inputs, fit, reference)
    return CheckResult((cause,) if cause else ())


def _with_weaker_penalty(
    inputs: CheckInputs, train: ScoredRows, fit: TrainingFit, refit: EstimatorRefit, reference: HeldOutTrial
) -> Cause | None:
    found = capacity.best_setting(inputs, train, refit, refit.weaker_regularisation(), reference.gain)
    if found is None:
        return None
    setting, trial = found
    forecast = forecast_gain(inputs, trial.right_before, trial.right)
    evidence = (f"A clone with {setting} {trial.outcome()}.", *capacity.headroom_note(trial, reference))
    cause = _cause(inputs, fit, forecast, trial.mended, evidence)
    return dataclasses.replace(cause, items=(str(setting),), remedy=capacity.setting_advice(refit, setting))


def _with_new_last_layer(
    inputs: CheckInputs, fit: TrainingFit, trial: HeldOutTrial, reference: HeldOutTrial
) -> Cause | None:
    if not trial.helps():
        return None
    scale = math.sqrt(max(reference.gain / trial.gain, 1.0))
    forecast = forecast_gain(
        inputs,
        trial.right_before,
        trial.right,
        shrink=LONGER_TRAINING_SHARE * scale,
        doubt=LONGER_TRAINING_DOUBT * scale,
    )
    evidence = (
        f"With only a new last layer, fitted on the same training rows, the network {trial.outcome()}.",
        *capacity.headroom_note(trial, reference),
    )
    return _cause(inputs, fit, forecast, trial.mended, evidence)


def _untried(inputs: CheckInputs, fit: TrainingFit, reference: HeldOutTrial) -> Cause | None:
    """Without a trial, the model must lack most of the gap on its own training rows, and for no other known reason."""
    most_of_gap = capacity.EXPLAINED_SHARE * reference.gain
    if not reference.helps(FALSE_ALARM_RATE) or fit.shortfall < most_of_gap:
        return None
    if capacity.explained_gain(inputs, OTHER_EXPLANATIONS) >= most_of_gap:
        return None
    forecast = forecast_gain(inputs, reference.right_before, reference.right, shrink=UNTRIED_SHARE, doubt=UNTRIED_DOUBT)
    evidence = (
        f"The reference {reference.outcome()}. This model cannot be fitted again here, so the forecast is a share of "
        "that gap. A model that is too small, or that never saw these rows, would look the same."
    )
    return _cause(inputs, fit, forecast, reference.mended, (evidence,))


def _cause(
    inputs: CheckInputs,
    fit: TrainingFit,
    forecast: Interval,
    mended: Bool[np.ndarray, " rows"],
    evidence: tuple[str, ...],
) -> Cause:
    if fit.shortfall > 0:
        symptom = (
            f"It gets only {fit.accuracy:.1%} of its own training texts right, where the reference gets "
            f"{fit.reference_accuracy:.1%} without having seen them."
        )
    else:
        symptom = (
            f"It gives the labels of its own training texts a probability of only {fit.confidence:.0%} on average, "
            f"where the reference gives {fit.reference_confidence:.0%} without having seen them."
        )
    rows = capacity.best_supported(inputs, mended)
    cause = Cause(
        "undertrained",
        f"The model has not learned all that its training rows teach. {symptom}",
        min(forecast.value * len(inputs.held_out), len(rows)),
        (),
        _ADVICE[model_kind(inputs.model)],
        evidence,
        inputs.held_out.examples(rows),
        tuple(rows.tolist()),
    )
    return cause.with_forecast(forecast)
