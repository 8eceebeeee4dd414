"""Which words a repair moved, and whose company they keep before and after."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trader_jax.stats.neighbours import neighbours

Table = Float[np.ndarray, "words dim"]


class MovedWord(NamedTuple):
    """`distance` is in mean lengths of a vector."""

    word: int
    distance: float
    neighbours_before: list[int]
    neighbours_after: list[int]


def moved_words(before: Table, after: Table, among: Int[np.ndarray, " among"], count: int = 20) -> list[MovedWord]:
    """The words of `among` that moved furthest, with their neighbours in it."""
    scale = max(float(np.linalg.norm(before[among], axis=1).mean()), 1e-12)
    distances = np.linalg.norm(after[among] - before[among], axis=1) / scale
    top = np.argsort(-distances, kind="stable")[: min(count, np.count_nonzero(distances))]
    old, new = (neighbours(table, among[top], among, 5) for table in (before, after))
    return list(map(MovedWord, among[top].tolist(), distances[top].tolist(), old, new))
