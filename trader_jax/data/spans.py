"""Words as stretches of the text that the user wrote, so that some can be taken out and the rest left alone."""

import itertools
from collections.abc import Iterable

import regex

from trader_jax.data.tokenizer import PAIR_MARK

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[\w--{_UNSPACED}]"
_WORD = regex.compile(
    rf"(?:{_LETTER}|(?<={_LETTER})['’](?={_LETTER})|(?<=\d)[.,](?=\d))+|(?![\s{PAIR_MARK}])\X", regex.VERSION1
)
_BOTH_UNSPACED = regex.compile(f"{_UNSPACED}{{2}}")


def word_spans(text: str) -> list[tuple[int, int]]:
    """Finds where each word and punctuation mark starts and ends.

    Scripts without spaces go one character at a time. `PAIR_MARK` is no word.

    Args:
        text: Any text.

    Returns:
        The start and end of each word, in order.

    Example:
        >>> word_spans("Don't go!")
        [(0, 5), (6, 8), (8, 9)]
    """
    return [match.span() for match in _WORD.finditer(text)]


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
    spans = word_spans(text)
    edges = [0, *itertools.chain.from_iterable(spans), len(text)]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    pieces: list[str] = []
    passed, changed = [gaps[0]], False
    for (start, end), kept, gap_after in zip(spans, keep, gaps[1:], strict=True):
        word = text[start:end] if kept else replacement
        changed = changed or not kept
        if word:
            pieces += [_joint(passed, pieces[-1] if pieces else "", word) if changed else passed[0], word]
            passed, changed = [], not kept
        passed.append(gap_after)
    return "".join(pieces) + (_joint(passed, "", "") if changed else passed[0])


def _joint(gaps: list[str], before: str, after: str) -> str:
    """What stands between two words once those between them are gone. At an end of the text, one word is empty."""
    if marks := "".join(gaps).count(PAIR_MARK):
        return PAIR_MARK * marks
    if not (before and after):
        return ""
    return max(gaps, key=len) or ("" if _BOTH_UNSPACED.fullmatch(before[-1] + after[0]) else " ")
