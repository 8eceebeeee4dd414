"""Choices that are made on validation rows: multi-label thresholds, and the score that ranks steps and methods."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.stats.scores import min_recall, scores
from trader_jax.training.tasks.losses import LinkFunction, Softmax

Probabilities = Float[np.ndarray, "texts labels"]
MultiHot = Bool[np.ndarray, "texts labels"] | Int[np.ndarray, "texts labels"]

# The weight of a second metric in `selection_score`, so that no model wins by ignoring a rare class.
MACRO_WEIGHT = 0.2
# With this many positive rows, a label's own best threshold and the shared one count equally.
SHRINKAGE_ROWS = 20
_THRESHOLD_GRID = np.arange(1, 20) / 20


def selection_score(metrics: Mapping[str, float], goal: str = "accuracy") -> float:
    """The number that model selection maximises. For multi-label data, micro-F1 takes the place of accuracy."""
    if goal == "accuracy":
        return metrics.get("micro_f1", metrics["accuracy"]) + MACRO_WEIGHT * metrics["macro_f1"]
    return metrics[goal] + MACRO_WEIGHT * metrics["accuracy"]


def held_out_scores(
    logits: Float[np.ndarray, "texts classes"], labels: Int[np.ndarray, "texts *classes"], link: LinkFunction
) -> dict[str, float]:
    """The metrics of these logits. Multi-label predictions use the thresholds that are best on these rows."""
    if isinstance(link, Softmax):
        predictions = logits.argmax(axis=-1)
        return scores(labels, predictions) | {"min_recall": min_recall(labels, predictions)}
    probabilities = link.probabilities(logits)
    return label_scores(labels, apply_thresholds(probabilities, best_thresholds(probabilities, labels)))


def apply_thresholds(
    probabilities: Probabilities, thresholds: Sequence[float] | float
) -> Bool[np.ndarray, "texts labels"]:
    """Predicts the labels whose probability reaches their threshold."""
    return probabilities >= np.asarray(thresholds)


def best_thresholds(probabilities: Probabilities, labels: MultiHot) -> tuple[float, ...]:
    """For each label, the threshold with the best F1 on these held-out rows.

    A rare label's own optimum is mostly noise, so it is shrunk towards the best single threshold for all labels.
    """
    present = np.asarray(labels, bool)
    positives = present.sum(axis=0)
    # Both have the shape [thresholds, labels], and F1 is twice their ratio.
    hits = np.array([(apply_thresholds(probabilities, value) & present).sum(axis=0) for value in _THRESHOLD_GRID])
    totals = np.array([apply_thresholds(probabilities, value).sum(axis=0) for value in _THRESHOLD_GRID]) + positives
    # Of equally good thresholds, the one nearest to 0.5 wins.
    tie_break = -1e-9 * np.abs(_THRESHOLD_GRID - 0.5)
    shared = _THRESHOLD_GRID[np.argmax(hits.sum(axis=1) / np.maximum(totals.sum(axis=1), 1) + tie_break)]
    per_label = _THRESHOLD_GRID[np.argmax(hits / np.maximum(totals, 1) + tie_break[:, None], axis=0)]
    weight = positives / (positives + SHRINKAGE_ROWS)
    return tuple((weight * per_label + (1 - weight) * shared).round(4).tolist())


def label_scores(labels: MultiHot, predictions: MultiHot) -> dict[str, float]:
    """Multi-label metrics: `micro_f1`, `macro_f1` over the labels that occur, and the `accuracy` of whole sets."""
    from sklearn.metrics import f1_score

    labels = np.asarray(labels, bool)
    predictions = np.asarray(predictions, bool)
    occurring = np.flatnonzero((labels | predictions).any(axis=0))
    macro_f1 = f1_score(labels, predictions, labels=occurring, average="macro") if len(occurring) else 0.0
    return {
        "micro_f1": float(f1_score(labels, predictions, average="micro", zero_division=0)),
        "macro_f1": float(macro_f1),
        "accuracy": float((labels == predictions).all(axis=1).mean()),
    }
