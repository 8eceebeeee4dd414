"""Adjustments to a trained network's logits, chosen on validation rows: a temperature, and an offset for each class."""

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from trader_jax.models.heads import LinearHead, read_head, with_head
from trader_jax.models.networks.table import TableModel
from trader_jax.stats.scores import min_recall, scores

Logits = Float[np.ndarray, "texts classes"]
ClassNumbers = Int[np.ndarray, " texts"]
Offsets = Float[np.ndarray, " classes"]

# Logit adjustment subtracts the log of each class's size, times one of these factors.
ADJUSTMENT_FACTORS = (0, 0.25, 0.5, 0.75, 1)
# After that, the logit of the class with the worst recall is raised greedily, in steps of this number and size.
GREEDY_STEPS = 60
GREEDY_STEP_SIZE = 0.1


def has_adjustable_logits(network: TableModel, classes: int) -> bool:
    """Whether its last layer is known, and has a bias."""
    head = read_head(network, classes)
    return head is not None and head.bias is not None


def adjust_logits(network: TableModel, scale: float, offsets: Offsets) -> TableModel:
    """A copy whose logits are `scale * logits + offsets`. A last layer without a bias takes only the scale."""
    head = read_head(network, len(offsets))
    assert head is not None
    return with_head(
        network, LinearHead(scale * head.kernel, None if head.bias is None else scale * head.bias + offsets)
    )


def calibrating_scale(logits: Logits, labels: ClassNumbers) -> float:
    """One over the temperature under which the labels are likeliest."""

    def loss(log_scale: float) -> float:
        return -special.log_softmax(np.exp(log_scale) * logits, axis=1)[np.arange(len(labels)), labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-6, 1), method="bounded").x))


def best_offsets(logits: Logits, labels: ClassNumbers, sizes: Float[np.ndarray, " classes"], goal: str) -> Offsets:
    """The offsets that are best for the metric `goal`: by logit adjustment for the classes' `sizes`, then greedily."""
    tried = [-factor * np.log(np.maximum(sizes, 1) / sizes.max()) for factor in ADJUSTMENT_FACTORS]

    def score_of(offsets: Offsets) -> float:
        answers = (logits + offsets).argmax(axis=1)
        return min_recall(labels, answers) if goal == "min_recall" else scores(labels, answers)[goal]

    offsets = max(tried, key=score_of)
    counts = np.bincount(labels, minlength=len(sizes))
    for _ in range(GREEDY_STEPS):
        hits = np.bincount(labels, (logits + offsets).argmax(axis=1) == labels, len(sizes))
        recalls = np.where(counts > 0, hits / np.maximum(counts, 1), np.inf)
        offsets = offsets + GREEDY_STEP_SIZE * (np.arange(len(sizes)) == recalls.argmin())
        tried.append(offsets)
    return max(tried, key=score_of)
