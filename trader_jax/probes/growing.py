"""Sufficient input subsets of a large model, grown from no word at all.

Masking one word at a time costs n²/2 passes, however small the subset turns out. Growing costs about six for each of
its words: the gradient names a few words to add, and forward passes choose among them.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.probes.asking import marking
from trader_jax.probes.sis import GRADIENT_COST, Found
from trader_jax.probes.smallest import pruned

Keep = Bool[np.ndarray, " words"]
# The gradient is taken with so much left of the masked words. At none, it says little of what they would add.
SOFT_MASK_VALUE = 0.5
# Words that are tried in a round, each by itself.
SHORTLIST = 4
# Larger subsets grow by a share of their size in a round, and not by one word.
ONE_BY_ONE, GROWTH = 6, 0.3


class Question(NamedTuple):
    """Asks for the judge's value under each mask or, with `slope`, for its gradient."""

    masks: Float[np.ndarray, "masks words"]
    slope: bool = False


Growth = Generator[Question, np.ndarray, np.ndarray]
# Answers for `(text, mask)` pairs: values, or with the flag gradients.
Answerer = Callable[[list[tuple[int, np.ndarray]], bool], np.ndarray]


def _grow(start: Keep, threshold: float) -> Growth:
    """A sufficient set among the sufficient words `start`, of which none can be spared."""

    def margin(masks: np.ndarray) -> Growth:
        return np.nextafter((yield Question(masks)) - threshold, np.inf)

    keep = np.zeros_like(start)
    while (left := np.flatnonzero(start & ~keep)).size:
        (slope,) = yield Question(np.where(keep, 1, SOFT_MASK_VALUE * start)[None], slope=True)
        ranked = left[np.argsort(-slope[left], kind="stable")]
        if keep.sum() < ONE_BY_ONE:
            options = keep | marking(ranked[:SHORTLIST, None], len(keep))  # type: ignore[arg-type]
        else:
            options = keep | marking([ranked[: int(np.ceil(GROWTH * keep.sum()))]], len(keep))
        values = yield from margin(options)
        keep = options[np.nan_to_num(values, nan=-np.inf).argmax()]
        if (values > 0).any():
            break
    return (yield from pruned(margin, keep))


def _collection(words: int, threshold: float, max_subsets: int | None) -> Growth:
    """Each word's subset number, or -1."""
    numbers = np.full(words, -1)
    for number in range(max_subsets or words):
        rest = numbers < 0
        if number and not (rest.any() and (yield Question(rest[None]))[0] >= threshold):
            break
        numbers[(yield from _grow(rest, threshold))] = number
    return numbers


def grow_subsets(answer: Answerer, word_counts: np.ndarray, thresholds: np.ndarray, max_subsets: int | None) -> Found:
    """Searches all the texts side by side, so that their candidates share each batch."""
    searches = [_collection(*each, max_subsets) for each in zip(word_counts.tolist(), thresholds, strict=True)]
    questions = {text: next(search) for text, search in enumerate(searches)}
    numbers, passes, slope = {}, np.full(len(searches), 2), False
    while questions:
        slope = not slope
        asked = {text: question.masks for text, question in questions.items() if question.slope == slope}
        if not asked:
            continue
        answers = answer([(text, mask) for text, masks in asked.items() for mask in masks], slope)
        for text, own in zip(asked, np.split(answers, np.cumsum(list(map(len, asked.values())))), strict=False):
            passes[text] += len(own) * (GRADIENT_COST if slope else 1)
            try:
                questions[text] = searches[text].send(own)
            except StopIteration as end:
                numbers[text] = end.value
                del questions[text]
    return Found._make(([numbers[text] for text in range(len(searches))], passes))
