"""Sufficient input subsets of a large network, in few forward passes, with words ranked by the gradient.

A subset of a text's words is sufficient if, with all others masked, the model's confidence still reaches a threshold.
Each `Search` is a generator that yields word masks and is sent their confidences (see `driver.py`).

Backward elimination costs n²/2 passes for n words, however small the subset turns out. Instead:

- `grow_subsets` starts from no word. The gradient shortlists a few words to add, and forward passes choose among
  them. That costs about six passes for each word of the subset.
- `bisect_subsets` ranks the words once, and bisects how many of the top ones to keep. Its subset may hold words that
  are not needed, but it is cheap enough to run on every training row.
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from trader_jax.probes.black_box import prune
from trader_jax.probes.driver import GradientRequest, Search, count_passes, run_searches
from trader_jax.probes.sis import INITIAL_PASSES, SearchOutput
from trader_jax.probes.word_masks import WordMask, WordMasks, masks_of

# For `(text number, word mask)` pairs, gives each confidence or, if the flag is set, its gradient w.r.t. the mask.
EvaluateMasks = Callable[[list[tuple[int, np.ndarray]], bool], np.ndarray]
# Each word's subset number, or -1.
SubsetNumbers = Int[np.ndarray, " words"]

# Gradients are taken with masked words at this weight. At 0, they say little about what those words would add.
SOFT_MASK_VALUE = 0.5
# The number of candidates for the next word, each of which gets a forward pass.
SHORTLIST = 4
# From this size on, a subset grows by `GROWTH_RATE` of its size a round, and not by one word.
FAST_GROWTH_FROM = 6
GROWTH_RATE = 0.3


def grow_subsets(
    evaluate: EvaluateMasks,
    word_counts: Int[np.ndarray, " texts"],
    thresholds: Float[np.ndarray, " texts"],
    max_subsets: int | None,
) -> SearchOutput:
    """Finds disjoint subsets of each text, in which every word is needed. Each whole text has to be sufficient."""
    counts = word_counts.tolist()
    return _run(evaluate, [_grow_all(text, counts[text], thresholds[text], max_subsets) for text in range(len(counts))])


def bisect_subsets(
    evaluate: EvaluateMasks,
    word_counts: Int[np.ndarray, " texts"],
    thresholds: Float[np.ndarray, " texts"],
    drop: float,
) -> SearchOutput:
    """Finds one sufficient subset of each text, not always minimal. Candidate sizes shrink by the fraction `drop`."""
    counts = word_counts.tolist()
    return _run(evaluate, [_bisect(text, counts[text], thresholds[text], drop) for text in range(len(counts))])


def _run(evaluate: EvaluateMasks, searches: list[Search[SubsetNumbers]]) -> SearchOutput:
    results = run_searches(
        lambda masks: evaluate(masks, False),
        [count_passes(search) for search in searches],
        gradients=lambda masks: evaluate(masks, True),
        max_concurrent=len(searches),
    )
    # There is no budget, so every search has finished.
    numbers, passes = zip(*filter(None, results), strict=True)
    return SearchOutput._make((list(numbers), INITIAL_PASSES + np.array(passes)))


def _grow_all(text: int, words: int, threshold: float, max_subsets: int | None) -> Search[SubsetNumbers]:
    numbers = np.full(words, -1)
    for number in range(max_subsets or words):
        rest = numbers < 0
        if number > 0:
            if not rest.any():
                break
            (value,) = yield [(text, rest)]
            if not value >= threshold:
                break
        subset = yield from _grow(text, rest, threshold)
        numbers[subset] = number
    return numbers


def _grow(text: int, available: WordMask, threshold: float) -> Search[WordMask]:
    """One subset among the `available` words, which together are sufficient."""

    def margin(masks: WordMasks) -> Search[Float[np.ndarray, " masks"]]:
        values = yield [(text, mask) for mask in masks]
        # A value that equals the threshold suffices, so its margin has to be positive.
        return np.nextafter(values - threshold, np.inf)

    keep = np.zeros_like(available)
    while (unused := np.flatnonzero(available & ~keep)).size:
        (gradient,) = yield GradientRequest([(text, np.where(keep, 1, SOFT_MASK_VALUE * available))])
        ranked = unused[np.argsort(-gradient[unused], kind="stable")]
        if keep.sum() < FAST_GROWTH_FROM:
            additions = ranked[:SHORTLIST, None]
        else:
            additions = ranked[None, : math.ceil(GROWTH_RATE * keep.sum())]
        candidates = keep | masks_of(additions, len(keep))
        margins = yield from margin(candidates)
        keep = candidates[np.nan_to_num(margins, nan=-np.inf).argmax()]
        if (margins > 0).any():
            break
    return (yield from prune(margin, keep))


def _bisect(text: int, words: int, threshold: float, drop: float) -> Search[SubsetNumbers]:
    (gradient,) = yield GradientRequest([(text, np.full(words, SOFT_MASK_VALUE))])
    ranks = np.argsort(-gradient[:words], kind="stable").argsort()
    sizes = [words]
    while sizes[-1] > 1:
        sizes.append(max(sizes[-1] - math.ceil(drop * sizes[-1]), 1))
    # Indices into `sizes`: the last that is known to be enough, and the first that is known to be too few.
    enough = 0
    too_few = len(sizes)
    while too_few - enough > 1:
        middle = (enough + too_few) // 2
        (value,) = yield [(text, ranks < sizes[middle])]
        if value >= threshold:
            enough = middle
        else:
            too_few = middle
    return np.where(ranks < sizes[enough], 0, -1)
