"""For `overconfident`: temperature scaling. It changes no answer, so it has no gain and needs no control."""

import dataclasses

import numpy as np
from scipy import special

from trader_jax.checks.causes.overconfident import calibration_error
from trader_jax.checks.findings import Cause
from trader_jax.models.heads import head_inputs
from trader_jax.models.model import Ability, Model
from trader_jax.repairs.candidates.state import RepairedModel
from trader_jax.repairs.outcome import RemedyTrial
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.thresholds import adjust_logits, calibrating_scale


def calibrate(subject: Subject, repaired: RepairedModel, cause: Cause) -> tuple[RepairedModel, RemedyTrial]:
    """Divides the logits by the temperature that is best on the validation rows."""
    model = repaired.before_refit
    classified = model.classify(subject.validation.texts)
    logits = np.log(classified.probabilities + 1e-30) if classified.logits is None else classified.logits
    logits = np.clip(logits, -1e4, 1e4).astype(float)
    labels = subject.task.targets(model, subject.validation)
    scale = calibrating_scale(logits, labels)
    if scale >= 1:
        return repaired, RemedyTrial.untried(cause, "The repaired model is not overconfident.")
    if model.lacks(Ability.TRAINING) or head_inputs(model.require_network(), subject.validation.texts[:16]) is None:
        reason = f"This model's last layer is your own. Divide its logits by {1 / scale:.2f} to calibrate it."
        return repaired, RemedyTrial.untried(cause, reason)

    correct = logits.argmax(axis=1) == labels
    before = calibration_error(special.softmax(logits, axis=1).max(axis=1), correct)
    after = calibration_error(special.softmax(scale * logits, axis=1).max(axis=1), correct)
    reason = f"The calibration error on the validation rows goes from {before:.3f} to {after:.3f}."
    remedy = f"The logits are divided by {1 / scale:.2f}."
    trial = dataclasses.replace(RemedyTrial.untried(cause, reason), remedy=remedy, kept=after < before)
    if not trial.kept:
        return repaired, trial
    final = _scaled(repaired.model, scale)
    before_refit = _scaled(model, scale) if repaired.used_validation else final
    return dataclasses.replace(repaired, model=final, before_refit=before_refit), trial


def _scaled(model: Model, scale: float) -> Model:
    network = model.require_network()
    return dataclasses.replace(
        network, classifier=adjust_logits(network.classifier, scale, np.zeros(len(model.labels)))
    )
