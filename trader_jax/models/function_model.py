"""A black-box model: any Python function from texts to probabilities or label names. Its outputs are "answers"."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.record import SplitRecord
from trader_jax.data.spans import word_spans
from trader_jax.errors import UserError, brief, counted
from trader_jax.models.answer_cache import AnswerCache, answer_key
from trader_jax.models.answers import as_probabilities
from trader_jax.models.model import NO_LABEL, Ability, Classified, Model, Retrain, UserObject
from trader_jax.models.replies import as_replies, read_replies

# The `kind` of a scikit-learn model.
ESTIMATOR = "estimator"


class BudgetSpent(UserError):
    """A model was asked about more texts than its budget allows. None of them was sent."""


class FunctionFailed(UserError):
    """The user's function raised an exception."""


class RefitFailed(UserError):
    """A clone of the user's estimator could not be fitted."""


@dataclasses.dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """Calls a function in batches, validates what it returns, and caches its answers.

    Attributes:
        function: From a list of texts to a row of probabilities or a label's name for each, or to a `Classified` with
            logits.
        batch_size: The most texts in one call of `function`.
        source: The object that `function` stands for, such as a scikit-learn pipeline.
        budget: The most texts that may be sent, if there is a limit.
        output_names: The labels that `function` knows its outputs by. They stay when the model's classes are renamed.
        cache: The answers so far, which copies of the model share.

    Example:
        >>> model = FunctionModel(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ("neg", "pos"))
        >>> model.probabilities(["good", "bad", "good"]).argmax(axis=1).tolist(), model.calls
        ([1, 0, 1], 2)
    """

    function: Callable[[list[str]], Any]
    labels: tuple[str, ...]
    record: SplitRecord = dataclasses.field(default_factory=SplitRecord)
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    batch_size: int = 256
    source: UserObject = None
    budget: int | None = None
    output_names: tuple[str, ...] = ()
    cache: AnswerCache = dataclasses.field(default_factory=AnswerCache, repr=False)
    retrain: Retrain | None = None
    _sent_before: int = dataclasses.field(default=0, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(map(str, self.labels)))
        object.__setattr__(self, "output_names", self.output_names or self.labels)

    @property
    def black_box(self) -> "FunctionModel":
        return self

    @property
    def abilities(self) -> frozenset[Ability]:
        """Only its first answer shows whether a function gives probabilities."""
        if self.cache.gives_names:
            return super().abilities - {Ability.CONFIDENCE, Ability.PROBABILITIES}
        return super().abilities

    @property
    def calls(self) -> int:
        """How many texts were really sent to the function since this model, or this budget, was made."""
        return self.cache.sent - self._sent_before

    @property
    def remaining(self) -> int | None:
        """How many more texts may be sent. None without a budget."""
        return None if self.budget is None else max(self.budget - self.calls, 0)

    def budget_spent(self) -> BudgetSpent:
        """The error for a call that the budget does not allow."""
        return BudgetSpent(f"The budget of {counted(self.budget or 0, 'text')} for {self.name} is spent.")

    def with_budget(self, texts: int | None) -> "FunctionModel":
        """Gives a copy that raises `BudgetSpent` rather than send more than so many texts.

        The copy shares the cache, whose hits cost no budget, and its `calls` start at 0. A tighter budget still holds.
        """
        limits = [limit for limit in (texts, self.remaining) if limit is not None]
        return dataclasses.replace(self, budget=min(limits, default=None), _sent_before=self.cache.sent)

    def words(self, text: str) -> list[str]:
        return [text[start:end] for start, end in word_spans(text)]

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = {"kind": "function", "name": self.name}
        if self.retrain:
            description["can_be_retrained"] = True
        if self.cache.gives_names:
            description["gives_names"] = True
        return description

    @property
    def name(self) -> str:
        if self.source is not None:
            return type(self.source).__name__
        return getattr(self.function, "__name__", type(self.function).__name__)

    def unwrap(self) -> UserObject:
        return self.function if self.source is None else copy.deepcopy(self.source)

    def resample(self, texts: Sequence[str]) -> Classified:
        draws = collections.Counter[str]()
        keys = []
        for text in texts:
            draws[text] += 1
            keys.append(answer_key(text, draws[text]))
        return self._answers(texts, keys) if keys else self.classify([])

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return self._classify(texts).probabilities

    def _classify(self, texts: list[str]) -> Classified:
        return self._answers(texts, list(map(answer_key, texts)))

    def _answers(self, texts: Sequence[str], keys: list[bytes]) -> Classified:
        with self.cache.lock:
            text_by_key = dict(zip(keys, texts, strict=True))
            rows = self.cache.find(text_by_key)
            # Sorting by length keeps the padding in a batch small.
            uncached = sorted((key for key in text_by_key if key not in rows), key=lambda key: len(text_by_key[key]))
            if self.remaining is not None and len(uncached) > self.remaining:
                raise self.budget_spent()
            for start in range(0, len(uncached), self.batch_size):
                batch = {key: text_by_key[key] for key in uncached[start : start + self.batch_size]}
                answered, replies = self.ask(list(batch.values()))
                self._note_kind(answered.shape[1])
                self.cache.add(batch, answered, replies)
                rows.update(zip(batch, answered, strict=True))
            for width in set(map(len, rows.values())):
                self._note_kind(width)
        classified = self.unpack(np.array([rows[key] for key in keys]))
        if not self.cache.gives_names:
            return classified
        return dataclasses.replace(classified, replies=np.array(list(map(self.cache.replies.get, keys)), object))

    def _note_kind(self, width: int) -> None:
        gives_names = width == len(self.labels) + 1
        if self.cache.gives_names not in (None, gives_names):
            raise UserError(f"The model {self.name} returned names for some texts and numbers for others.")
        self.cache.gives_names = gives_names

    def ask(self, texts: list[str]) -> tuple[Float[np.ndarray, "texts numbers"], dict[int, str]]:
        """Calls the function once, bypassing the cache.

        Returns:
            A row for each text, and the replies that are no label by their place. A row has the probabilities, and then
            any logits and decisions. For a reply in words it has zeros and ones, and then 1 if it is no label.
        """
        self.cache.sent += len(texts)
        try:
            answer = self.function(list(texts))
        except UserError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise FunctionFailed(self._failure(error, texts)) from error
        if (replies := as_replies(answer, len(texts), self.output_names, self.multi_label, self.name)) is not None:
            named, others = read_replies(replies, self.output_names, self.multi_label)
            return np.column_stack([named, np.isin(np.arange(len(texts)), list(others))]).astype(float), others
        given = answer.probabilities if isinstance(answer, Classified) else answer
        probabilities = as_probabilities(given, texts, self.output_names, self.multi_label, self.name)
        if not isinstance(answer, Classified):
            return probabilities, {}
        assert answer.logits is not None
        return np.column_stack([probabilities, answer.logits, answer.decisions]), {}

    def unpack(self, rows: Float[np.ndarray, "texts numbers"]) -> Classified:
        """Splits rows that `ask` returned into probabilities, decisions and logits."""
        count = len(self.labels)
        if rows.shape[1] == count:
            return Classified(rows, self.decide(rows))
        if rows.shape[1] == count + 1:
            named = rows[:, :count]
            decisions = self.decide(named)
            return Classified(named, decisions if self.multi_label else np.where(rows[:, count], NO_LABEL, decisions))
        probabilities, logits, decisions = np.split(rows, [count, 2 * count], axis=1)
        if not self.multi_label:
            decisions = decisions[:, 0]
        return Classified(probabilities, decisions.astype(np.int32), logits)

    def _failure(self, error: Exception, texts: list[str]) -> str:
        message = f"The model {self.name} raised {type(error).__name__}: {brief(error)}."
        # Show the texts only for errors that a text can cause, and not for a lost connection.
        if not isinstance(error, LookupError | ArithmeticError | ValueError | TypeError | AttributeError):
            return message
        message += f" It was given a list of {counted(len(texts), 'text')}, the first being {texts[0][:60]!r}."
        if not all(text.strip() for text in texts):
            message += " It must take any text, even an empty one."
        return message
