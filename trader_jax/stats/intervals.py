"""95% intervals, and the verdict that follows from one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def proportion(hits: int, total: int) -> Interval:
    """Wilson's interval."""
    # The interval does not depend on the rate that is tested, and testing the observed one takes no search.
    low, high = stats.binomtest(int(hits), int(total), hits / total).proportion_ci(method="wilson")
    return Interval(hits / total, float(low), float(high))


def paired_gain(
    right_before: Bool[np.ndarray, " texts"],
    right_after: Bool[np.ndarray, " texts"],
    groups: Int[np.ndarray, " texts"] | None = None,
) -> Interval:
    """The change in accuracy on the same texts, with Bonett and Price's interval.

    One made-up win and one made-up loss keep the interval honest on few texts. Rows with the same number in `groups`
    are copies of one text, and count as one piece of evidence.
    """
    change = right_after.astype(int) - right_before.astype(int)
    member = np.arange(len(change)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sums = np.append(np.bincount(member, change), [1, -1])
    sizes = np.append(np.bincount(member), [1, 1])
    centre = sums.sum() / sizes.sum()
    half = Z * np.linalg.norm(sums - centre * sizes) / sizes.sum()
    return Interval(float(change.mean()), float(max(centre - half, -1)), float(min(centre + half, 1)))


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
