"""Which texts lie inside other texts, as the phrases of SST-2 lie inside its sentences."""

import array
import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from trader_jax.data.words import split_words_1

_BLOCK = 1 << 16
_MAX_CACHED_PIECES = 200_000
Numbers = Int[np.ndarray, " some"]


def containing_texts(texts: Iterable[str]) -> Int[np.ndarray, " texts"]:
    """For each text, the first of the longest texts that hold its words in a row. That may be the text itself.

    This walks a trie of the texts from every word of every text at once, one level at a time, so only the trie's
    current level is ever in memory.
    """
    words, lengths = _numbered(texts)
    starts = np.cumsum(lengths + 1) - lengths - 1
    order = np.argsort(-lengths, kind="stable").astype(np.int32)
    rank_at = np.repeat(np.argsort(order).astype(np.int32), lengths + 1)
    base = int(words.max(initial=0)) + 1
    holder = np.arange(len(lengths))

    # Each walk is a start among the words, and the node that it has reached.
    blocks = (
        np.arange(start, min(start + _BLOCK, len(words)), dtype=np.int32) for start in range(0, len(words), _BLOCK)
    )
    walks = [(block, np.zeros(len(block), np.int32)) for block in blocks]
    unfinished = np.flatnonzero(lengths)
    nodes = np.zeros(len(unfinished), np.int64)
    depth = 0
    while len(unfinished):
        level, nodes = np.unique(nodes * base + words[starts[unfinished] + depth], return_inverse=True)
        best_rank = np.full(len(level), len(lengths), np.int32)
        visits = np.zeros(len(level), int)
        for block, (places, reached) in enumerate(walks):
            steps = reached.astype(np.int64) * base + words[places + depth]
            reached = np.searchsorted(level, steps).clip(max=len(level) - 1)
            goes_on = level[reached] == steps
            places = places[goes_on]
            reached = reached[goes_on].astype(np.int32)
            walks[block] = (places, reached)
            np.minimum.at(best_rank, reached, rank_at[places])
            np.add.at(visits, reached, 1)
        ends = lengths[unfinished] == depth + 1
        holder[unfinished[ends]] = order[best_rank[nodes[ends]]]
        # A text whose start no other walk has reached lies in no other text.
        undecided = ~ends & (visits[nodes] > 1)
        unfinished = unfinished[undecided]
        nodes = nodes[undecided]
        depth = depth + 1
    return holder


class _WordNumbers(dict[str, bytes]):
    """The words in a piece of text, as packed numbers from 1. A short piece is split only once."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(itertools.count(1).__next__)

    def __missing__(self, piece: str) -> bytes:
        # The first splitter, so that a seed gives the splits that it always gave.
        packed = array.array("i", map(self._numbers.__getitem__, split_words_1(piece))).tobytes()
        return self.setdefault(piece, packed) if len(piece) < 40 and len(self) < _MAX_CACHED_PIECES else packed


def _numbered(texts: Iterable[str]) -> tuple[Numbers, Numbers]:
    """All words as numbers, with 0 after each text, and each text's length."""
    numbers = _WordNumbers()
    words = array.array("i")
    for text in texts:
        # No word holds a space, but the tag <br /> does.
        words.frombytes(b"".join(map(numbers.__getitem__, [text] if "<" in text else text.split())))
        words.append(0)
    numbered = np.frombuffer(words, np.intc)
    return numbered, np.diff(np.flatnonzero(numbered == 0), prepend=-1) - 1
