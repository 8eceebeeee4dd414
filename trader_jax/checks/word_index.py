"""An inverted index: which texts contain which words, and where."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK, normalize

# The word number that stands before and after each text, and between the parts of a pair.
EDGE = 0
Phrase = tuple[str, ...]


@functools.lru_cache(maxsize=1 << 17)
def _words_of_chunk(chunk: str) -> tuple[str, ...]:
    # A lone soft hyphen or other invisible character normalises to nothing, and the empty word is `EDGE`.
    return tuple(filter(None, (normalize(chunk[start:end]) for start, end in word_spans(chunk))))


def words_of(text: str) -> list[str]:
    """The words and punctuation marks of `word_spans`, in lower case."""
    return [word for chunk in text.split() for word in _words_of_chunk(chunk)]


class WordIndex:
    """All the words of some texts, end to end.

    Attributes:
        words: The distinct words. `EDGE` is the empty one.
        numbers: Each word's place in `words`.
        stream: The texts as word numbers, with `EDGE` around each part.
        rows: The text that each place in `stream` belongs to.
    """

    def __init__(self, texts: Sequence[str]):
        self.numbers: dict[str, int] = {"": EDGE}
        pieces = [np.array([EDGE], np.int32)]
        for text in texts:
            words = [word for part in text.split(PAIR_MARK) for word in (*words_of(part), "")]
            pieces.append(np.array([self.numbers.setdefault(word, len(self.numbers)) for word in words], np.int32))
        self.words = list(self.numbers)
        self.stream = np.concatenate(pieces)
        self.size = len(texts)
        self.rows = np.repeat(np.r_[0, : len(texts)].astype(np.int32), [len(piece) for piece in pieces])

    @functools.cached_property
    def presence(self) -> sparse.csc_array:
        """A one for each text (row) and word (column) that it contains."""
        real = self.stream != EDGE
        return presence_of(self.rows[real], self.stream[real], (self.size, len(self.words)))

    @functools.cached_property
    def texts_with(self) -> Int[np.ndarray, " words"]:
        return np.diff(self.presence.indptr)

    @functools.cached_property
    def lengths(self) -> Int[np.ndarray, " texts"]:
        return np.bincount(self.rows[self.stream != EDGE], minlength=self.size)

    @functools.cached_property
    def _places(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.stream, kind="stable"), np.bincount(self.stream).cumsum()[:-1])

    def frequency(self, word: str) -> int:
        """How many texts contain a word."""
        return int(self.texts_with[self.numbers.get(word, EDGE)])

    def starts(self, phrase: Phrase) -> Int[np.ndarray, " places"]:
        """The places in `stream` where a phrase begins."""
        if any(word not in self.numbers for word in phrase):
            return np.zeros(0, int)
        places = self._places[self.numbers[phrase[0]]]
        for offset, word in enumerate(phrase[1:], 1):
            places = places[self.stream[places + offset] == self.numbers[word]]
        return places

    def containing(self, *phrases: Phrase) -> Bool[np.ndarray, " texts"]:
        """Which texts contain all of these phrases."""
        counts = [np.bincount(self.rows[self.starts(phrase)], minlength=self.size) for phrase in phrases]
        return np.all(counts, axis=0)

    def containing_any(self, words: Sequence[str]) -> Bool[np.ndarray, " texts"]:
        return self.presence[:, [self.numbers[word] for word in words if word in self.numbers]].sum(axis=1) > 0

    def control_words(self, word: str, count: int, random: np.random.Generator) -> list[str]:
        """Other words of about the same frequency, drawn at random: the control for an edit."""
        own = self.numbers.get(word, EDGE)
        distance = np.abs(np.log1p(self.texts_with) - np.log1p(self.texts_with[own]))
        distance[[EDGE, own]] = np.inf
        nearest = np.argsort(distance + random.uniform(0, 1e-6, len(distance)))[: min(50, max(len(distance) - 2, 1))]
        return [self.words[number] for number in random.choice(nearest, count)]


def presence_of(
    rows: Int[np.ndarray, " n"], columns: Int[np.ndarray, " n"], shape: tuple[int, int]
) -> sparse.csc_array:
    return sparse.csc_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.int32)
