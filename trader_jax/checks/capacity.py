"""What `undertrained`, `overfitted`, `unread_input` and `weak_model` share. Each is about the model as a whole.

All four start from the gap between the model and the reference on the held-out rows. The first two then try their
advice on the user's own model, as far as that is cheap, and `weak_model` takes a gap that nothing else explains.
"""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.editing import sample_rows
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import ScoredRows, answers_differ
from trader_jax.checks.significance import t_test_above_zero
from trader_jax.errors import counted
from trader_jax.models.estimator_refit import EstimatorRefit, ParameterChange
from trader_jax.models.last_layer import last_layer_inputs
from trader_jax.models.model import Ability
from trader_jax.reference.discriminant import fit_discriminant, standardizing
from trader_jax.reference.features import LINEAR, MatrixFeatures
from trader_jax.reference.model import fit_reference

# A smaller gain in accuracy is within what another seed gives, and is not worth a change of model.
MIN_GAIN = 0.02
# The level of a trial's test. It is above `FALSE_ALARM_RATE`, since a trial is run only where the reference is ahead
# and the training rows point to the cause.
TRIAL_LEVEL = 0.05
# Causes explain a gap if they account for this share of it.
EXPLAINED_SHARE = 0.5
# A model has memorised its training rows if its error rate there is at most this share of that on held-out rows.
MEMORISED_ERROR_RATIO = 1 / 3
# The network runs once more on at most so many training rows. A linear layer gains little from more.
MAX_REFIT_ROWS = 4000

NO_TRAINING_ROWS = "This check needs the rows that the model was trained on."
NO_TRAINING_ANSWERS = "This check needs the model's answers for its training rows."
NO_REFERENCE = "There are too few rows or classes to fit the reference model."


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOutTrial:
    """The answers of a changed or another model for the held-out rows, beside those of the user's model."""

    held_out: ScoredRows
    answers: Int[np.ndarray, "rows *labels"]

    @property
    def right(self) -> Bool[np.ndarray, " rows"]:
        return ~answers_differ(self.answers, self.held_out.classes)

    @property
    def right_before(self) -> Bool[np.ndarray, " rows"]:
        return ~self.held_out.wrong

    @property
    def gain(self) -> float:
        return float(self.right.mean() - self.right_before.mean())

    @property
    def mended(self) -> Bool[np.ndarray, " rows"]:
        return self.right & self.held_out.wrong

    def helps(self, level: float = TRIAL_LEVEL) -> bool:
        """Whether the gain is worth having, and is no chance at this level of significance."""
        if self.gain < MIN_GAIN or self.lowers_label_f1():
            return False
        changes = self.right.astype(float) - self.right_before
        return t_test_above_zero(changes, self.held_out.resampler) <= level

    def lowers_label_f1(self) -> bool:
        """With several labels a text, more rows can be wholly right merely because fewer labels are given."""
        if not self.held_out.model.multi_label:
            return False
        given = self.held_out.classes
        return _micro_f1(given, self.answers) < _micro_f1(given, self.held_out.predicted)

    def outcome(self) -> str:
        """The result in words, to follow the name of what was tried."""
        broken = ~self.right & self.right_before
        return (
            f"gets {self.right.mean():.1%} of the {len(self.right):,} held-out texts right, against the model's "
            f"{self.right_before.mean():.1%}: it corrects {counted(self.mended.sum(), 'error')} and adds "
            f"{broken.sum():,}"
        )


@dataclasses.dataclass(frozen=True)
class TrainingFit:
    """How well the model knows its training rows, beside the reference, which answers each without having seen it.

    Attributes:
        accuracy: The model's, on the training rows.
        confidence: The mean probability that it gives their labels. None if it has no such probabilities.
        reference_accuracy: The same for the reference's leave-one-out answers.
        reference_confidence: Likewise.
        held_out_accuracy: The model's, on the held-out rows.
    """

    accuracy: float
    confidence: float | None
    reference_accuracy: float
    reference_confidence: float
    held_out_accuracy: float

    @classmethod
    def of(cls, inputs: CheckInputs) -> "TrainingFit | None":
        """None unless the reference was fitted on the model's training rows, and the model answered some of them."""
        train = inputs.train
        reference = inputs.reference
        if train is None or reference is None or not reference.saw_training_rows or reference.on_train is None:
            return None
        asked = train.has_answer
        if not asked.any():
            return None
        confidence = float(label_probability(train, train.probabilities)[asked].mean())
        return cls(
            float(1 - train.wrong[asked].mean()),
            confidence if inputs.model.can(Ability.PROBABILITIES) else None,
            float(1 - answers_differ(reference.decide(reference.on_train), train.classes)[asked].mean()),
            float(label_probability(train, reference.on_train)[asked].mean()),
            float(1 - inputs.held_out.wrong.mean()),
        )

    @property
    def shortfall(self) -> float:
        """The accuracy that the model lacks even on rows that it has seen."""
        return self.reference_accuracy - self.accuracy

    @property
    def is_loose(self) -> bool:
        """Whether the model is more often wrong, or less sure of the label, than the reference."""
        return self.shortfall > 0 or (self.confidence is not None and self.confidence < self.reference_confidence)

    @property
    def is_memorised(self) -> bool:
        return 1 - self.accuracy <= MEMORISED_ERROR_RATIO * (1 - self.held_out_accuracy)


def reference_trial(inputs: CheckInputs, reference: ReferenceFit) -> HeldOutTrial:
    """The trial of using the reference in place of the model."""
    return HeldOutTrial(inputs.held_out, reference.held_out_decisions)


def label_probability(rows: ScoredRows, probabilities: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, " rows"]:
    """The probability of each row's label. With several labels a text, that of the label that is judged worst."""
    if rows.model.multi_label:
        return np.where(rows.has_label, probabilities, 1 - probabilities).min(axis=1)
    return probabilities[np.arange(len(rows)), rows.classes]


def best_supported(inputs: CheckInputs, errors: Bool[np.ndarray, " rows"]) -> Int[np.ndarray, " some"]:
    """The numbers of these held-out rows. Those whose label the reference is surest of come first."""
    rows = np.flatnonzero(errors)
    if inputs.reference is None:
        return rows
    support = label_probability(inputs.held_out, inputs.reference.on_held_out)
    return rows[np.argsort(-support[rows], kind="stable")]


def explained_gain(inputs: CheckInputs, kinds: Collection[str]) -> float:
    """The accuracy that earlier causes of these kinds account for: their forecasts, or else their visible errors."""
    causes = [cause for kind in kinds if kind in inputs.results for cause in inputs.results[kind].causes]
    total = 0.0
    for cause in causes:
        visible = (cause.errors - cause.hidden) / len(inputs.held_out)
        total += visible if cause.gain is None else max(cause.gain, 0.0)
    return total


def headroom_note(trial: HeldOutTrial, reference: HeldOutTrial) -> tuple[str, ...]:
    """Evidence that the reference is still ahead after a trial, since `weak_model` may give way to its cause."""
    if reference.gain - trial.gain < MIN_GAIN:
        return ()
    return (f"The reference model gets {reference.right.mean():.1%}, so a stronger model may gain more still.",)


def refit_last_layer(inputs: CheckInputs, train: ScoredRows, shrinkage: float) -> HeldOutTrial | None:
    """Fits a new last layer on the training rows, in closed form. None for a model without a network.

    Args:
        inputs: The model and its held-out rows, which choose nothing here.
        train: The training rows.
        shrinkage: How far the features' covariance is moved toward the identity, from 0 to below 1.
    """
    held_out = inputs.held_out
    sample = sample_rows(np.arange(len(train)), MAX_REFIT_ROWS, inputs.random())
    matrix = last_layer_inputs(inputs.model, [*train.data.take(sample).texts, *held_out.data.texts])
    if matrix is None:
        return None
    train_rows, held_out_rows = np.split(np.arange(len(matrix)), [len(sample)])
    labels = train.classes[sample]
    if not inputs.model.multi_label:
        weights, bias = fit_discriminant(matrix[train_rows], labels, len(inputs.model.labels), shrinkage)
        return HeldOutTrial(held_out, (matrix[held_out_rows] @ weights + bias).argmax(axis=1))
    centre, scale = standardizing(matrix[train_rows])
    matrix = (matrix - centre) / scale
    groups = train.resampler.groups[sample]
    head = fit_reference(MatrixFeatures(matrix), train_rows, labels, labels.shape[1], groups=groups)
    same_shrinkage = shrinkage / (1 - shrinkage) * len(sample) / matrix.shape[1]
    if head.penalties[LINEAR] < same_shrinkage:
        head = dataclasses.replace(head, penalties={LINEAR: same_shrinkage}).refit(recalibrate=True)
    return HeldOutTrial(held_out, (head.probabilities(held_out_rows) >= 0.5).astype(np.int32))


def best_setting(
    inputs: CheckInputs, train: ScoredRows, refit: EstimatorRefit, settings: Sequence[ParameterChange], gap: float
) -> tuple[ParameterChange, HeldOutTrial] | None:
    """Fits a clone with each setting in turn, until one closes most of the `gap` to the reference.

    A later setting is a larger change, and must gain twice as much. So the luck of these rows seldom chooses it.
    """
    best: tuple[ParameterChange, HeldOutTrial] | None = None
    harmful = set()
    for setting in settings:
        answers = None if setting.name in harmful else refit.answers(train.classes, setting, inputs.seed)
        if answers is None:
            continue
        trial = HeldOutTrial(inputs.held_out, answers)
        if trial.gain <= -MIN_GAIN:
            harmful.add(setting.name)
        if trial.helps() and (best is None or trial.gain >= 2 * best[1].gain):
            best = (setting, trial)
            if trial.gain >= EXPLAINED_SHARE * gap:
                break
    if best is None:
        return None
    # The user's estimator may have been fitted on other rows. Then any refit gains, whatever its setting.
    unchanged = refit.answers(train.classes, None, inputs.seed)
    if unchanged is None or HeldOutTrial(inputs.held_out, unchanged).gain >= EXPLAINED_SHARE * best[1].gain:
        return None
    return best


def setting_advice(refit: EstimatorRefit, setting: ParameterChange) -> str:
    return f"Fit the {refit.name} again with {setting} instead of {setting.before:g}, and search on from there."


def _micro_f1(given: Int[np.ndarray, "rows labels"], answers: Int[np.ndarray, "rows labels"]) -> float:
    return float(2 * (given * answers).sum() / max(given.sum() + answers.sum(), 1))
