"""A model that has memorised its training rows, and does better on others once it is regularised.

Memorising alone is no fault: many of the best models get every training row right. So this cause needs a trial.
"""

from trader_jax.checks import capacity
from trader_jax.checks.advice import model_kind
from trader_jax.checks.capacity import HeldOutTrial, TrainingFit
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.models.estimator_refit import EstimatorRefit
from trader_jax.models.model import Ability

# Strong shrinkage, halfway to classifying by the nearest class mean. Cross-validation on the training rows cannot
# choose it, because the layers below have seen every one of them.
LAST_LAYER_SHRINKAGE = 0.5
# How far regularising the whole network may be from regularising its last layer, as a share of the latter's gain.
REFIT_DOUBT = 0.5

_CANNOT_REFIT = (
    "The model knows its training rows far better than others, but it cannot be fitted again here, or not cheaply, to "
    "see whether regularising it helps."
)


@register_check("overfitted", order=220, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Looks for a model that knows its training rows far better than others, and then tries a stronger penalty."""
    fit = TrainingFit.of(inputs)
    train = inputs.train
    if train is None:
        return CheckResult(skipped=capacity.NO_TRAINING_ROWS)
    if not train.has_answer.any():
        return CheckResult(skipped=capacity.NO_TRAINING_ANSWERS)
    if fit is None or inputs.reference is None:
        return CheckResult(skipped=capacity.NO_REFERENCE)
    undertrained = inputs.results.get("undertrained", CheckResult())
    reference = capacity.reference_trial(inputs, inputs.reference)
    if reference.gain < capacity.MIN_GAIN or not fit.is_memorised or undertrained.causes:
        return CheckResult()
    if inputs.model.can(Ability.VECTORS):
        # A network that is still unsure of its rows has not overfitted them, and is spared a second pass.
        trial = None if fit.is_loose else capacity.refit_last_layer(inputs, train, LAST_LAYER_SHRINKAGE)
        if trial is None or not trial.helps():
            return CheckResult()
        tried = "With only a new last layer, fitted under a strong penalty, the network"
        return _result(inputs, fit, trial, reference, tried, _network_advice(inputs), doubt=REFIT_DOUBT)

    refit = EstimatorRefit.of(inputs.model, train.data.texts, inputs.held_out.data.texts)
    if refit is None or not refit.stronger_regularisation():
        return CheckResult(skipped=_CANNOT_REFIT)
    found = capacity.best_setting(inputs, train, refit, refit.stronger_regularisation(), reference.gain)
    if found is None:
        return CheckResult()
    setting, trial = found
    remedy = capacity.setting_advice(refit, setting)
    return _result(inputs, fit, trial, reference, f"A clone with {setting}", remedy, items=(str(setting),))


def _network_advice(inputs: CheckInputs) -> str:
    if model_kind(inputs.model) == "ours":
        return "Regularise it: train again with --mask_rate=0.2, or run repair, which adds dropout and averaging."
    return (
        "Regularise it: keep the checkpoint that validates best, and add weight decay or dropout. Or freeze the "
        "network and fit only its last layer again, with an L2 penalty."
    )


def _result(
    inputs: CheckInputs,
    fit: TrainingFit,
    trial: HeldOutTrial,
    reference: HeldOutTrial,
    tried: str,
    remedy: str,
    *,
    items: tuple[str, ...] = (),
    doubt: float = 0.0,
) -> CheckResult:
    rows = capacity.best_supported(inputs, trial.mended)
    cause = Cause(
        "overfitted",
        f"The model has memorised its training rows: it gets {fit.accuracy:.1%} of them right and "
        f"{fit.held_out_accuracy:.1%} of the held-out ones, and a more regularised fit does better.",
        trial.gain * len(inputs.held_out),
        items,
        remedy,
        (f"{tried} {trial.outcome()}.", *capacity.headroom_note(trial, reference)),
        inputs.held_out.examples(rows),
        tuple(rows.tolist()),
    )
    return CheckResult((cause.with_forecast(forecast_gain(inputs, trial.right_before, trial.right, doubt=doubt)),))
