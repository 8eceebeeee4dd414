"""Searches for a model that gives only label names, such as a prompted language model.

All that can be seen of such a model is whether its answer changes, and each call may cost money. So these searches
bisect, and stop at the first set that works. They are generators for `driver.run_searches`.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.probes.driver import Search
from trader_jax.probes.word_masks import WordMask, WordMasks, mask_of, masks_of

# Says for each mask whether it has the wanted effect on the answer. It is called with `yield from`.
MaskTest = Callable[[WordMasks], Search[Bool[np.ndarray, " masks"]]]
Positions = Int[np.ndarray, " some"]

# The random orders in which words are deleted, and the parts of an order in which a change is looked for.
ORDERS = 16
PARTS = 4
# `smallest_working_set` tries this many single words, and as many larger sets in all.
MAX_SINGLES = 40
MAX_SETS = 24


def explanation_passes(words: int) -> int:
    """An estimate of the texts that `shapley_weights` and two `smallest_working_set` searches ask about."""
    bisections = ORDERS * (PARTS + math.ceil(math.log2(max(words / PARTS, 1))))
    return min(2**words, bisections + min(words, MAX_SINGLES) + MAX_SETS)


def minimal_set_passes(words: int) -> int:
    """An estimate of the texts that `minimal_set` asks about, for a result of two words."""
    return 4 * words.bit_length()


def shapley_weights(
    holds: MaskTest, words: int, random: np.random.Generator
) -> Search[tuple[Float[np.ndarray, " words"], WordMasks]]:
    """Deletes the words in random orders, and finds by bisection at which word the answer changes.

    A weight is the share of orders in which the answer is lost at that word, less the share in which it comes back.
    That estimates the word's Shapley value, except that two changes within one part of an order hide each other. A word
    that never matters gets exactly 0.

    Args:
        holds: Whether the answer is that of the whole text, with only the masks' words kept.
        words: The length of the text.
        random: Draws the orders.

    Returns:
        The weights, and each set of deleted words that was seen to change the answer.
    """
    drawn = np.array([random.permutation(words) for _ in range(ORDERS // 2)])
    # With each order reversed too, both of two words that stand in for each other get their share.
    ranks = np.vstack([drawn, words - 1 - drawn])
    cuts = np.unique(np.linspace(0, words, PARTS + 1).round().astype(int))
    at_cuts = yield from holds((ranks[:, None] >= cuts[:, None]).reshape(-1, words))
    at_cuts = at_cuts.reshape(ORDERS, len(cuts))

    # Each of these parts holds a change: the answers after `low` and after `high` deletions differ.
    orders, parts = np.nonzero(at_cuts[:, :-1] != at_cuts[:, 1:])
    held_before = at_cuts[orders, parts]
    low = cuts[parts]
    high = cuts[parts + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_unchanged = (yield from holds(ranks[orders] >= middle[:, None])) == held_before
        low = np.where(is_unchanged, middle, low)
        high = np.where(is_unchanged, high, middle)

    at_change = ranks[orders] == low[:, None]
    weights = np.where(held_before, 1, -1) @ at_change / ORDERS
    return weights, (ranks[orders] < high[:, None])[held_before]


def smallest_working_set(
    works: MaskTest, weights: Float[np.ndarray, " words"], known: WordMasks
) -> Search[WordMask | None]:
    """The smallest non-empty set of words that was found to work, or None. Each of its words is needed.

    Args:
        works: Whether keeping, or deleting, the masks' words has the wanted effect.
        weights: The words with the largest weights are tried first.
        known: Sets that are known to work.
    """
    words = len(weights)
    # A word that has changed the answer, even against it, is likelier to matter than one that never has.
    ranking = np.lexsort((-weights, weights == 0))
    single = yield from _first_working(works, masks_of(ranking[:MAX_SINGLES, None], words))
    if single is not None or not len(known):
        return single
    start = known[known.sum(axis=1).argmin()]
    supporting = weights > 0
    if supporting.any() and (yield from works(supporting[None]))[0]:
        start = supporting
    smallest = yield from minimal_set(works, ranking[start[ranking]][::-1], words)

    pool = ranking[(smallest | (weights != 0))[ranking]]
    larger = itertools.chain.from_iterable(_top_sets(pool, size) for size in range(2, smallest.sum()))
    smaller = yield from _first_working(works, masks_of(list(itertools.islice(larger, MAX_SETS)), words))
    return smallest if smaller is None else (yield from minimal_set(works, np.flatnonzero(smaller), words))


def minimal_set(works: MaskTest, positions: Positions, words: int) -> Search[WordMask]:
    """Shrinks a set that works until each of its words is needed, or one is left. The first `positions` go first.

    This is delta debugging (Zeller and Hildebrandt, 2002): it removes halves, then quarters, and so on. To find k of n
    words it takes about 2k log n tests.
    """
    size = len(positions)
    while len(positions) > 1:
        size = math.ceil(min(size, len(positions)) / 2)
        count = len(positions)
        start = 0
        while start < len(positions):
            rest = np.delete(positions, slice(start, start + size))
            if len(rest) and (yield from works(mask_of(rest, words)[None]))[0]:
                positions = rest
            else:
                start += size
        if size == 1 and len(positions) == count:
            break
    return mask_of(positions, words)


def _top_sets(ranked: Positions, size: int) -> list[tuple[int, ...]]:
    """At most `MAX_SETS` sets of this size among the top words. Those of the best words come first."""
    count = max(count for count in range(size, len(ranked) + 1) if math.comb(count, size) <= MAX_SETS)
    by_rank = sorted(itertools.combinations(range(count), size), key=max)
    return [tuple(ranked[list(ranks)]) for ranks in by_rank]


def _first_working(works: MaskTest, candidates: WordMasks) -> Search[WordMask | None]:
    """Tests 1, 2, 4 and so on at a time, which wastes few calls and takes few rounds."""
    start = 0
    while start < len(candidates):
        batch = candidates[start : 2 * start + 1]
        if (found := (yield from works(batch))).any():
            return batch[found.argmax()]
        start += len(batch)
    return None
