"""Aligns tokens with words, for a tokenizer that returns ids but no offsets."""

import difflib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK

# Tokenizers often remove tags such as `<br />`, which they can do only if they see one whole.
_TAG = regex.compile(rf"</?[a-zA-Z][^<>{PAIR_MARK}]{{0,8}}>")
_CHUNK = regex.compile(rf"(?:{_TAG.pattern}|[^\s{PAIR_MARK}])+")


class AlignedWord(NamedTuple):
    """A word as written, the tokens that it gives by itself, and which text of a pair it is in."""

    spelling: str
    ids: tuple[int, ...]
    part: int


def _chunks(text: str) -> Iterator[tuple[str, int]]:
    """Yields runs of non-space characters, each with its part of a pair. A leading space is kept for BPE."""
    for part, part_text in enumerate(text.split(PAIR_MARK)):
        for match in _CHUNK.finditer(part_text):
            leading_space = " " if match.start() > 0 else ""
            yield leading_space + match.group(), part


def _pieces(chunk: str) -> list[str]:
    """Splits a chunk into words, punctuation marks and HTML tags."""
    if chunk.isascii() and chunk.lstrip().isalpha():
        return [chunk]
    tags = [match.span() for match in _TAG.finditer(chunk)]
    spans = sorted(tags + word_spans(_TAG.sub(lambda tag: " " * len(tag.group()), chunk)))
    # The first piece keeps the chunk's leading space.
    return [chunk[start if index else 0 : end] for index, (start, end) in enumerate(spans)]


def fragments(text: str) -> set[str]:
    """All that `words_of` will ask to have encoded."""
    chunks = {chunk for chunk, _ in _chunks(text)}
    return chunks.union(*map(_pieces, chunks))


def words_of(text: str, ids_of: Callable[[str], tuple[int, ...]]) -> list[AlignedWord]:
    """A chunk such as `film,` is two words if the tokenizer splits it there too, and else one."""
    words = []
    for chunk, part in _chunks(text):
        ids = ids_of(chunk)
        pieces = _pieces(chunk)
        piece_ids = [ids_of(piece) for piece in pieces]
        if tuple(itertools.chain(*piece_ids)) != ids:
            if len(pieces) == len(ids) > 1:
                piece_ids = [(token,) for token in ids]
            else:
                pieces = [chunk]
                piece_ids = [ids]
        words += [
            AlignedWord(piece.strip(), piece_tokens, part)
            for piece, piece_tokens in zip(pieces, piece_ids, strict=True)
            if piece_tokens
        ]
    return words


def word_indices(
    ids: Sequence[int], words: Sequence[AlignedWord], specials: Collection[int]
) -> tuple[np.ndarray, bool]:
    """Returns each token's index in `words`, or -1, and whether the text was truncated.

    The words' own tokens, end to end, are matched against the text's true tokens. The two differ where the text was
    cut, and where the tokenizer looks across words, as one that joins phrases does.
    """
    expected = [token for word in words for token in word.ids]
    expected_words = [index for index, word in enumerate(words) for _ in word.ids]
    indices = [index for index, token in enumerate(ids) if token not in specials]
    actual = [ids[index] for index in indices]
    aligned = np.full(len(ids), -1, np.int32)
    for start in (0, max(len(expected) - len(actual), 0)):
        if expected[start : start + len(actual)] == actual:
            aligned[indices] = expected_words[start : start + len(actual)]
            return aligned, len(expected) > len(actual)
    blocks = difflib.SequenceMatcher(None, actual, expected, autojunk=False).get_opcodes() if expected else []
    for _, first, last, expected_first, expected_last in blocks:
        for offset, index in enumerate(indices[first:last]):
            # A token that no word gives, such as one for two words, goes with the word before it.
            aligned[index] = expected_words[max(min(expected_first + offset, expected_last - 1), 0)]
    return aligned, len(expected) > len(actual)
