"""Searches that know a model only by its answers, run side by side so that many texts share each call.

A search is a generator. It yields a list of texts, is sent their probabilities, and in the end returns what it found.
"""

import collections
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.spans import rewrite, word_spans

Found = TypeVar("Found")
Probabilities = Float[np.ndarray, "texts labels"]
# True for each word that is kept.
Masks = Bool[np.ndarray, "masks words"]
Search = Generator[list[str], Probabilities, Found]
# A search of one step, which gives a number for each mask.
Measure = Callable[[Masks], Search[Float[np.ndarray, " masks"]]]

SIDE_BY_SIDE = 32
# Smaller probabilities count as this one, so that a model that answers 0 has finite log-odds.
TINY = 1e-15


class EditedText:
    """One text, of which versions with fewer words are put to a model. No version is asked about twice."""

    def __init__(self, text: str, replacement: str | None = None):
        self.text, self.replacement = text, replacement
        self.words = [text[start:end] for start, end in word_spans(text)]
        self._answers: dict[bytes, np.ndarray] = {}

    @property
    def passes(self) -> int:
        return len(self._answers)

    def ask(self, masks: Masks) -> Search[Probabilities]:
        keys = [mask.tobytes() for mask in np.packbits(masks, axis=1)]
        if new := {key: mask for key, mask in zip(keys, masks, strict=True) if key not in self._answers}:
            answers = yield [rewrite(self.text, mask.tolist(), self.replacement) for mask in new.values()]
            self._answers.update(zip(new, answers, strict=True))
        return np.array([self._answers[key] for key in keys])


def log_odds(probabilities: Probabilities, label: int, multi_label: bool) -> Float[np.ndarray, " texts"]:
    """The rest is summed rather than taken from 1, which keeps the digits of a very sure answer."""
    rest = 1 - probabilities[:, label] if multi_label else np.delete(probabilities, label, axis=1).sum(axis=1)
    return np.log(np.maximum(probabilities[:, label], TINY)) - np.log(np.maximum(rest, TINY))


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
    probabilities: Callable[[list[str]], Probabilities],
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

    def resume(number: int, answers: Probabilities | None) -> None:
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
            answers = np.asarray(probabilities(list(itertools.chain.from_iterable(asked.values()))), float)
            ends = np.cumsum([len(texts) for texts in asked.values()])
            for number, part in zip(asked, np.split(answers, ends[:-1]), strict=True):
                resume(number, part)
    return Outcome(found, spent)
