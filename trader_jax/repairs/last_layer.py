"""Adjustments to a trained network's last layer, chosen on validation rows: a temperature, and per-class offsets."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from scipy import optimize, special

from trader_jax.checks.causes.overconfident import calibration_error
from trader_jax.checks.findings import Cause
from trader_jax.data.corpus import Corpus
from trader_jax.models.inference import outputs
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.repairs.outcome import RemedyTrial, Repair
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.text_classification import ClassificationTask

Logits = Float[np.ndarray, "texts classes"]
ClassNumbers = Int[np.ndarray, " texts"]

# Logit adjustment subtracts the log of each class's size, times one of these factors.
ADJUSTMENT_FACTORS = (0, 0.25, 0.5, 0.75, 1)
# After that, the logit of the class with the worst recall is raised so many times, by so much.
GREEDY_STEPS = 60
GREEDY_STEP_SIZE = 0.1


def move_thresholds(
    task: ClassificationTask, repair: Repair, validation: Corpus, targets: Int[np.ndarray, " rows"], goal: str
) -> Repair:
    """Shifts the classes' logits to where the goal is best. A model whose last layer is not known stays as it is."""
    logits = outputs(repair.without_validation(), validation)
    labels = validation.labels
    sizes = np.bincount(targets, minlength=logits.shape[1])
    offsets = best_offsets(logits, labels, sizes, lambda answers: task.main_score(stack_outcomes(labels, answers)))
    moved = _adjust_repair(repair, 1.0, offsets) if offsets.any() else None
    if moved is None:
        return repair
    note = f"The classes' thresholds were moved to suit --optimize={goal} on the validation rows."
    return dataclasses.replace(moved, details=dataclasses.replace(moved.details, note=note))


def calibrate(repair: Repair, validation: Corpus, cause: Cause) -> tuple[Repair, RemedyTrial]:
    """Temperature scaling. It changes no answer, so it has no gain in accuracy and needs no control."""
    logits = outputs(repair.without_validation(), validation).astype(float)
    scale = calibrating_scale(logits, validation.labels)
    scaled = _adjust_repair(repair, scale, np.zeros(logits.shape[1]))
    if scaled is None:
        reason = f"This model's last layer is your own. Divide its logits by {1 / scale:.2f} to calibrate it."
        return repair, RemedyTrial.untried(cause, reason)
    correct = logits.argmax(axis=1) == validation.labels
    before = calibration_error(special.softmax(logits, axis=1).max(axis=1), correct)
    after = calibration_error(special.softmax(scale * logits, axis=1).max(axis=1), correct)
    reason = f"The calibration error on the validation rows goes from {before:.3f} to {after:.3f}."
    remedy = f"The logits are divided by {1 / scale:.2f}."
    trial = dataclasses.replace(RemedyTrial.untried(cause, reason), remedy=remedy, kept=after < before)
    return scaled if trial.kept else repair, trial


def _adjust_repair(repair: Repair, scale: float, offsets: Float[np.ndarray, " classes"]) -> Repair | None:
    model = adjust_logits(repair.model, scale, offsets)
    if model is None:
        return None
    before_refit = functools.cache(lambda: adjust_logits(repair.without_validation(), scale, offsets))
    return Repair(model, repair.details, before_refit if repair.used_validation else None)  # type: ignore[arg-type]


def adjust_logits(network: TableModel, scale: float, offsets: Float[np.ndarray, " classes"]) -> TableModel | None:
    """A copy whose logits are `scale * logits + offsets`. None if its last layer is not known, or has no bias."""
    copy = jax.tree.map(lambda leaf: leaf, network)
    rnn = copy.as_rnn()
    if rnn is not None:
        layer = rnn.network
        names = ("head", "head_bias")
    elif isinstance(copy, Transformer) and copy.head is not None:
        layer = copy.head  # type: ignore[assignment]
        names = ("kernel", "bias")
    else:
        return None
    kernel, bias = (getattr(layer, name) for name in names)
    if bias is None and offsets.any():
        return None
    setattr(layer, names[0], nnx.Param(scale * kernel[...]))
    if bias is not None:
        # A single logit `z` counts as `[0, z]`.
        shift = np.diff(offsets) if bias.shape == (1,) else offsets
        setattr(layer, names[1], nnx.Param(scale * bias[...] + jnp.asarray(shift, bias.dtype)))
    return copy


def calibrating_scale(logits: Logits, labels: ClassNumbers) -> float:
    """One over the temperature under which the labels are likeliest."""

    def loss(log_scale: float) -> float:
        return -special.log_softmax(np.exp(log_scale) * logits, axis=1)[np.arange(len(labels)), labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 1), method="bounded").x))


def best_offsets(
    logits: Logits, labels: ClassNumbers, sizes: Int[np.ndarray, " classes"], score: Callable[[ClassNumbers], float]
) -> Float[np.ndarray, " classes"]:
    """The offsets whose answers score best: by logit adjustment for the classes' `sizes`, and then a greedy search."""
    tried = [-factor * np.log(np.maximum(sizes, 1) / sizes.max()) for factor in ADJUSTMENT_FACTORS]

    def score_of(offsets: np.ndarray) -> float:
        return score((logits + offsets).argmax(axis=1))

    offsets = max(tried, key=score_of)
    counts = np.bincount(labels, minlength=len(sizes))
    for _ in range(GREEDY_STEPS):
        hits = np.bincount(labels, (logits + offsets).argmax(axis=1) == labels, len(sizes))
        recalls = np.where(counts > 0, hits / np.maximum(counts, 1), np.inf)
        offsets = offsets + GREEDY_STEP_SIZE * (np.arange(len(sizes)) == recalls.argmin())
        tried.append(offsets)
    return max(tried, key=score_of)
