"""Sufficient input subsets of a large network, in few forward passes, with words ranked by the gradient.

A subset of a text's words is sufficient if, with all others masked, the model's confidence still reaches a threshold.
Each `Search` is a generator that yields word masks and is sent their confidences (see `driver.py`).

Backward elimination costs n²/2 passes for n words, however small the subset turns out. Instead:

- `grow_subsets` starts from no word. One gradient ranks the words, and forward passes choose among the top few. That
  costs about three passes for each word of the subset.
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
from trader_jax.probes.word_masks import WordMask, WordMasks, mask_of, masks_of

# For `(text number, word mask)` pairs, gives each confidence or, if the flag is set, its gradient w.r.t. the mask.
EvaluateMasks = Callable[[list[tuple[int, np.ndarray]], bool], np.ndarray]
# Each word's subset number, or -1.
SubsetNumbers = Int[np.ndarray, " words"]

# Gradients are taken with masked words at this weight. At 0, they say little about what those words would add.
SOFT_MASK_VALUE = 0.5
# The most candidates for the next word, each of which gets a forward pass.
SHORTLIST = 4
# From this size on, a subset grows by `GROWTH_RATE` of its size a round, and each round takes a new gradient.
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
    known: dict[bytes, float] = {}

    def margin(masks: WordMasks) -> Search[Float[np.ndarray, " masks"]]:
        if new := [mask for mask in masks if mask.tobytes() not in known]:
            values = yield [(text, mask) for mask in new]
            # A value that equals the threshold suffices, so its margin has to be positive.
            margins = np.nan_to_num(np.nextafter(values - threshold, np.inf), nan=-np.inf)
            known.update(zip((mask.tobytes() for mask in new), margins, strict=True))
        return np.array([known[mask.tobytes()] for mask in masks])

    def ranked_by_gradient(keep: WordMask) -> Search[Int[np.ndarray, " unused"]]:
        (gradient,) = yield GradientRequest([(text, np.where(keep, 1, SOFT_MASK_VALUE * available))])
        unused = np.flatnonzero(available & ~keep)
        return unused[np.argsort(-gradient[unused], kind="stable")]

    keep = np.zeros_like(available)
    ranked = yield from ranked_by_gradient(keep)
    while len(ranked) and keep.sum() < FAST_GROWTH_FROM:
        candidates = keep | masks_of(ranked[:SHORTLIST, None], len(keep))
        # The first candidate often suffices, and then no other could give a smaller set.
        margins = yield from margin(candidates[:1])
        if margins[0] <= 0:
            margins = yield from margin(candidates)
        keep = candidates[margins.argmax()]
        if margins.max() > 0:
            return (yield from prune(margin, keep))
        # What these words added here predicts what they will add next better than the gradient does.
        runners_up = ranked[np.argsort(-margins, kind="stable")[1:]]
        ranked = np.concatenate([runners_up, ranked[SHORTLIST:]])

    while (available & ~keep).any():
        ranked = yield from ranked_by_gradient(keep)
        keep = keep | mask_of(ranked[: math.ceil(GROWTH_RATE * keep.sum())], len(keep))
        if (yield from margin(keep[None]))[0] > 0:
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
