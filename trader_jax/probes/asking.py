"""Searches that know a model only by its answers, run side by side so that many texts share each call.

A search is a generator. It yields a list of texts, is sent the model's answers, and in the end returns what it found.
"""

import collections
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.model import Classified

Found = TypeVar("Found")
# True for each word that is kept.
Masks = Bool[np.ndarray, "masks words"]
Search = Generator[list[str], Classified, Found]
# A search of one step, which gives a number for each mask.
Measure = Callable[[Masks], Search[Float[np.ndarray, " masks"]]]

SIDE_BY_SIDE = 32
# The log-odds that stand for a probability of exactly 1: about those of the largest double below 1.
CERTAIN = 34.5


class EditedText:
    """One text, of which versions with fewer words are put to a model. No version is asked about twice."""

    def __init__(self, text: str, replacement: str | None = None):
        self.text = text
        self.replacement = replacement
        self.words = [text[start:end] for start, end in word_spans(text)]
        self._rows: dict[bytes, int] = {}
        self._answers: list[Classified] = []

    def ask(self, masks: Masks) -> Search[Classified]:
        keys = [mask.tobytes() for mask in np.packbits(masks, axis=1)]
        if new := {key: mask for key, mask in zip(keys, masks, strict=True) if key not in self._rows}:
            answers = yield [rewrite(self.text, mask, self.replacement) for mask in new.values()]
            self._rows.update(zip(new, itertools.count(len(self._rows))))
            self._answers = [Classified.concatenate([*self._answers, answers])]
        return self._answers[0].take(np.array([self._rows[key] for key in keys], int))


def counted(search: Search[Found]) -> Search[tuple[Found, int]]:
    """Runs a search, and also gives the number of texts that it asked about."""
    passes = 0
    answers: Any = None
    while True:
        try:
            texts = search.send(answers)
        except StopIteration as end:
            return end.value, passes
        passes += len(texts)
        answers = yield texts


def finite(odds: Float[np.ndarray, " texts"]) -> Float[np.ndarray, " texts"]:
    """Infinite log-odds become as large as the largest of the others, and at least `CERTAIN`."""
    limit = np.abs(odds[np.isfinite(odds)]).max(initial=CERTAIN)
    return odds.clip(-limit, limit)


def without_each(keep: Bool[np.ndarray, " words"]) -> Masks:
    """A mask for each kept word, which lacks that word too."""
    return keep & (np.arange(len(keep)) != np.flatnonzero(keep)[:, None])


def marking(sets: Sequence[Sequence[int] | np.ndarray], words: int) -> Masks:
    """A mask for each set of positions."""
    masks = np.zeros((len(sets), words), bool)
    for mask, positions in zip(masks, sets, strict=True):
        mask[np.asarray(positions, int)] = True
    return masks


class Outcome(NamedTuple, Generic[Found]):
    """What each search found, or None where the budget did not reach, and how many texts the model was given."""

    found: list[Found | None]
    spent: int


def run_searches(
    classify: Callable[[list[str]], Classified],
    searches: Sequence[Search[Found]],
    costs: Sequence[int],
    budget: int | None,
    advance: Callable[[int], None],
) -> Outcome[Found]:
    """Runs the searches in their order, and gives the model at most `budget` texts.

    `costs` estimates the texts that each needs. A search starts only when the budget covers those under way too, so
    the budget ends on finished searches and not on many half-done ones. After one runs out, no other starts.
    """
    found: list[Found | None] = [None] * len(searches)
    waiting, limit, spent = collections.deque(range(len(searches))), math.inf if budget is None else budget, 0
    questions: dict[int, list[str]] = {}
    reserved: dict[int, int] = {}

    def resume(number: int, answers: Classified | None) -> None:
        try:
            questions[number] = searches[number].send(answers)  # type: ignore[arg-type]
        except StopIteration as end:
            found[number] = end.value
            del reserved[number]
            advance(1)

    while waiting or questions:
        while waiting and len(questions) < SIDE_BY_SIDE:
            if questions and spent + sum(reserved.values()) + costs[waiting[0]] > limit:
                break
            reserved[waiting[0]] = costs[waiting[0]]
            resume(waiting.popleft(), None)
        asked: dict[int, list[str]] = {}
        for number in sorted(questions):
            texts = questions.pop(number)
            if spent + len(texts) > limit:
                waiting.clear()
                continue
            asked[number], spent = texts, spent + len(texts)
            reserved[number] = max(reserved[number] - len(texts), 0)
        if asked:
            answers = classify(list(itertools.chain.from_iterable(asked.values())))
            start = 0
            for number, texts in asked.items():
                resume(number, answers.take(slice(start, start + len(texts))))
                start += len(texts)
    return Outcome(found, spent)
