"""Stratified parts that keep groups of rows whole."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


def deal(
    labels: Sequence[str] | np.ndarray, groups: Int[np.ndarray, " rows"], shares: Sequence[float], seed: int
) -> Int[np.ndarray, " rows"]:
    """Gives each row a part, so that every class is split by `shares` and no group is."""
    classes = np.unique(np.asarray(labels), return_inverse=True)[1]
    member = np.unique(groups, return_inverse=True)[1]
    # Each group's count of each class that it has, as plain lists: NumPy is slow on one small group at a time.
    class_count = classes.max() + 1
    pairs, counts = np.unique(member * class_count + classes, return_counts=True)
    starts = np.searchsorted(pairs // class_count, np.arange(member.max() + 2)).tolist()
    class_of, count_of = (pairs % class_count).tolist(), counts.tolist()
    wanted = np.outer(np.bincount(classes), shares).tolist()
    held, part_of = [[0] * len(shares) for _ in wanted], np.zeros(member.max() + 1, int)
    for group in np.random.default_rng(seed).permutation(len(part_of)).tolist():
        entries = range(starts[group], starts[group + 1])
        largest = max(entries, key=count_of.__getitem__)
        main, half = class_of[largest], count_of[largest] / 2
        # Each part gets one group of a class before any gets two. After that, the emptiest for its size is next.
        fullness = [(has + half) / wants for has, wants in zip(held[main], wanted[main], strict=True)]
        part = part_of[group] = held[main].index(0) if 0 in held[main] else fullness.index(min(fullness))
        for entry in entries:
            held[class_of[entry]][part] += count_of[entry]
    return part_of[member]
