"""Inserts and removes words, so that a claim can be tested on any model."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from trader_jax.checks.word_index import Phrase, words_of
from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK, normalize

# The most texts that one edit is tried on. Its effect on them is scaled up to all texts.
MAX_EDITED_TEXTS = 1000


class InsertionPoint(NamedTuple):
    """Where words go: the part of a pair, and the spot in it."""

    part: int = 0
    spot: Literal["start", "end", "anywhere"] = "anywhere"


def sample_rows(rows: Int[np.ndarray, " rows"], count: int, random: np.random.Generator) -> Int[np.ndarray, " some"]:
    return np.sort(random.permutation(rows)[:count])


def insert_words(text: str, words: str, place: InsertionPoint, random: np.random.Generator) -> str:
    parts = text.split(PAIR_MARK)
    number = min(place.part, len(parts) - 1)
    part = parts[number]
    gaps = [0, *(gap.start() for gap in re.finditer(r"\s+", part)), len(part)]
    cut = {"start": 0, "end": len(part), "anywhere": gaps[random.integers(len(gaps))]}[place.spot]
    parts[number] = f"{part[:cut]} {words}{part[cut:]}" if cut else f"{words} {part}"
    return PAIR_MARK.join(parts)


def remove_phrases(text: str, phrases: Collection[Phrase]) -> str:
    """The text with each of the phrases removed, wherever it occurs."""
    words = [normalize(text[start:end]) for start, end in word_spans(text)]
    keep = [True] * len(words)
    for length in set(map(len, phrases)):
        for start in range(len(words) - length + 1):
            if tuple(words[start : start + length]) in phrases:
                keep[start : start + length] = [False] * length
    return rewrite(text, keep)


def remove_random_words(text: str, phrases: Collection[Phrase], random: np.random.Generator) -> str:
    """The control for `remove_phrases`: as many other words are removed, drawn at random."""
    words = set(words_of(text))
    spared = {word for phrase in phrases for word in phrase}
    others = sorted(words - spared)
    return remove_phrases(
        text, {(others[number],) for number in random.permutation(len(others))[: len(words & spared)]}
    )


def as_written(phrase: Phrase, text: str) -> str:
    """A phrase with the letter case and spacing that it has in a text."""
    spans = word_spans(text)
    words = [normalize(text[start:end]) for start, end in spans]
    for first in range(len(words)):
        if tuple(words[first : first + len(phrase)]) == phrase:
            return text[spans[first][0] : spans[first + len(phrase) - 1][1]]
    return " ".join(phrase)
