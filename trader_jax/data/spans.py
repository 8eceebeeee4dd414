"""Finds the words of a text by their character offsets, so that some can be removed and the rest kept as written."""

import functools
import itertools
import re
from collections.abc import Iterable

import numpy as np
import regex

from trader_jax.data.tokenizer import PAIR_MARK

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[\w--{_UNSPACED}]"
_WORD = regex.compile(
    rf"(?:{_LETTER}|(?<={_LETTER})['’](?={_LETTER})|(?<=\d)[.,](?=\d))+|(?![\s{PAIR_MARK}])\X", regex.VERSION1
)
# Matches consecutive True values in the bytes of a boolean array.
_KEPT_RUN = re.compile(b"\x01+")
_BOTH_UNSPACED = regex.compile(f"{_UNSPACED}{{2}}")


def word_spans(text: str) -> list[tuple[int, int]]:
    """Finds where each word and punctuation mark starts and ends.

    Scripts without spaces go one character at a time. `PAIR_MARK`, which joins a pair of texts, is not a word.

    Args:
        text: Any text.

    Returns:
        The start and end of each word, in order.

    Example:
        >>> word_spans("Don't go!")
        [(0, 5), (6, 8), (8, 9)]
    """
    return list(_spans(text))


# Cached, since explaining a prediction rewrites the same text thousands of times.
@functools.lru_cache(maxsize=64)
def _spans(text: str) -> tuple[tuple[int, int], ...]:
    return tuple(match.span() for match in _WORD.finditer(text))


def rewrite(text: str, keep: Iterable[object], replacement: str | None = None) -> str:
    """Deletes or replaces the words that are not kept, and leaves the rest as written.

    Args:
        text: Any text.
        keep: A truth value for each word of `word_spans(text)`.
        replacement: What stands in place of a word that is not kept. With None, it is deleted.

    Returns:
        The new text. Words that were apart stay apart, and a pair keeps its `PAIR_MARK`.

    Example:
        >>> rewrite("A dull, slow film", [True, False, False, True, True])
        'A slow film'
        >>> rewrite("A dull film", [True, False, True], "UNK")
        'A UNK film'
    """
    spans = _spans(text)
    gaps = _gaps(text)
    kept = np.asarray(keep, bool) if isinstance(keep, np.ndarray) else np.fromiter(keep, bool)
    if len(kept) != len(spans):
        raise ValueError(f"keep has {len(kept)} values for {len(spans)} words.")
    if kept.all():
        return text
    # Kept words that stand side by side are copied as one piece.
    runs = [run.span() for run in _KEPT_RUN.finditer(kept.tobytes())]
    pieces = [(first, stop, text[spans[first][0] : spans[stop - 1][1]]) for first, stop in runs]
    if replacement:
        pieces = sorted(pieces + [(place, place + 1, replacement) for place in np.flatnonzero(~kept).tolist()])
    parts = [""]
    done = 0
    for first, stop, piece in pieces:
        is_start = first == 0 and kept[0]
        parts += [gaps[0] if is_start else _separator(gaps[done : first + 1], parts[-1], piece), piece]
        done = stop
    return "".join(parts) + (gaps[-1] if kept[-1] else _separator(gaps[done:], "", ""))


@functools.lru_cache(maxsize=64)
def _gaps(text: str) -> list[str]:
    """The whitespace before each word, and after the last."""
    edges = [0, *itertools.chain.from_iterable(_spans(text)), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _separator(gaps: list[str], before: str, after: str) -> str:
    """The separator for two words once those between them are deleted. At an end of the text, one word is empty."""
    if marks := "".join(gaps).count(PAIR_MARK):
        return PAIR_MARK * marks
    if not (before and after):
        return ""
    return max(gaps, key=len) or ("" if _BOTH_UNSPACED.fullmatch(before[-1] + after[0]) else " ")
