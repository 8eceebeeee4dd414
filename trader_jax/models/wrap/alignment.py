"""Which word each token comes from, for a tokenizer that gives nothing but ids."""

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


class Word(NamedTuple):
    """A word as written, the tokens that it gives by itself, and which text of a pair it is in."""

    spelling: str
    ids: tuple[int, ...]
    part: int


def _chunks(text: str) -> Iterator[tuple[str, int]]:
    """Stretches without spaces. Each keeps the space before it, which some vocabularies spell."""
    for part, own_text in enumerate(text.split(PAIR_MARK)):
        for match in _CHUNK.finditer(own_text):
            yield " " * (match.start() > 0) + match.group(), part


def _pieces(chunk: str) -> list[str]:
    if chunk.isascii() and chunk.lstrip().isalpha():
        return [chunk]
    tags = [match.span() for match in _TAG.finditer(chunk)]
    spans = sorted(tags + word_spans(_TAG.sub(lambda tag: " " * len(tag.group()), chunk)))
    return [chunk[start * bool(place) : end] for place, (start, end) in enumerate(spans)]


def fragments(text: str) -> set[str]:
    """All that `words_of` will ask to have encoded."""
    chunks = {chunk for chunk, _ in _chunks(text)}
    return chunks.union(*map(_pieces, chunks))


def words_of(text: str, ids_of: Callable[[str], tuple[int, ...]]) -> list[Word]:
    """A chunk such as `film,` is two words if the tokenizer splits it there too, and else one."""
    words = []
    for chunk, part in _chunks(text):
        ids, pieces = ids_of(chunk), _pieces(chunk)
        piece_ids = [ids_of(piece) for piece in pieces]
        if tuple(itertools.chain(*piece_ids)) != ids:
            is_one_each = len(pieces) == len(ids) > 1
            pieces, piece_ids = (pieces, [ids[n : n + 1] for n in range(len(ids))]) if is_one_each else ([chunk], [ids])
        words += [Word(piece.strip(), own, part) for piece, own in zip(pieces, piece_ids, strict=True) if own]
    return words


def owners(ids: Sequence[int], words: Sequence[Word], specials: Collection[int]) -> tuple[np.ndarray, bool]:
    """Each token's place in `words`, or -1, and whether the text was cut short.

    The words' own tokens, end to end, are matched against the text's true tokens. The two differ where the text was
    cut, and where the tokenizer looks across words, as one that joins phrases does.
    """
    expected = [token for word in words for token in word.ids]
    expected_owners = [place for place, word in enumerate(words) for _ in word.ids]
    places = [place for place, token in enumerate(ids) if token not in specials]
    actual = [ids[place] for place in places]
    numbers = np.full(len(ids), -1, np.int32)
    for start in (0, max(len(expected) - len(actual), 0)):
        if expected[start : start + len(actual)] == actual:
            numbers[places] = expected_owners[start : start + len(actual)]
            return numbers, len(expected) > len(actual)
    blocks = difflib.SequenceMatcher(None, actual, expected, autojunk=False).get_opcodes() if expected else []
    for _, first, last, expected_first, expected_last in blocks:
        for offset, place in enumerate(places[first:last]):
            # A token that no word gives, such as one for two words, goes with the word before it.
            numbers[place] = expected_owners[max(min(expected_first + offset, expected_last - 1), 0)]
    return numbers, len(expected) > len(actual)
