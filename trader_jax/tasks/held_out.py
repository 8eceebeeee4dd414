"""Scores on held-out rows, by which steps and methods are chosen."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from trader_jax.stats.scores import scores
from trader_jax.tasks.links import Link, Softmax
from trader_jax.tasks.thresholds import best_thresholds, decide, label_scores

# Macro-F1 counts this much beside the main score, so that nothing wins by giving up a rare class.
MACRO_WEIGHT = 0.2


@dataclasses.dataclass(frozen=True)
class HeldOutScores:
    """Only multi-label data has `micro_f1`. Its `accuracy` is the share of texts with exactly the right labels."""

    accuracy: float
    macro_f1: float
    micro_f1: float | None = None

    @property
    def merit(self) -> float:
        return (self.accuracy if self.micro_f1 is None else self.micro_f1) + MACRO_WEIGHT * self.macro_f1


def held_out_scores(
    logits: Float[np.ndarray, "texts classes"], labels: Int[np.ndarray, "texts *classes"], link: Link
) -> HeldOutScores:
    """Multi-label answers are taken at the thresholds that suit these rows best."""
    if isinstance(link, Softmax):
        return HeldOutScores(**scores(labels, logits.argmax(axis=-1)))
    probabilities = link.probabilities(logits)
    decided = decide(probabilities, best_thresholds(probabilities, labels))
    return HeldOutScores(**label_scores(labels, decided))
