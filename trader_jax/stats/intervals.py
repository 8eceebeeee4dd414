"""95% confidence intervals over folds and seeds, and whether an interval shows a significant change.

Intervals over rows are in `resampling`.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.stats`, which takes a second, at the first use.
from jaxtyping import Float

Z = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    """An estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float


def mean_interval(values: Float[np.ndarray, " count"], widening: float = 1.0) -> Interval:
    """Student's interval for the mean of independent values."""
    mean = float(values.mean())
    half = widening * float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))
    return Interval(mean, mean - half, mean + half)


def cross_validated_gain(changes: Float[np.ndarray, " runs"], folds: int) -> Interval:
    """Nadeau and Bengio's corrected interval. Folds share most of their training rows, so they are not independent."""
    return mean_interval(changes, widening=(1 + len(changes) / (folds - 1)) ** 0.5)


def with_seed_noise(gain: Interval, scores: Float[np.ndarray, " seeds"], pairs: Sequence[Interval]) -> Interval:
    """Widens an interval over test rows by the variance between training seeds.

    Args:
        gain: The interval for one seed.
        scores: The same training's score for each seed.
        pairs: Intervals for the differences between pairs of seeds. They estimate the part of the variance that comes
            from sampling the rows, which `gain` already includes.
    """
    by_texts = np.mean([((pair.high - pair.low) / 2 / Z) ** 2 for pair in pairs])
    by_seeds = max(2 * float(scores.var(ddof=1)) - by_texts, 0) * scipy.stats.t.ppf(0.975, len(scores) - 1) ** 2
    below = float(np.sqrt((gain.value - gain.low) ** 2 + by_seeds))
    above = float(np.sqrt((gain.high - gain.value) ** 2 + by_seeds))
    return Interval(gain.value, gain.value - below, gain.value + above)


def verdict(gain: Interval) -> str:
    """ "improved" or "worse" if the interval excludes zero, else "inconclusive"."""
    if gain.low > 0:
        return "improved"
    return "worse" if gain.high < 0 else "inconclusive"
