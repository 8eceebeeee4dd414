"""Splitting source code and technical prose into words, and identifiers into subwords."""

import functools
from collections.abc import Iterator

import regex

from trader_jax.data.tokenizer import normalize

# CODE-NN's files write a line break as the two characters \n.
_WORD = regex.compile(r"\\n(*SKIP)(*FAIL)|\w+|\S")
_PIECE = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\W\d_\p{Lu}]+|\d+")
_DOCSTRING = regex.compile(r"""(?<=:[ \t]*\r?\n\s*)[rRuU]?("{3}|'{3}).*?\1|\A\s*/\*\*.*?\*/""", regex.DOTALL)
_KEYWORDS = frozenset({"if", "for", "while", "switch", "catch", "return", "function", "func", "in", "and", "or", "not"})
# The roles of an identifier. They are also the indices of DeepCS's slots, where slot 0 is the query.
NAME = 1
CALL = 2
OTHER = 3


def code_words(text: str) -> list[str]:
    """Identifiers, numbers and single punctuation marks."""
    return _WORD.findall(text)


@functools.lru_cache(maxsize=1 << 17)
def pieces(word: str) -> tuple[str, ...]:
    """The subwords of an identifier: `parseHTTP_reply2` gives `parse`, `http`, `reply` and `2`."""
    return tuple(map(normalize, _PIECE.findall(word) or [word]))


def code_tokens(text: str) -> list[str]:
    """The subwords of all words."""
    return [piece for word in code_words(text) for piece in pieces(word)]


def without_docstring(code: str) -> str:
    """The code without its docstring, which is usually the query or summary itself and would leak the answer."""
    return _DOCSTRING.sub("", code, count=1)


def roles(code: str) -> Iterator[tuple[str, int]]:
    """Each identifier with its role, guessed without a parser.

    An identifier before "(" is a `CALL`. The function's `NAME` follows `def`, or else is the first such identifier.
    """
    words = code_words(code)
    name_position = words.index("def") + 1 if "def" in words else None
    for position, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=True)):
        if not word.isidentifier():
            continue
        is_call = following == "(" and word not in _KEYWORDS
        if is_call and name_position is None:
            name_position = position
        if position == name_position:
            yield word, NAME
        else:
            yield word, CALL if is_call else OTHER
