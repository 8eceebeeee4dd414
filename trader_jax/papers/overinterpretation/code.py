"""Source code and technical prose as words, and identifiers as their pieces."""

import functools
from collections.abc import Iterator

import regex

from trader_jax.data.tokenizer import normalize

# CODE-NN's files write a line break as the two characters \n.
_WORD = regex.compile(r"\\n(*SKIP)(*FAIL)|\w+|\S")
_PIECE = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\W\d_\p{Lu}]+|\d+")
_DOCSTRING = regex.compile(r"""(?<=:[ \t]*\r?\n\s*)[rRuU]?("{3}|'{3}).*?\1|\A\s*/\*\*.*?\*/""", regex.DOTALL)
_NO_CALL = frozenset({"if", "for", "while", "switch", "catch", "return", "function", "func", "in", "and", "or", "not"})
NAME, CALL, OTHER = 1, 2, 3


def code_words(text: str) -> list[str]:
    return _WORD.findall(text)


@functools.lru_cache(maxsize=1 << 17)
def pieces(word: str) -> tuple[str, ...]:
    """`parseHTTP_reply2` is `parse`, `http`, `reply` and `2`."""
    return tuple(map(normalize, _PIECE.findall(word) or [word]))


def code_tokens(text: str) -> list[str]:
    return [piece for word in code_words(text) for piece in pieces(word)]


def without_docstring(code: str) -> str:
    """A function's own documentation is usually the very query or summary, and would give the answer away."""
    return _DOCSTRING.sub("", code, count=1)


def roles(code: str) -> Iterator[tuple[str, int]]:
    """Each identifier as the function's `NAME`, a `CALL` or `OTHER`, told by the bracket that follows it."""
    words = code_words(code)
    defined = next((place + 1 for place, word in enumerate(words) if word == "def"), None)
    for place, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=True)):
        called = following == "(" and word not in _NO_CALL and word.isidentifier()
        defined = place if defined is None and called else defined
        if word.isidentifier():
            yield word, NAME if place == defined else CALL if called else OTHER
