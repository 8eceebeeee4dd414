"""The significance tests of the checks. Every p-value is one-sided."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special, stats

from trader_jax.stats.resampling import Resampler

# The share of runs in which one check may report a cause that is not there, however many tests it makes.
FALSE_ALARM_RATE = 0.02
# A stratum's rate is shrunk toward the overall rate by this many pseudo-counts.
_PRIOR_ROWS = 4


@dataclasses.dataclass(frozen=True)
class RateComparison:
    """`count` of a group's `size` rows show an event, and as many comparable rows outside it show `expected`."""

    count: int
    size: int
    expected: float
    p: float

    @property
    def extra(self) -> float:
        return max(self.count - self.expected, 0.0)

    @property
    def conservative_extra(self) -> float:
        """`extra` less one standard error, since the worst of many groups looks worse than it is."""
        return max(self.extra - (self.count * (1 - self.count / max(self.size, 1))) ** 0.5, 0.0)

    def against(self, others: str) -> str:
        """The counts in words, as "8 of 10 (80%, against 20% of the others)"."""
        rates = f"{self.count / self.size:.0%}, against {self.expected / self.size:.0%} of {others}"
        return f"{self.count:,} of {self.size:,} ({rates})"


def compare_rates(
    event: Bool[np.ndarray, " rows"],
    group: Bool[np.ndarray, " rows"],
    strata: Int[np.ndarray, " rows"] | None = None,
    design_effect: float = 1.0,
) -> RateComparison:
    """Fisher's test of a group against the other rows, which are weighted to have the group's mix of strata.

    Where rows are not independent, the test's counts are divided by their `design_effect` (Rao and Scott, 1981).
    """
    count = int(event[group].sum())
    size = int(group.sum())
    others = int((~group).sum())
    if not size or not others:
        return RateComparison(count, size, count, 1.0)
    strata = np.zeros(len(event), int) if strata is None else strata
    mix, rows, events = (np.bincount(strata, weights) for weights in (group / size, ~group, event & ~group))
    rate = mix @ ((events + _PRIOR_ROWS * events.sum() / others) / (rows + _PRIOR_ROWS))
    # The control is worth fewer rows where the group lies in strata that have few others.
    control_size = round(min(round(1 / (mix**2 / (rows + 1)).sum()), others) / design_effect)
    control_count = int(np.ceil(rate * control_size - 1e-9))
    group_size = max(round(size / design_effect), 1)
    group_count = round(count * group_size / size)
    p = stats.hypergeom.sf(group_count - 1, group_size + control_size, group_count + control_count, group_size)
    return RateComparison(count, size, float(rate * size), float(p))


def stratified_rank_test(
    values: Float[np.ndarray, " rows"],
    group: Bool[np.ndarray, " rows"],
    strata: Int[np.ndarray, " rows"],
    design_effect: float = 1.0,
) -> float:
    """Van Elteren's test: the rank-sum test within each stratum, added up."""
    shortfall = variance = 0.0
    for stratum in np.unique(strata[group]):
        own = values[strata == stratum]
        inside = group[strata == stratum]
        ranks = stats.rankdata(own) / (len(own) + 1) - 0.5
        shortfall -= ranks[inside].sum()
        variance += inside.sum() * (~inside).sum() * ranks.var() / max(len(own) - 1, 1)
    return float(stats.norm.sf(shortfall / (variance * design_effect) ** 0.5)) if variance else 1.0


def sign_test(wins: int, losses: int) -> float:
    """The chance of at least this many wins, if wins and losses were equally likely."""
    return float(stats.binom.sf(wins - 1, wins + losses, 0.5))


def t_test_above_zero(changes: Float[np.ndarray, " rows"], resampler: Resampler | None = None) -> float:
    """Student's test of a mean. One added zero keeps a few equal changes from looking certain."""
    if not np.any(changes):
        return 1.0
    design_effect = resampler.design_effect(changes) if resampler else 1.0
    changes = np.append(changes, 0.0)
    return float(stats.t.sf(changes.mean() / stats.sem(changes) / design_effect**0.5, len(changes) - 1))


def log_odds(probabilities: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Finite even for a model that answers 0 or 1."""
    return special.logit(np.clip(probabilities.astype(float), 1e-6, 1 - 1e-6))
