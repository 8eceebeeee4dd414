"""Caches a black-box model's predictions ("answers"), so that it is never called twice on the same text."""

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
    """The cache key of a text. `draw` numbers repeated answers of a stochastic model to the same text."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16, salt=draw.to_bytes(8)).digest()


class AnswerStore(Protocol):
    """Persistent storage for answers, and for the `replies` among them that are no label."""

    replies: dict[bytes, str]

    def get(self, key: bytes) -> Row | None: ...

    def add(self, texts: Mapping[bytes, str], rows: Mapping[bytes, Row], replies: Mapping[bytes, str]) -> None:
        """Saves those of the `rows` that it does not have yet."""


@dataclasses.dataclass
class AnswerCache:
    """An in-memory LRU cache. While a resumable job runs, all answers are also saved in `store`.

    Attributes:
        rows: The answers by their keys, least recently used first.
        replies: The replies that were no label, by the same keys.
        sent: How many texts the model was called on.
        gives_names: Whether it answers with the names of labels, and not with probabilities. None before any answer.
        is_random: Whether it was seen to answer one text in different ways.
        fingerprint: Identifies the model's code and state when the last job ended, to detect a stale cache.
    """

    rows: collections.OrderedDict[bytes, Row] = dataclasses.field(default_factory=collections.OrderedDict)
    replies: dict[bytes, str] = dataclasses.field(default_factory=dict)
    sent: int = 0
    gives_names: bool | None = None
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
            self.store.add(texts, found, self.replies)
            stored = {key: self.store.get(key) for key in texts}
            found = {key: row for key, row in stored.items() if row is not None}
            self.replies.update((key, self.store.replies[key]) for key in found if key in self.store.replies)
        return found

    def add(
        self, texts: Mapping[bytes, str], answers: Float[np.ndarray, "texts numbers"], replies: Mapping[int, str]
    ) -> None:
        """`replies` are those that were no label, by their place among the `texts`."""
        rows = {key: row.copy() for key, row in zip(texts, answers, strict=True)}
        self.replies.update((key, replies[place]) for place, key in enumerate(texts) if place in replies)
        if self.store is not None:
            self.store.add(texts, rows, self.replies)
        self.rows.update(rows)
        while len(self.rows) > min(CACHED_TEXTS, CACHED_NUMBERS // answers.shape[1]):
            self.rows.popitem(last=False)

    def clear(self) -> None:
        self.rows.clear()
        self.replies.clear()
        self.gives_names = None
        self.is_random = False
