"""`Model`, the interface of all models. Callers ask a model for its abilities, and not for its class."""

import abc
import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.special import logsumexp

from trader_jax.data.dataset import Dataset, Label, names_in
from trader_jax.data.labels import is_number, label_key
from trader_jax.data.record import SplitRecord
from trader_jax.errors import UserError, quoted
from trader_jax.models.label_order import match_labels

if TYPE_CHECKING:
    from trader_jax.models.function_model import FunctionModel
    from trader_jax.models.text_model import TextModel

# Texts are tokenized in chunks of this size, to bound memory.
TEXTS_AT_ONCE = 100_000
# A default class name, such as `0` or `LABEL_0`.
UNNAMED = re.compile(r"(?:LABEL_)?([0-9]+)")
# The decision for a reply that names no class, as a prompted language model may give.
NO_LABEL = -1

# An object of the user's or of an optional framework: a module, an estimator, a pipeline, a function.
UserObject: TypeAlias = Any
# Each text's class number or, with several labels a text, its row of zeros and ones.
Targets: TypeAlias = Int[np.ndarray, "texts *labels"]
# Trains a new model of the same kind on these texts.
Retrain: TypeAlias = Callable[[Sequence[str], Targets], "Model"]


class Ability(enum.Enum):
    """What a model may offer beyond its answers for given rows. Each value ends the sentence "This model cannot"."""

    NEW_TEXTS = "answer new texts"
    CONFIDENCE = "say how sure it is"
    PROBABILITIES = "give a probability for every class"
    VECTORS = "be scored from its word vectors"
    STATES = "give its states"
    TRAINING = "be trained"
    REFITTING = "be fitted again on other rows"
    RETOKENIZING = "be given another tokenizer"
    FRAMEWORK_WEIGHTS = "save and load its weights in the format of another framework"


@dataclasses.dataclass(frozen=True, eq=False)
class Classified:
    """A model's output for some texts.

    Attributes:
        probabilities: A column for each label.
        decisions: The predicted class, or for a multi-label model a multi-hot row.
            It need not be the likeliest class: a scikit-learn model may have a threshold of its own.
            It is `NO_LABEL` for a reply that names no class, whose probabilities are all zero.
        logits: The scores before the softmax or sigmoid, where the model has them. They keep the precision that the
            probabilities of a very confident answer lose.
        replies: Where a model answers in words, each reply that is no label, and None for the other texts.
    """

    probabilities: Float[np.ndarray, "texts labels"]
    decisions: Int[np.ndarray, "texts *labels"]
    logits: Float[np.ndarray, "texts labels"] | None = None
    replies: Shaped[np.ndarray, " texts"] | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Classified"]) -> "Classified":
        """The outputs of one model for several lists of texts, end to end."""
        logits = [part.logits for part in parts if part.logits is not None]
        replies = [part.replies for part in parts if part.replies is not None]
        return cls(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.decisions for part in parts]),
            np.concatenate(logits) if logits else None,
            np.concatenate(replies) if replies else None,
        )

    def __len__(self) -> int:
        return len(self.probabilities)

    def take(self, rows: slice | Sequence[int] | np.ndarray) -> "Classified":
        """The outputs for some of the texts."""
        logits = None if self.logits is None else self.logits[rows]
        replies = None if self.replies is None else self.replies[rows]
        return Classified(self.probabilities[rows], self.decisions[rows], logits, replies)

    @property
    def multi_label(self) -> bool:
        return self.decisions.ndim > 1

    def gives(self, label: int) -> Bool[np.ndarray, " texts"]:
        """Whether the model predicted this label for each text."""
        return self.decisions[:, label] > 0 if self.multi_label else self.decisions == label

    def top_labels(self) -> Int[np.ndarray, " texts"]:
        """One label for each text. Multi-label: the likeliest that was predicted, or else the likeliest of all."""
        if self.multi_label:
            return (self.probabilities + self.decisions).argmax(axis=1)
        return self.decisions

    def log_odds(self, label: int) -> Float[np.ndarray, " texts"]:
        """The log-odds of a label. They are infinite where all that is known is a probability of exactly 0 or 1."""
        with np.errstate(divide="ignore"):
            scores = np.log(self.probabilities, dtype=float) if self.logits is None else self.logits.astype(float)
            if not self.multi_label:
                return scores[:, label] - logsumexp(np.delete(scores, label, axis=1), axis=1)
            if self.logits is None:
                return scores[:, label] - np.log1p(-self.probabilities[:, label], dtype=float)
            return scores[:, label]


class Model(abc.ABC):
    """Anything that classifies texts. Every model is a frozen dataclass with these fields.

    Attributes:
        labels: The names of its outputs, in order.
        record: The rows that it was trained, validated and tested on, where those are known.
        origin: Empty for a model that was built here. Else it names the `framework`, and holds what an export needs.
        thresholds: For a multi-label model, the probability from which each label counts. Empty for any other.
        retrain: The user's own way to train such a model, if they gave one to `wrap`.
    """

    labels: tuple[str, ...]
    record: SplitRecord
    origin: dict[str, Any]
    thresholds: tuple[float, ...]
    retrain: Retrain | None

    @abc.abstractmethod
    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]: ...

    @abc.abstractmethod
    def words(self, text: str) -> list[str]:
        """The words of a text that the model reads, in order. Word positions refer to this list."""

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """The model's `kind` and shape, as JSON."""

    @property
    def abilities(self) -> frozenset[Ability]:
        usual = frozenset({Ability.NEW_TEXTS, Ability.CONFIDENCE, Ability.PROBABILITIES})
        return usual | {Ability.REFITTING} if self.retrain else usual

    @property
    def answer_columns(self) -> frozenset[str]:
        """The columns of the data that hold logged answers. They say nothing about a text, so no slice uses them."""
        return frozenset()

    @property
    def multi_label(self) -> bool:
        """Whether a text can have any number of labels."""
        return bool(self.thresholds)

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def require_network(self, ability: Ability = Ability.TRAINING) -> "TextModel":
        """Returns this model as a `TextModel`, which has a network and a tokenizer.

        Args:
            ability: What the caller needs the network for.

        Raises:
            UserError: If the model lacks that ability.
        """
        if reason := self.lacks(ability):
            notes = " ".join(self.origin.get("notes", ()))
            raise UserError(f"{reason} It can be checked, explained and audited. {notes}".strip())
        return cast("TextModel", self)

    @property
    def black_box(self) -> "FunctionModel | None":
        """This model if it is a black box (only a function from texts to probabilities), or else None."""
        return None

    @property
    def task_name(self) -> str:
        """`classifier`, `multi_label`, `regressor`, or the name of a task that its network adds."""
        return "multi_label" if self.multi_label else "classifier"

    def probabilities(self, texts: str | Iterable[str]) -> Float[np.ndarray, "texts labels"]:
        """Gives a row for each text, and a column for each of `labels`. A regression model gives its values instead.

        Args:
            texts: Any number of texts. A lone string is one text.
        """
        texts = checked_texts(texts)
        parts = [
            self._probabilities(texts[start : start + TEXTS_AT_ONCE]) for start in range(0, len(texts), TEXTS_AT_ONCE)
        ]
        return np.concatenate(parts) if parts else np.zeros((0, len(self.labels)))

    def classify(self, texts: str | Iterable[str]) -> Classified:
        """Gives the probabilities together with the model's own decisions.

        Args:
            texts: Any number of texts. A lone string is one text.
        """
        texts = checked_texts(texts)
        if not texts:
            empty = np.zeros((0, len(self.labels)))
            return Classified(empty, self.decide(empty))
        starts = range(0, len(texts), TEXTS_AT_ONCE)
        return Classified.concatenate([self._classify(texts[start : start + TEXTS_AT_ONCE]) for start in starts])

    def classify_rows(self, rows: Dataset) -> Classified:
        """`classify` for rows of the user's data. Logged answers are read from the rows, since copies may differ."""
        return self.classify(rows.texts)

    def has_answers(self, rows: Dataset) -> Bool[np.ndarray, " rows"]:
        """Which rows `classify_rows` takes. That is all of them, unless the answers are logged."""
        return np.ones(len(rows), bool)

    def name_of(self, decision: int) -> str:
        """The name to show for a class number, which may be `NO_LABEL`."""
        return "(no label)" if decision == NO_LABEL else self.labels[decision]

    def _classify(self, texts: list[str]) -> Classified:
        probabilities = self._probabilities(texts)
        return Classified(probabilities, self.decide(probabilities))

    def resample(self, texts: Sequence[str]) -> Classified:
        """Like `classify`, but a stochastic model is called anew for each entry, repeated ones too."""
        return self.classify(texts)

    def decide(self, probabilities: Float[np.ndarray, "texts labels"]) -> Int[np.ndarray, "texts *labels"]:
        """The likeliest class, or the labels that reach their thresholds. Where there are texts, use `classify`."""
        if self.multi_label:
            return (probabilities >= np.asarray(self.thresholds)).astype(np.int32)
        return probabilities.argmax(axis=-1)

    def with_record(self, record: SplitRecord) -> Self:
        """Gives the same model with another record of the rows that it has seen."""
        return dataclasses.replace(self, record=record)  # type: ignore[type-var]

    def confirmed(self, texts: Sequence[str]) -> "Model":
        """Checks on a sample of these texts that the model agrees with its own framework, and falls back if not.

        A model that we converted or adapted may differ from the original on real data. The fallback runs the original.
        Any other model returns itself.
        """
        return self

    def with_labels(self, names: Sequence[str]) -> Self:
        """Gives the model under the user's names for its classes. Its outputs keep their order.

        Args:
            names: Its own names in any order or case, or new names in the order of its outputs. Empty changes nothing.

        Example:
            >>> import trader_jax as tj
            >>> tj.wrap(lambda texts: [0.9] * len(texts), ["neg", "pos"]).with_labels(["Pos", "Neg"]).labels
            ('Neg', 'Pos')
        """
        if not names:
            return self
        if len(set(names)) != len(self.labels):
            raise UserError(f"--labels needs {len(self.labels)} different names, for {quoted(self.labels)}.")
        names, outputs = match_labels(self.labels, names)
        labels = tuple(names[index] for index in np.argsort(outputs))
        return dataclasses.replace(self, labels=labels)  # type: ignore[type-var]

    def for_table(self, text_column: str, declared_classes: Sequence[str] = ()) -> Self:
        """Gives the model adapted to one dataset's columns and class names.

        Args:
            text_column: The name of the table's text column, or of the first column of a pair.
            declared_classes: The names in the order of their numbers, where the label column is a `ClassLabel`.
                Classes that have only numbers, such as `LABEL_0` and `LABEL_1`, take these names.

        Example:
            >>> import trader_jax as tj
            >>> model = tj.wrap(lambda texts: [0.9] * len(texts), ["LABEL_0", "LABEL_1"])
            >>> model.for_table("text", ["spam", "ham"]).labels
            ('spam', 'ham')
        """
        numbers = [int(match[1]) for match in map(UNNAMED.fullmatch, self.labels) if match]
        is_numbered = len(numbers) == len(self.labels) and sorted(numbers) == list(range(len(declared_classes)))
        if not is_numbered or set(declared_classes) == set(self.labels):
            return self
        labels = tuple(declared_classes[number] for number in numbers)
        return dataclasses.replace(self, labels=labels)  # type: ignore[type-var]

    def refitted(self, texts: Sequence[str], targets: Targets, seed: int = 0) -> "Model":
        """Gives a new model that was trained on these rows in the user's own way. Needs `Ability.REFITTING`.

        Args:
            texts: The training texts.
            targets: Their labels, numbered as this model's are.
            seed: For a scikit-learn estimator that has no `random_state` of its own.
        """
        if self.retrain is None:
            raise UserError(f"This model cannot {Ability.REFITTING.value}.")
        return dataclasses.replace(self.retrain(texts, targets), labels=self.labels)  # type: ignore[type-var]

    def size_in_bytes(self) -> int | None:
        """The memory that its weights take, if that is known."""
        return None

    def unwrap(self) -> UserObject:
        """Gives a new object of the class that was passed to `tj.wrap`, with this model's weights."""
        raise UserError("This model was not wrapped. To use it in another framework, run export.")

    def lacks(self, ability: Ability) -> str | None:
        """Why a step that needs this ability cannot run, or None if it can."""
        return None if ability in self.abilities else f"This model cannot {ability.value}."

    def classes(self, labels: Sequence[Label]) -> Int[np.ndarray, "rows *labels"]:
        """The model's class for each of the data's labels. For a multi-label model, a row of zeros and ones."""
        numbers = {name: self._class_of(name) for label in set(labels) for name in names_in(label)}
        if unknown := sorted(name for name, number in numbers.items() if number is None):
            raise UserError(
                f"The data has the label {quoted(unknown)}, but the model knows only {quoted(self.labels)}."
            )
        if self.multi_label:
            multi_hot = np.zeros((len(labels), len(self.labels)), np.int32)
            for row, label in enumerate(labels):
                multi_hot[row, np.array([numbers[name] for name in names_in(label)], int)] = 1
            return multi_hot
        if any(len(names_in(label)) != 1 for label in set(labels)):
            raise UserError("The model gives one class for a text, but some rows have several labels or none.")
        return np.array([numbers[names_in(label)[0]] for label in labels], np.int32)

    def _class_of(self, name: str) -> int | None:
        """The class number of a label. An imported model also accepts class numbers and unambiguous prefixes."""
        if name in self.labels:
            return self.labels.index(name)
        key = label_key(name)
        keys = [label_key(label) for label in self.labels]
        if key in keys:
            return keys.index(key) if keys.count(key) == 1 else None
        if (self.record.trained and not self.origin) or any(map(is_number, keys)):
            return None
        matches = []
        for number, candidate in enumerate(keys):
            is_prefix = len(key) > 2 and candidate.startswith(key)
            if is_prefix or key == str(number):
                matches.append(number)
        return matches[0] if len(matches) == 1 else None


def checked_texts(texts: str | Iterable[str]) -> list[str]:
    """The texts as a list. A missing one, as pandas gives for an empty cell, is refused with its place."""
    is_mapping = hasattr(texts, "keys") and not hasattr(texts, "index")
    if is_mapping or hasattr(texts, "columns"):
        raise UserError("Texts are a list or one column, such as frame['text'], and not a whole table.")
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise UserError(
                f"Text {index} is {str(text)[:40]} ({type(text).__name__}), not a string. If a cell was empty, drop "
                "its row or fill it, as with frame['text'].fillna('')."
            )
    return listed  # type: ignore[return-value]
