"""How far new texts differ from known ones, by a classifier two-sample test, and in which words.

See Lopez-Paz and Oquab, "Revisiting Classifier Two-Sample Tests" (2017).
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg, stats

from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.checks.text_samples import TextSamples
from trader_jax.checks.topics import MIN_RATIO
from trader_jax.stats.intervals import Interval, Z
from trader_jax.stats.resampling import Resampler

# With fewer independent texts in a sample, the interval's normal approximation does not hold.
MIN_GROUPS = 20
PENALTY = 1.0
MAX_WORDS = 15


@dataclasses.dataclass(frozen=True)
class ShiftedWord:
    """A word, with the shares of the distinct new and known texts that have it."""

    word: str
    share: float
    known_share: float


def separability(samples: TextSamples, seed: int) -> Interval | None:
    """The AUROC of a classifier that tells the new texts from the known ones. None with too few texts."""
    return _cross_fitted_auroc(samples.similarities, samples.is_new, samples.resampler, seed)


def separability_by_chance(samples: TextSamples, seed: int) -> Interval | None:
    """The control: the same for two random halves of the known texts."""
    known = ~samples.is_new
    resampler = samples.resampler.take(known)
    halves = resampler.folds(np.zeros(known.sum()), 2, seed + 1) == 1
    return _cross_fitted_auroc(samples.similarities[np.ix_(known, known)], halves, resampler, seed)


def shifted_words(samples: TextSamples) -> tuple[list[ShiftedWord], list[ShiftedWord]]:
    """The words that are clearly more common among the new texts, and those that are clearly rarer."""
    new = samples.independent & samples.is_new
    known = samples.independent & ~samples.is_new
    counts = samples.word_counts(new)
    known_counts = samples.word_counts(known)
    # One pseudo-count in proportion to the samples' sizes keeps the ratio of an absent word finite.
    floor = 1 / samples.independent.sum()
    shares = counts / new.sum()
    known_shares = known_counts / known.sum()
    log_ratios = np.log((shares + floor) / (known_shares + floor))
    tested = np.flatnonzero(counts + known_counts >= 5)
    shifted = tested[np.abs(log_ratios[tested]) >= np.log(MIN_RATIO)]
    fisher = stats.hypergeom(samples.independent.sum(), new.sum(), (counts + known_counts)[shifted])
    p = 2 * np.minimum(fisher.sf(counts[shifted] - 1), fisher.cdf(counts[shifted]))
    shifted = shifted[p * len(tested) <= FALSE_ALARM_RATE]
    # A word's term in the symmetric Kullback-Leibler divergence.
    order = shifted[np.argsort(-((shares - known_shares) * log_ratios)[shifted], kind="stable")]
    words = [ShiftedWord(samples.word_index.words[at], float(shares[at]), float(known_shares[at])) for at in order]
    risen = [each for each in words if each.share > each.known_share]
    fallen = [each for each in words if each.share < each.known_share]
    return risen[:MAX_WORDS], fallen[:MAX_WORDS]


def auroc(scores: Float[np.ndarray, " rows"], positive: Bool[np.ndarray, " rows"], resampler: Resampler) -> Interval:
    """The chance that a positive row scores above another, with DeLong's interval over groups.

    Example:
        >>> auroc(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]), Resampler(np.arange(4))).value
        0.75
    """
    ranks = stats.rankdata(scores)
    means = []
    variance = 0.0
    for side in (positive, ~positive):
        # Each row's share of the other side's rows that score below it.
        placements = (ranks[side] - stats.rankdata(scores[side])) / (~side).sum()
        means.append(float(placements.mean()))
        variance += placements.var() / max(side.sum() - 1, 1) * resampler.take(side).design_effect(placements)
    half_width = Z * float(variance) ** 0.5
    return Interval(means[0], max(means[0] - half_width, 0.0), min(means[0] + half_width, 1.0))


def _cross_fitted_auroc(
    similarities: Float[np.ndarray, "rows rows"], positive: Bool[np.ndarray, " rows"], resampler: Resampler, seed: int
) -> Interval | None:
    """Kernel ridge regression is fitted on each half, and scored on the other."""
    if min(len(np.unique(resampler.groups[side])) for side in (positive, ~positive)) < MIN_GROUPS:
        return None
    halves = resampler.folds(positive, 2, seed)
    results = []
    for half in (0, 1):
        scored = halves == half
        if positive[scored].all() or not positive[scored].any():
            return None
        gram = similarities[np.ix_(~scored, ~scored)] + PENALTY * np.eye((~scored).sum())
        coefficients = linalg.solve(gram, positive[~scored] - positive[~scored].mean(), assume_a="pos")
        scores = similarities[np.ix_(scored, ~scored)] @ coefficients
        results.append(auroc(scores, positive[scored], resampler.take(scored)))
    # The halves' results are correlated, so their mean gets the width of one.
    return Interval(*np.mean(results, axis=0).tolist())
