"""The smallest set of words that does something: keeps a prediction alone, or flips it when deleted."""

import itertools
import math
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.probes.asking import Measure, Search, marking, without_each

Chosen = Bool[np.ndarray, " words"]
# The most sets of one size that are tried. It covers every set of a text of nine words.
SETS_OF_A_SIZE = 128
LARGEST_TRIED = 8
EXPECTED_PASSES = 2 * SETS_OF_A_SIZE


def smallest_set(margin: Measure, ranking: Int[np.ndarray, " words"]) -> Search[Chosen | None]:
    """The smallest set, not empty, whose `margin` is above zero, and of those the one with the widest. None if none is.

    `ranking` has the most promising word first. Every single word is tried, and every set of a text of up to nine
    words. In a longer text the result is the smallest that was found, and none of its words can be spared.
    """
    words = len(ranking)
    if (single := (yield from _best(margin, np.eye(words, dtype=bool)))) is not None:
        return single
    smallest = yield from _first(margin, marking([ranking[:size] for size in _sizes(words)], words))
    if smallest is not None:
        smallest = yield from pruned(margin, smallest)
    for size in range(2, min(words if smallest is None else smallest.sum() - 1, LARGEST_TRIED) + 1):
        pool = max(count for count in range(size, words + 1) if math.comb(count, size) <= SETS_OF_A_SIZE)
        sets = marking(list(itertools.combinations(ranking[:pool], size)), words)
        if (smaller := (yield from _best(margin, sets))) is not None:
            return (yield from pruned(margin, smaller))
    return smallest


def _sizes(most: int) -> Int[np.ndarray, " sizes"]:
    """Every small count, and larger ones ever further apart."""
    return np.unique(np.geomspace(1, most, 48).round()).astype(int)


def _best(margin: Measure, sets: np.ndarray) -> Search[Chosen | None]:
    values = yield from margin(sets)
    return sets[values.argmax()] if values.max() > 0 else None


def _first(margin: Measure, sets: np.ndarray) -> Search[Chosen | None]:
    holds = (yield from margin(sets)) > 0
    return sets[holds.argmax()] if holds.any() else None


def pruned(margin: Callable[[np.ndarray], Generator[Any, Any, Any]], chosen: Chosen) -> Generator[Any, Any, Chosen]:
    """Leaves out words until each one that is left is needed."""
    while chosen.sum() > 1:
        values = yield from margin(without_each(chosen))
        spare = np.flatnonzero(chosen)[np.argsort(-values, kind="stable")][: min((values > 0).sum(), chosen.sum() - 1)]
        if not len(spare):
            break
        fewer = chosen & ~marking([spare[:count] for count in _sizes(len(spare))[::-1]], len(chosen))
        # Leaving out the first spare word alone is known to hold.
        chosen = fewer[np.append((yield from margin(fewer[:-1])) > 0, True).argmax() if len(fewer) > 1 else 0]
    return chosen
