"""A 95% interval, its allowances for folds and seeds, and its verdict. Those over rows come from `resampling`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(values: Float[np.ndarray, " count"], widening: float = 1.0) -> Interval:
    """Student's interval for the mean of independent values."""
    mean = float(values.mean())
    half = widening * float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Interval(mean, mean - half, mean + half)


def cross_validated_gain(changes: Float[np.ndarray, " runs"], folds: int) -> Interval:
    """Nadeau and Bengio's corrected interval. Folds share most of their training rows, so they are not independent."""
    return mean_interval(changes, widening=(1 + len(changes) / (folds - 1)) ** 0.5)


def with_seed_noise(gain: Interval, scores: Float[np.ndarray, " seeds"], pairs: Sequence[Interval]) -> Interval:
    """Widens an interval over texts by the spread of one training's `scores` over seeds.

    Part of that spread is the luck of these texts, which the interval has already. The intervals of the gains between
    `pairs` of the seeds say how much.
    """
    by_texts = np.mean([((pair.high - pair.low) / 2 / Z) ** 2 for pair in pairs])
    by_seeds = max(2 * float(scores.var(ddof=1)) - by_texts, 0) * stats.t.ppf(0.975, len(scores) - 1) ** 2
    below, above = (float(np.sqrt(side**2 + by_seeds)) for side in (gain.value - gain.low, gain.high - gain.value))
    return Interval(gain.value, gain.value - below, gain.value + above)


def verdict(gain: Interval) -> str:
    if gain.low > 0:
        return "improved"
    return "worse" if gain.high < 0 else "inconclusive"
