"""Searches over sets of words that need only a model's outputs, and no gradient.

A set of words is sufficient if the model's score reaches a threshold with all other words removed. `sufficient_subsets`
finds such sets by backward elimination. `smallest_set` tries small sets first, to explain one prediction. Both are
generators that yield inputs and are sent the model's outputs; `driver.run_searches` runs them.
"""

import itertools
import math

import numpy as np
from jaxtyping import Int

from trader_jax.probes.driver import Search
from trader_jax.probes.word_masks import MaskScorer, WordMask, WordMasks, leave_one_out, masks_of

# How many different numbers of words, from one to half of them, a round of the fast elimination tries to remove.
REMOVAL_SIZES = 12
# The most sets of one size that `smallest_set` tries. It covers every set of a text of nine words.
MAX_SETS_PER_SIZE = 128
MAX_ENUMERATED_SIZE = 8
SMALLEST_SET_PASSES = 2 * MAX_SETS_PER_SIZE


def elimination_passes(words: int, exact_from: int) -> int:
    """An estimate of the forward passes that `sufficient_subsets` needs for one subset."""
    exact = min(words, exact_from)
    fast_passes = 4 * words if words > exact_from else 0
    return 3 + exact * (exact + 1) // 2 + fast_passes


def sufficient_subsets(
    score: MaskScorer, words: int, threshold: float, exact_from: int, max_subsets: int | None
) -> Search[list[WordMask]]:
    """Finds disjoint sets of words whose `score` alone reaches the threshold. The whole text has to reach it.

    The search is exact from `exact_from` words down, and takes about four passes a word above that.
    """
    remaining = np.ones(words, bool)
    subsets = []
    while True:
        subset = yield from _eliminate(score, remaining, threshold, exact_from)
        subsets.append(subset)
        remaining = remaining & ~subset
        if len(subsets) == max_subsets or not remaining.any():
            return subsets
        (value,) = yield from score(remaining[None])
        if value < threshold:
            return subsets


def _eliminate(score: MaskScorer, keep: WordMask, threshold: float, exact_from: int) -> Search[WordMask]:
    """Removes the words whose loss leaves the score highest, and returns the last set on the way that sufficed.

    From `exact_from` words down, a round removes one word. Above that, it removes as many as leave the rest sufficient,
    up to half. If no removal does, it removes half, since the score can rise again.
    """
    sufficient = keep
    while (size := int(keep.sum())) > 1:
        values = yield from score(leave_one_out(keep))
        removal_rank = np.zeros(len(keep), int)
        removal_rank[np.flatnonzero(keep)[np.argsort(-values, kind="stable")]] = np.arange(1, size + 1)
        most_removed = max(1, min(size // 2, size - exact_from))
        removed_counts = np.unique(np.geomspace(1, most_removed, REMOVAL_SIZES).round())
        candidates = removal_rank > removed_counts[:, None]
        suffices = (yield from score(candidates)) >= threshold
        if suffices.any():
            keep = sufficient = candidates[suffices][-1]
        else:
            keep = candidates[-1]
    return sufficient


def smallest_set(margin: MaskScorer, ranking: Int[np.ndarray, " words"]) -> Search[WordMask | None]:
    """The smallest non-empty set whose `margin` is positive, or None. Among sets of one size, the largest margin wins.

    `ranking` has the most promising word first. Every single word is tried, and every set of a text of up to nine
    words. In a longer text the result is the smallest that was found, and each of its words is needed.
    """
    words = len(ranking)
    single = yield from _best_positive(margin, np.eye(words, dtype=bool))
    if single is not None:
        return single
    top_words = masks_of([ranking[:size] for size in _geometric_sizes(words)], words)
    smallest = yield from _first_positive(margin, top_words)
    if smallest is not None:
        smallest = yield from prune(margin, smallest)
    largest_useful = words if smallest is None else smallest.sum() - 1
    for size in range(2, min(largest_useful, MAX_ENUMERATED_SIZE) + 1):
        pool = max(count for count in range(size, words + 1) if math.comb(count, size) <= MAX_SETS_PER_SIZE)
        candidates = masks_of(list(itertools.combinations(ranking[:pool], size)), words)
        smaller = yield from _best_positive(margin, candidates)
        if smaller is not None:
            return (yield from prune(margin, smaller))
    return smallest


def prune(margin: MaskScorer, chosen: WordMask) -> Search[WordMask]:
    """Removes words from a set with a positive `margin`, until no single word can go without losing it."""
    while chosen.sum() > 1:
        values = yield from margin(leave_one_out(chosen))
        removable_count = min((values > 0).sum(), chosen.sum() - 1)
        removable = np.flatnonzero(chosen)[np.argsort(-values, kind="stable")][:removable_count]
        if not len(removable):
            break
        removals = [removable[:count] for count in _geometric_sizes(len(removable))[::-1]]
        candidates = chosen & ~masks_of(removals, len(chosen))
        # The smallest candidate comes first. The last lacks only one word, and is already known to hold.
        holds = np.ones(len(candidates), bool)
        if len(candidates) > 1:
            holds[:-1] = (yield from margin(candidates[:-1])) > 0
        chosen = candidates[holds.argmax()]
    return chosen


def _geometric_sizes(largest: int) -> Int[np.ndarray, " sizes"]:
    """Every small count, and larger ones ever further apart."""
    return np.unique(np.geomspace(1, largest, 48).round()).astype(int)


def _best_positive(margin: MaskScorer, candidates: WordMasks) -> Search[WordMask | None]:
    values = yield from margin(candidates)
    return candidates[values.argmax()] if values.max() > 0 else None


def _first_positive(margin: MaskScorer, candidates: WordMasks) -> Search[WordMask | None]:
    holds = (yield from margin(candidates)) > 0
    return candidates[holds.argmax()] if holds.any() else None
