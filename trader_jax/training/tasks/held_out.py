"""Scores on held-out rows, by which steps and methods are chosen."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from trader_jax.stats.scores import min_recall, scores
from trader_jax.training.tasks.links import Link, Softmax
from trader_jax.training.tasks.thresholds import best_thresholds, decide, label_scores

# Macro-F1 counts this much beside the main score, so that nothing wins by giving up a rare class.
MACRO_WEIGHT = 0.2


def merit_of(metrics: Mapping[str, float], goal: str = "accuracy") -> float:
    """What a choice maximises. Multi-label data has micro-F1 in place of accuracy."""
    if goal == "accuracy":
        return metrics.get("micro_f1", metrics["accuracy"]) + MACRO_WEIGHT * metrics["macro_f1"]
    return metrics[goal] + MACRO_WEIGHT * metrics["accuracy"]


def held_out_scores(
    logits: Float[np.ndarray, "texts classes"], labels: Int[np.ndarray, "texts *classes"], link: Link
) -> dict[str, float]:
    """Multi-label answers are taken at the thresholds that suit these rows best."""
    if isinstance(link, Softmax):
        answers = logits.argmax(axis=-1)
        return scores(labels, answers) | {"min_recall": min_recall(labels, answers)}
    probabilities = link.probabilities(logits)
    return label_scores(labels, decide(probabilities, best_thresholds(probabilities, labels)))
