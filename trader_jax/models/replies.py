"""Reads answers that are given as words: the replies of a prompted model, or the cells of a log."""

import enum
import functools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool

from trader_jax.data.labels import label_key
from trader_jax.errors import UserError, counted

# One text's answer. With several labels a text, it may be a list of names.
Reply: TypeAlias = str | Sequence[str]

# Quotes, brackets, Markdown and end marks, which a language model puts around a name.
_DECORATION = "\"'`*_“”‘’«»()[]{}.!,;: \t\r\n"
_BETWEEN_NAMES = re.compile(r"[|,;\n]")


class LabelMatcher:
    """Finds the class that a reply names, whatever its letter case, its quotes, and the spaces between its words.

    It does not search a sentence for a name, since "not positive" holds one too.

    Example:
        >>> matcher = LabelMatcher(["card_lost", "refund"])
        >>> [matcher.find(reply) for reply in ("**Card lost**.", " REFUND", "no refund")]
        [0, 1, None]
    """

    def __init__(self, labels: Sequence[str]):
        self._classes = []
        for spelling in (str, label_key, _bare):
            keys = list(map(spelling, labels))
            unique = {key: number for number, key in enumerate(keys) if key and keys.count(key) == 1}
            self._classes.append((spelling, unique))

    def find(self, reply: str) -> int | None:
        for spelling, classes in self._classes:
            if (number := classes.get(spelling(reply))) is not None:
                return number
        return None

    def find_all(self, reply: Reply) -> list[int | None]:
        """The class of each name in a list, or in a text that has commas or bars between names."""
        if not isinstance(reply, str):
            return list(map(self.find, reply))
        if (number := self.find(reply)) is not None:
            return [number]
        # A name may hold a comma itself, and then bars stand between the names.
        names = reply.split("|") if "|" in reply else _BETWEEN_NAMES.split(reply)
        return [self.find(name) for name in names if _bare(name)]


def _bare(name: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", label_key(name.strip(_DECORATION)))


_matcher = functools.lru_cache(maxsize=16)(LabelMatcher)


def read_replies(
    replies: Sequence[Reply], labels: tuple[str, ...], multi_label: bool
) -> tuple[Bool[np.ndarray, "texts labels"], dict[int, str]]:
    """The labels that each reply names, and by their place the replies that are no label, or name something else."""
    matcher = _matcher(labels)
    named = np.zeros((len(replies), len(labels)), bool)
    others = {}
    for place, reply in enumerate(replies):
        text = reply if isinstance(reply, str) else "|".join(reply)
        numbers = matcher.find_all(reply) if multi_label else [matcher.find(text)]
        named[place, [number for number in numbers if number is not None]] = True
        if None in numbers:
            others[place] = text.strip() or "(empty)"
    return named, others


def as_replies(answer: Any, texts: int, labels: tuple[str, ...], multi_label: bool, name: str) -> list[Reply] | None:
    """What the function `name` returned, if that is words or class numbers. None if it has to be probabilities."""
    if getattr(answer, "ndim", None) == 1 and hasattr(answer, "tolist"):
        answer = answer.tolist()
    if not isinstance(answer, list | tuple) or not answer:
        return None
    items = [item.value if isinstance(item, enum.Enum) else item for item in answer]
    replies: list[Reply]
    if any(isinstance(item, str) for item in items) or all(item is None for item in items):
        # A failed call often gives None, or NaN in pandas.
        replies = ["" if item is None or item != item else _as_reply(item) for item in items]
    elif multi_label and all(_is_list_of_names(item) for item in items):
        replies = list(map(list, items))
    elif len(labels) > 2 and not multi_label and all(isinstance(item, int | np.integer) for item in items):
        # With two classes, 0 and 1 are probabilities of the second.
        replies = [_numbered(item, labels) for item in items]
    else:
        return None
    if len(replies) != texts:
        raise UserError(
            f"The model {name} returned {counted(len(replies), 'answer')} for {counted(texts, 'text')}. It must "
            "return one each."
        )
    return replies


def _is_list_of_names(item: Any) -> bool:
    return isinstance(item, list | tuple | set | frozenset) and all(isinstance(name, str) for name in item)


def _as_reply(item: Any) -> Reply:
    return list(item) if _is_list_of_names(item) else str(item)


def _numbered(number: int, labels: tuple[str, ...]) -> str:
    """A number is a class's name where classes are named by numbers, and else its position."""
    is_position = 0 <= number < len(labels) and not any(label.lstrip("-").isdecimal() for label in labels)
    return labels[number] if is_position else str(number)
