"""Sufficient input subsets without a gradient: exact on short texts, and about four passes a word on long ones."""

import numpy as np
from jaxtyping import Bool

from trader_jax.probes.asking import Measure, Search, without_each

Keep = Bool[np.ndarray, " words"]
# How many cuts, from one word to half of them, a round of the fast search tries.
CUTS = 12


def expected_passes(words: int, exact_from: int) -> int:
    exact = min(words, exact_from)
    return 3 + exact * (exact + 1) // 2 + (4 * words if words > exact_from else 0)


def find_subsets(
    score: Measure, words: int, threshold: float, exact_from: int, max_subsets: int | None
) -> Search[list[Keep]]:
    """Takes subsets out of a sufficient text for as long as what remains is sufficient."""
    remaining, subsets = np.ones(words, bool), []
    while True:
        subsets.append((yield from _find_subset(score, remaining, threshold, exact_from)))
        remaining = remaining & ~subsets[-1]
        if len(subsets) == max_subsets or not remaining.any() or (yield from score(remaining[None]))[0] < threshold:
            return subsets


def _find_subset(score: Measure, keep: Keep, threshold: float, exact_from: int) -> Search[Keep]:
    """Removes the words whose loss leaves the score highest, and returns the last set on the way that sufficed.

    Down from `exact_from` words, one goes in each round. Above that, as many go as leave the rest sufficient, up to
    half. If no cut does, half go, since the score can rise again.
    """
    sufficient = keep
    while (size := int(keep.sum())) > 1:
        values = yield from score(without_each(keep))
        turn = np.zeros(len(keep), int)
        turn[np.flatnonzero(keep)[np.argsort(-values, kind="stable")]] = np.arange(1, size + 1)
        most = max(1, min(size // 2, size - exact_from))
        cuts = turn > np.unique(np.geomspace(1, most, CUTS).round())[:, None]
        suffices = (yield from score(cuts)) >= threshold
        if suffices.any():
            keep = sufficient = cuts[suffices][-1]
        else:
            keep = cuts[-1]
    return sufficient
