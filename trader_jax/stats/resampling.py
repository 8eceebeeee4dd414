"""Confidence intervals and cross-validation folds for rows that come in groups (clustered data).

Copies of a text, or the texts of one author, tend to fail together. So a group is drawn, swapped or put into a fold
as a whole, and the width of an interval goes by the number of groups.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy  # It loads `scipy.stats`, which takes a second, at the first use.
from jaxtyping import Bool, Float, Int, Shaped

from trader_jax.stats.intervals import Interval, Z

RESAMPLES = 200

# The per-row values that a metric is computed from, such as each row's label and prediction.
Outcomes = Shaped[np.ndarray, "rows ..."]
Metric = Callable[[Outcomes], float]


class Resampler:
    """Makes every 95% interval and every fold over one set of rows.

    Args:
        groups: Equal for rows that are not independent of each other.

    Example:
        >>> right = np.arange(100) >= 20
        >>> round(Resampler(np.arange(100)).proportion(right).low, 2)
        0.71
        >>> round(Resampler(np.arange(100) // 10).proportion(right).low, 2)
        0.43
    """

    def __init__(self, groups: Int[np.ndarray, " rows"]):
        self.groups = np.unique(groups, return_inverse=True)[1]
        self.sizes = np.bincount(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Int[np.ndarray, " some"] | Bool[np.ndarray, " rows"]) -> "Resampler":
        """The resampler of some of the rows."""
        return Resampler(self.groups[rows])

    @property
    def is_independent(self) -> bool:
        """Whether every row is a group of its own."""
        return len(self.sizes) == len(self.groups)

    @functools.cached_property
    def effective_groups(self) -> float:
        """Kish's effective sample size: the number of equal-sized groups that would give the same precision."""
        return float(len(self) ** 2 / (self.sizes.astype(float) ** 2).sum())

    @functools.cached_property
    def _critical_value(self) -> float:
        """The 95% critical value. With groups it is Student's t, since a variance from few groups is uncertain."""
        if self.is_independent:
            return Z
        return float(scipy.stats.t.ppf(0.975, max(self.effective_groups - 1, 0.1)))

    def design_effect(self, values: Shaped[np.ndarray, " rows"]) -> float:
        """The factor by which the grouping inflates the variance of the mean of these values. At least 1."""
        if self.is_independent:
            return 1.0
        values = np.asarray(values, float)
        small_sample = (self._critical_value / Z) ** 2
        # Equal values show nothing of how far a group's rows agree, so the worst case is assumed.
        if np.ptp(values) == 0 or len(self.sizes) == 1:
            return min(len(self) / self.effective_groups * small_sample, len(self))
        by_group = _squared_error(np.bincount(self.groups, values), self.sizes)
        by_row = values.var() / len(self)
        return float(np.clip(by_group / by_row * small_sample, 1, len(self)))

    def proportion(self, hits: Bool[np.ndarray, " rows"]) -> Interval:
        """Wilson's interval, on the effective number of rows (Korn and Graubard, 1998)."""
        share = float(np.mean(hits))
        rows = len(self) / self.design_effect(hits)
        centre = (rows * share + Z**2 / 2) / (rows + Z**2)
        half_width = Z * np.sqrt(rows * share * (1 - share) + Z**2 / 4) / (rows + Z**2)
        low = np.clip(centre - half_width, 0, share)
        high = np.clip(centre + half_width, share, 1)
        return Interval(share, float(low), float(high))

    def mean(self, values: Float[np.ndarray, " rows"]) -> Interval:
        """Student's interval for the mean of at least two values."""
        mean = float(np.mean(values))
        error = scipy.stats.sem(values) * np.sqrt(self.design_effect(values))
        half_width = float(scipy.stats.t.ppf(0.975, len(self) - 1) * error)
        return Interval(mean, mean - half_width, mean + half_width)

    def accuracy_gain(
        self, right_before: Bool[np.ndarray, " rows"], right_after: Bool[np.ndarray, " rows"]
    ) -> Interval:
        """The change in accuracy on the same rows, with Bonett and Price's interval over groups.

        They add one improved and one worsened pseudo-row, which keeps the interval valid on few rows.
        """
        change = right_after.astype(int) - right_before.astype(int)
        sums = np.append(np.bincount(self.groups, change), [1, -1])
        sizes = np.append(self.sizes, [1, 1])
        centre = sums.sum() / sizes.sum()
        half_width = self._critical_value * np.sqrt(_squared_error(sums, sizes))
        return Interval(float(change.mean()), float(max(centre - half_width, -1)), float(min(centre + half_width, 1)))

    def bootstrap(self, metric: Metric, outcomes: Outcomes) -> Float[np.ndarray, " resamples"]:
        """The metric on groups that are drawn with replacement. Every call on these rows makes the same draws."""
        random = np.random.default_rng(0)
        values = []
        for _ in range(RESAMPLES):
            drawn = random.integers(len(self.sizes), size=len(self.sizes))
            repeats = np.bincount(drawn, minlength=len(self.sizes))[self.groups]
            values.append(metric(outcomes[np.repeat(np.arange(len(self)), repeats)]))
        return np.array(values)

    def percentile_interval(self, value: float, draws: Float[np.ndarray, " resamples"]) -> Interval:
        """The interval from a metric's `bootstrap` draws. With few groups it reaches further into their tails."""
        tail = scipy.stats.norm.sf(self._critical_value)
        low, high = np.quantile(draws, [tail, 1 - tail]).tolist()
        return Interval(value, min(low, value), max(high, value))

    def metric_gain(self, metric: Metric, before: Outcomes, after: Outcomes) -> Interval:
        """The change in any metric on the same rows.

        A bootstrap alone is too narrow on few groups and for a minimum over classes. So the interval also holds every
        change that a permutation test, which swaps the two models' answers group by group, would put down to chance.
        """
        value = metric(after) - metric(before)
        _, low, high = self.percentile_interval(value, self.bootstrap(metric, after) - self.bootstrap(metric, before))
        random = np.random.default_rng(1)
        by_chance = []
        for _ in range(RESAMPLES):
            swapped = (random.random(len(self.sizes)) < 0.5)[self.groups]
            swapped = swapped.reshape(-1, *[1] * (before.ndim - 1))
            change = metric(np.where(swapped, before, after)) - metric(np.where(swapped, after, before))
            by_chance.append(abs(change))
        # A tail quantile of so few draws is noisy, and their deviation is not.
        deviation = float(np.sqrt(np.mean(np.square(by_chance))))
        margin = max(float(np.quantile(by_chance, 0.95, method="higher")), self._critical_value * deviation)
        return Interval(value, min(low, value - margin), max(high, value + margin))

    def split(
        self, strata: Sequence[str] | Shaped[np.ndarray, " rows"], shares: Sequence[float], seed: int
    ) -> Int[np.ndarray, " rows"]:
        """Gives each row the number of a part, so that every stratum is split by `shares` and no group is split."""
        classes = np.unique(np.asarray(strata), return_inverse=True)[1]
        class_count = classes.max() + 1
        # Each group's count of each class that it has, as plain lists: NumPy is slow on one small group at a time.
        pairs, counts = np.unique(self.groups * class_count + classes, return_counts=True)
        starts = np.searchsorted(pairs // class_count, np.arange(len(self.sizes) + 1)).tolist()
        class_of = (pairs % class_count).tolist()
        count_of = counts.tolist()
        wanted = np.outer(np.bincount(classes), shares).tolist()
        filled = [[0] * len(shares) for _ in wanted]
        part_of = np.zeros(len(self.sizes), int)
        for group in np.random.default_rng(seed).permutation(len(part_of)).tolist():
            entries = range(starts[group], starts[group + 1])
            largest = max(entries, key=count_of.__getitem__)
            main_class = class_of[largest]
            part_of[group] = _next_part(filled[main_class], wanted[main_class], count_of[largest])
            for entry in entries:
                filled[class_of[entry]][part_of[group]] += count_of[entry]
        return part_of[self.groups]

    def folds(
        self, strata: Sequence[str] | Shaped[np.ndarray, " rows"], count: int, seed: int
    ) -> Int[np.ndarray, " rows"]:
        """Gives each row the number of one of `count` stratified folds."""
        return self.split(strata, [1 / count] * count, seed)


def _next_part(filled: list[int], wanted: list[float], rows: int) -> int:
    """Each part gets one group of a class before any gets two. Then the part furthest below its target is next."""
    if 0 in filled:
        return filled.index(0)
    fullness = [(has + rows / 2) / wants for has, wants in zip(filled, wanted, strict=True)]
    return fullness.index(min(fullness))


def _squared_error(sums: Float[np.ndarray, " groups"], sizes: Int[np.ndarray, " groups"]) -> float:
    """The cluster-robust variance of a mean, from each group's sum and size."""
    rows = sizes.sum()
    residuals = sums - sizes * sums.sum() / rows
    # A large group pulls the mean towards itself, which would hide its own residual.
    leverage = (sizes - 1) / rows
    return float(((residuals / (1 - leverage)) ** 2).sum() / rows**2)
