"""The last steps of a repair, which are chosen on validation rows and change only the model's last layer."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from trader_jax.checks.base import Cause
from trader_jax.checks.overconfident import calibration_error
from trader_jax.data.corpus import Corpus
from trader_jax.models.inference import outputs
from trader_jax.repairs.heads import adjusted, best_offsets, calibrating_scale
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.treating import RemedyTrial
from trader_jax.training.tasks.labelling import Labelling, beside


def with_moved_thresholds(
    task: Labelling, repair: Repair, validation: Corpus, targets: Int[np.ndarray, " rows"], goal: str
) -> Repair:
    """Shifts the classes' logits to where the goal is best. A model whose last layer is not known stays as it is."""
    logits, labels = outputs(repair.without_validation(), validation), validation.labels
    sizes = np.bincount(targets, minlength=logits.shape[1])
    offsets = best_offsets(logits, labels, sizes, lambda answers: task.main_score(beside(labels, answers)))
    if not offsets.any() or not (moved := _adjusted(repair, 1.0, offsets)):
        return repair
    note = f"The classes' thresholds were moved to suit --optimize={goal} on the validation rows."
    return dataclasses.replace(moved, details=dataclasses.replace(moved.details, note=note))


def calibrated(repair: Repair, validation: Corpus, cause: Cause) -> tuple[Repair, RemedyTrial]:
    """Temperature scaling. It changes no answer, so it has no gain in accuracy and needs no control."""
    logits, labels = outputs(repair.without_validation(), validation).astype(float), validation.labels
    scale, right = calibrating_scale(logits, labels), logits.argmax(axis=1) == labels
    if not (scaled := _adjusted(repair, scale, np.zeros(logits.shape[1]))):
        reason = f"This model's last layer is your own. Divide its logits by {1 / scale:.2f} to calibrate it."
        return repair, RemedyTrial.untried(cause, reason)
    before, after = (calibration_error(softmax(each * logits, axis=1).max(axis=1), right) for each in (1, scale))
    trial = RemedyTrial.untried(
        cause, f"The calibration error on the validation rows goes from {before:.3f} to {after:.3f}."
    )
    trial = dataclasses.replace(trial, remedy=f"The logits are divided by {1 / scale:.2f}.", kept=after < before)
    return scaled if trial.kept else repair, trial


def _adjusted(repair: Repair, scale: float, offsets: Float[np.ndarray, " classes"]) -> Repair | None:
    if (model := adjusted(repair.model, scale, offsets)) is None:
        return None
    unrefitted = functools.cache(lambda: adjusted(repair.without_validation(), scale, offsets))
    return Repair(model, repair.details, unrefitted if repair.used_validation else None)  # type: ignore[arg-type]
