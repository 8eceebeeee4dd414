"""A cache of a function's answers, so that no text is sent twice."""

import collections
import dataclasses
import hashlib
import threading
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

# The cache holds at most this many answers, and at most this many numbers in all.
CACHED_TEXTS = 200_000
CACHED_NUMBERS = 8_000_000

Row = Float[np.ndarray, " numbers"]


def answer_key(text: str, draw: int = 0) -> bytes:
    """The cache key of a text. `draw` numbers repeated answers of a random function to the same text."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16, salt=draw.to_bytes(8)).digest()


class AnswerStore(Protocol):
    """Persistent storage for answers."""

    def get(self, key: bytes) -> Row | None: ...

    def add(self, texts: Mapping[bytes, str], rows: Mapping[bytes, Row]) -> None:
        """Saves those of the `rows` that it does not have yet."""


@dataclasses.dataclass
class AnswerCache:
    """Recent answers in memory, and during a job with a work folder all answers in its `store`.

    Attributes:
        rows: The answers by their keys, least recently used first.
        sent: How many texts the function was given.
        is_random: Whether it was seen to answer one text in different ways.
        fingerprint: The function's code and state when the last job ended.
    """

    rows: collections.OrderedDict[bytes, Row] = dataclasses.field(default_factory=collections.OrderedDict)
    sent: int = 0
    is_random: bool = False
    fingerprint: Any = None
    store: AnswerStore | None = None
    lock: Any = dataclasses.field(default_factory=threading.RLock)

    def find(self, texts: Mapping[bytes, str]) -> dict[bytes, Row]:
        """The answers that are known for these keys."""
        found = {key: self.rows[key] for key in texts if key in self.rows}
        for key in found:
            self.rows.move_to_end(key)
        if self.store is not None:
            self.store.add(texts, found)
            stored = {key: self.store.get(key) for key in texts}
            found = {key: row for key, row in stored.items() if row is not None}
        return found

    def add(self, texts: Mapping[bytes, str], answers: Float[np.ndarray, "texts numbers"]) -> None:
        rows = {key: row.copy() for key, row in zip(texts, answers, strict=True)}
        if self.store is not None:
            self.store.add(texts, rows)
        self.rows.update(rows)
        while len(self.rows) > min(CACHED_TEXTS, CACHED_NUMBERS // answers.shape[1]):
            self.rows.popitem(last=False)

    def clear(self) -> None:
        self.rows.clear()
        self.is_random = False
