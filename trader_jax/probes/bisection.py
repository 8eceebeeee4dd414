"""Rough sufficient subsets of a large model, cheap enough to find one for every training row.

One gradient ranks a text's words, and forward passes bisect how many of the best have to be kept. The subset is
sufficient, but some of its words may be spare.
"""

import math

import numpy as np

from trader_jax.probes.growing import SOFT_MASK_VALUE, Answerer
from trader_jax.probes.sis import GRADIENT_COST, Found


def _sizes(words: int, drop: float) -> list[int]:
    """All the words, and then `drop` fewer each time, down to one."""
    sizes = [words]
    while sizes[-1] > 1:
        sizes.append(max(sizes[-1] - math.ceil(drop * sizes[-1]), 1))
    return sizes


def bisect_subsets(answer: Answerer, word_counts: np.ndarray, thresholds: np.ndarray, drop: float) -> Found:
    """One subset of each text, which has to be sufficient as a whole. All the texts share each round's batches."""
    counts = word_counts.tolist()
    slopes = answer([(text, np.full(count, SOFT_MASK_VALUE)) for text, count in enumerate(counts)], True)
    ranks = [np.argsort(-slope[:count], kind="stable").argsort() for slope, count in zip(slopes, counts, strict=True)]
    sizes = [_sizes(count, drop) for count in counts]
    # Places in each text's sizes: the last that is known to be enough, and the first that is known to be too few.
    enough, too_few = np.zeros(len(counts), int), np.array(list(map(len, sizes)))
    passes = np.full(len(counts), 2 + GRADIENT_COST)
    while (texts := np.flatnonzero(too_few - enough > 1)).size:
        middle = (enough + too_few) // 2
        masks = [(text, ranks[text] < sizes[text][middle[text]]) for text in texts.tolist()]
        holds = answer(masks, False) >= thresholds[texts]
        enough[texts[holds]], too_few[texts[~holds]] = middle[texts[holds]], middle[texts[~holds]]
        passes[texts] += 1
    kept = [rank < own[place] for rank, own, place in zip(ranks, sizes, enough, strict=True)]
    return Found._make(([np.where(keep, 0, -1) for keep in kept], passes))
