"""A model that learns clearly less than the reference from the same rows, for no more specific reason."""

from trader_jax.checks import capacity
from trader_jax.checks.advice import model_kind
from trader_jax.checks.capacity import TrainingFit
from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.models.model import Ability

# The causes that can account for a gap to the reference. Others, such as confused classes, only say where it shows.
EXPLANATIONS = ("wrong_labels", "shortcut", "truncation", "unread_input")
# These forecast one step, such as a tenth of the penalty. Tuning goes on from there, so they count for more.
TUNING_CAUSES = ("undertrained", "overfitted")
TUNING_WEIGHT = 1.5


@register_check("weak_model", order=230, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares the model with the reference on the held-out rows."""
    reference = inputs.reference
    if reference is None:
        return CheckResult(skipped=capacity.NO_REFERENCE)
    trial = capacity.reference_trial(inputs, reference)
    fit = TrainingFit.of(inputs)
    if not trial.helps(FALSE_ALARM_RATE) or _explained(inputs, fit) >= capacity.EXPLAINED_SHARE * trial.gain:
        return CheckResult()

    texts = "held-out texts that have a class" if inputs.out_of_scope else "held-out texts"
    scores = f"{trial.right.mean():.1%} of the {texts} right, and this model {trial.right_before.mean():.1%}"
    evidence = [f"The reference, {_description(reference)}, {trial.outcome()}."]
    if not reference.saw_training_rows:
        summary = f"A simple reference model, fitted on the other held-out rows alone, gets {scores}."
        evidence.append(
            "It answers each text without having seen it. Without the model's training rows, it cannot be told whether "
            "the model learned too little from them, or they are unlike these texts."
        )
    else:
        summary = f"The reference model learns more from the same training rows: it gets {scores}."
    if fit:
        evidence.append(f"The model gets {fit.accuracy:.1%} of its own training texts right.")
    rows = capacity.best_supported(inputs, trial.mended)
    cause = Cause(
        "weak_model",
        summary,
        trial.gain * len(inputs.held_out),
        (),
        _advice(inputs, reference),
        tuple(evidence),
        inputs.held_out.examples(rows),
        tuple(rows.tolist()),
        priority=Priority.GENERAL,
    )
    return CheckResult((cause.with_forecast(forecast_gain(inputs, trial.right_before, trial.right)),))


def _explained(inputs: CheckInputs, fit: TrainingFit | None) -> float:
    """The part of the gap that other causes account for."""
    tuning = TUNING_WEIGHT * capacity.explained_gain(inputs, TUNING_CAUSES)
    if fit is not None:
        # What a model lacks even on its training rows is put down to undertraining, if one step mends half of that.
        tuning = max(tuning, min(fit.shortfall, 2 * capacity.explained_gain(inputs, ["undertrained"])))
    return capacity.explained_gain(inputs, EXPLANATIONS) + tuning


def _description(reference: ReferenceFit) -> str:
    if reference.model.uses_encoder:
        return f"a ridge regression on n-grams and the frozen encoder {reference.encoder_name}"
    return "a ridge regression on word and character n-grams"


def _advice(inputs: CheckInputs, reference: ReferenceFit) -> str:
    """The forecast is for the first sentence."""
    first = "Use the reference model instead: in Python it is result.reference, and repair saves it."
    kind = model_kind(inputs.model)
    if not reference.saw_training_rows:
        return f"{first} Or train your model on rows like these. Give its training rows too, to learn why it is behind."
    if inputs.model.lacks(Ability.CONFIDENCE) or inputs.model.lacks(Ability.NEW_TEXTS):
        return first
    if kind == "ours":
        return f"{first} To keep this architecture, run repair, which may close part of the gap."
    if kind == "network":
        return f"{first} To keep this network, run repair, or start from a stronger pre-trained one."
    if reference.model.uses_encoder:
        return f"{first} Or give your own model the sentence vectors of a pre-trained encoder as features."
    return f"{first} Or give your own model TF-IDF features of both words and character n-grams."
