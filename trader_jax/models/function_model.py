"""A model that is known only by its answers: any function from texts to probabilities."""

import collections
import copy
import dataclasses
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.record import Record
from trader_jax.data.spans import word_spans
from trader_jax.errors import UserError, brief
from trader_jax.models.answers import as_probabilities
from trader_jax.models.model import Model

# The cache holds this many answers, or fewer where there are so many labels that it would pass the second bound.
CACHED_TEXTS, CACHED_NUMBERS = 200_000, 8_000_000


class BudgetSpent(UserError):
    """A model was asked about more texts than its budget allows. None of them was sent."""


@dataclasses.dataclass
class _Memory:
    """What a model shares with its copies. Answers are kept under a hash of the text, least recently used first."""

    answers: collections.OrderedDict[bytes, np.ndarray] = dataclasses.field(default_factory=collections.OrderedDict)
    sent: int = 0
    lock: Any = dataclasses.field(default_factory=threading.RLock)


@dataclasses.dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """Calls a function in batches, checks what it returns, and does not ask twice about a recent text.

    Attributes:
        function: From a list of texts to a row of probabilities for each.
        batch_size: The most texts in one call of `function`.
        source: The object that `function` stands for, such as a scikit-learn pipeline.
        budget: The most texts that may be sent, if there is a limit.

    Example:
        >>> model = FunctionModel(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ("neg", "pos"))
        >>> model.probabilities(["good", "bad", "good"]).argmax(axis=1).tolist(), model.calls
        ([1, 0, 1], 2)
    """

    function: Callable[[list[str]], Any]
    labels: tuple[str, ...]
    record: Record = dataclasses.field(default_factory=Record)
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    batch_size: int = 256
    source: Any = None
    budget: int | None = None
    _memory: _Memory = dataclasses.field(default_factory=_Memory, repr=False)
    _sent_before: int = dataclasses.field(default=0, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(map(str, self.labels)))

    @property
    def calls(self) -> int:
        """How many texts were really sent to the function since this model, or this budget, was made."""
        return self._memory.sent - self._sent_before

    @property
    def remaining(self) -> int | None:
        """How many more texts may be sent. None without a budget."""
        return None if self.budget is None else max(self.budget - self.calls, 0)

    def with_budget(self, texts: int | None) -> "FunctionModel":
        """Gives a copy that raises `BudgetSpent` rather than send more than so many texts.

        The copy shares the cache, whose answers are free, and its `calls` start at 0. A tighter budget stays in force.
        """
        limits = [limit for limit in (texts, self.remaining) if limit is not None]
        return dataclasses.replace(self, budget=min(limits, default=None), _sent_before=self._memory.sent)

    def words(self, text: str) -> list[str]:
        return [text[start:end] for start, end in word_spans(text)]

    def describe(self) -> dict[str, Any]:
        return {"kind": "function", "name": self.name}

    @property
    def name(self) -> str:
        if self.source is not None:
            return type(self.source).__name__
        return getattr(self.function, "__name__", type(self.function).__name__)

    def unwrap(self) -> Any:
        return self.function if self.source is None else copy.deepcopy(self.source)

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        keys = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in texts]
        with self._memory.lock:
            cache = self._memory.answers
            answers = {key: cache[key] for key in keys if key in cache}
            new = {key: text for key, text in zip(keys, texts, strict=True) if key not in answers}
            if self.remaining is not None and len(new) > self.remaining:
                raise BudgetSpent(f"The budget of {self.budget:,} texts for {self.name} is spent.")
            for key in answers:
                cache.move_to_end(key)
            # Texts of a like length share a batch, which spares a network most of its padding.
            waiting = sorted(new, key=lambda key: len(new[key]))
            for start in range(0, len(waiting), self.batch_size):
                batch = waiting[start : start + self.batch_size]
                for key, row in zip(batch, self._ask([new[key] for key in batch]), strict=True):
                    answers[key] = cache[key] = row.copy()
                while len(cache) > min(CACHED_TEXTS, CACHED_NUMBERS // len(self.labels)):
                    cache.popitem(last=False)
        return np.array([answers[key] for key in keys])

    def _ask(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        self._memory.sent += len(texts)
        try:
            answer = self.function(list(texts))
        except UserError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise UserError(
                f"The model {self.name} raised {type(error).__name__}: {brief(error)}. It was given a list of "
                f"{len(texts)} texts, the first being {texts[0][:60]!r}. It must take any text, even an empty one."
            ) from error
        return as_probabilities(answer, texts, self.labels, bool(self.thresholds), self.name)
