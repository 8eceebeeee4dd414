"""A system that is known only by its logged answers, which stand in columns of the user's data."""

import collections
import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.cells import cell_value
from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.labels import label_key
from trader_jax.data.logged_columns import PREDICTION, PROBABILITY_PREFIX, has_answer, output_columns
from trader_jax.data.record import SplitRecord
from trader_jax.data.spans import word_spans
from trader_jax.data.splits import HELD_OUT
from trader_jax.errors import UserError, quoted
from trader_jax.models.answers import TOLERANCE
from trader_jax.models.model import NO_LABEL, UNNAMED, Ability, Classified, Model, Retrain, UserObject
from trader_jax.models.replies import LabelMatcher, Reply, read_replies

LOGGED = "logged"


@dataclasses.dataclass(frozen=True, eq=False)
class LoggedModel(Model):
    """Reads each row's answer from its columns. It cannot answer a text that is no row.

    Attributes:
        column: The column of answers.
        logged_names: Each class as the log calls it. They stay when the classes are renamed.
        confidence_column: The column of each answer's confidence, if there is one.
        confidence_scale: 100 if that holds percentages, and else 1.
        probability_columns: For each class, the column of its probability. Empty if there are none.
        outputs: All columns that hold answers or confidences, of this system or another.
    """

    labels: tuple[str, ...]
    column: str
    logged_names: tuple[str, ...]
    confidence_column: str | None = None
    confidence_scale: float = 1.0
    probability_columns: tuple[str, ...] = ()
    outputs: frozenset[str] = frozenset()
    record: SplitRecord = dataclasses.field(default_factory=SplitRecord)
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    retrain: Retrain | None = None

    @classmethod
    def of(
        cls,
        data: Dataset,
        column: str,
        confidence_column: str | None = None,
        *,
        numbered: Sequence[str] = (),
        other_columns: Collection[str] = (),
    ) -> Self:
        """Works out the system's classes, and checks its confidences.

        Args:
            data: Labelled rows, of which at least the held-out ones have an answer.
            column: The column of answers.
            confidence_column: That of their confidence. Without it, any columns `p_<label>` are read.
            numbered: The classes by number, for a log that has numbers where the data has names.
            other_columns: The answers of a second system.
        """
        answered = data.take(has_answer(data, column))
        replies = collections.Counter(answered.columns[column])
        logged_as = _logged_names(data, replies, numbered)
        # Beside the column that `predict` wrote, the probabilities are that column's.
        owns_probabilities = not confidence_column and (column == PREDICTION or PREDICTION not in data.columns)
        by_class = _probability_columns(data, logged_as) if owns_probabilities else {}
        labels = tuple(by_class) or _known_classes(data, _answered_classes(data, replies, logged_as))
        model = cls(
            labels,
            column,
            tuple(logged_as.get(label, label) for label in labels),
            probability_columns=tuple(by_class.values()),
            outputs=frozenset(
                {column, *filter(None, [confidence_column]), *other_columns, *output_columns(data.columns)}
            ),
            origin={"framework": LOGGED},
            thresholds=(0.5,) * len(labels) if data.multi_label else (),
        )
        if not model._classify_cells(list(replies)).probabilities.any():
            raise UserError(
                f"No answer in column {column!r} is a label. It has {quoted(replies, 5)}, and the labels are "
                f"{quoted(data.classes)}. If the answers are class numbers, name the classes in order with --labels."
            )
        return model._with_confidence(answered, confidence_column)

    def _with_confidence(self, answered: Dataset, column: str | None) -> Self:
        """Values that are all 0 or 1 repeat the answer, and so are no confidence."""
        if self.probability_columns:
            is_hard = np.isin(self._class_probabilities(answered), (0, 1)).all()
            return dataclasses.replace(self, probability_columns=()) if is_hard else self
        if not column:
            return self
        if self.multi_label:
            raise UserError("With several labels a text, give a column p_LABEL for each, and no --confidence_column.")
        values = _numbers(answered, column, at_most=100)
        # A few values just above 1 are rounding, and no percentages.
        scale = 100.0 if values.max() > 1 + TOLERANCE else 1.0
        if scale > 1 and np.median(values) <= 1:
            _numbers(answered, column, at_most=1)
        return dataclasses.replace(self, confidence_column=column, confidence_scale=scale)

    @property
    def abilities(self) -> frozenset[Ability]:
        if self.probability_columns or (self.confidence_column and len(self.labels) == 2):
            return frozenset({Ability.CONFIDENCE, Ability.PROBABILITIES})
        return frozenset({Ability.CONFIDENCE} if self.confidence_column else ())

    @property
    def answer_columns(self) -> frozenset[str]:
        return self.outputs

    def lacks(self, ability: Ability) -> str | None:
        if self.can(ability):
            return None
        if ability is Ability.CONFIDENCE:
            return "The log has no confidence. Name its column with --confidence_column."
        if ability is Ability.PROBABILITIES:
            return "The log has no column p_LABEL for each class."
        return "This needs the model itself, and not only its logged answers."

    def words(self, text: str) -> list[str]:
        return [text[start:end] for start, end in word_spans(text)]

    def describe(self) -> dict[str, Any]:
        return {"kind": LOGGED, "name": self.column}

    def unwrap(self) -> UserObject:
        raise UserError("Logged answers are no model. The best model of a repair is result.best.")

    def has_answers(self, rows: Dataset) -> Bool[np.ndarray, " rows"]:
        if self.multi_label and np.isin(rows.splits, HELD_OUT).all():
            return np.ones(len(rows), bool)
        return has_answer(rows, self.column)

    def classify_rows(self, rows: Dataset) -> Classified:
        answers = self._classify_cells(rows.columns[self.column])
        if self.probability_columns:
            return dataclasses.replace(answers, probabilities=self._class_probabilities(rows))
        if not self.confidence_column:
            return answers
        confidence = (_numbers(rows, self.confidence_column, at_most=100) / self.confidence_scale).clip(max=1)[:, None]
        # The other classes share what is left. Only with two classes is that their real probability.
        others = (1 - confidence) / max(len(self.labels) - 1, 1)
        if len(self.labels) > 2:
            others = np.minimum(others, confidence)
        probabilities = np.where(answers.probabilities > 0, confidence, others)
        probabilities[answers.decisions == NO_LABEL] = 0
        return dataclasses.replace(answers, probabilities=probabilities)

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        raise UserError(self.lacks(Ability.NEW_TEXTS))

    def _classify_cells(self, cells: Sequence[str]) -> Classified:
        distinct, places = np.unique(np.array(list(cells), object), return_inverse=True)
        named, others = read_replies([_reply(cell) for cell in distinct], self.logged_names, self.multi_label)
        replies = np.array([others.get(place) for place in range(len(distinct))], object)
        decisions = self.decide(named)
        if not self.multi_label:
            decisions[list(others)] = NO_LABEL
        return Classified(named.astype(float), decisions, replies=replies).take(places)

    def _class_probabilities(self, rows: Dataset) -> Float[np.ndarray, "rows labels"]:
        columns = [_numbers(rows, column, at_most=1 + TOLERANCE) for column in self.probability_columns]
        return np.column_stack(columns).clip(max=1)


def _reply(cell: str) -> Reply:
    """A cell as it is, or the names in a list."""
    value = cell_value(cell)
    return list(map(str, value)) if isinstance(value, list) else cell


def _logged_names(data: Dataset, replies: Collection[str], numbered: Sequence[str]) -> dict[str, str]:
    """What the log calls each class that has a number there, such as `1` or `LABEL_1`, and a name in the data."""
    matcher = LabelMatcher(data.classes)
    numbers = {reply: UNNAMED.fullmatch(label_key(reply).upper()) for reply in replies}
    if data.multi_label or not all(numbers.values()) or any(matcher.find(reply) is not None for reply in replies):
        return {}
    logged_as = {}
    for reply, match in numbers.items():
        assert match
        number = int(match[1])
        name = numbered[number] if number < len(numbered) else match[1]
        if (found := matcher.find(name)) is not None:
            logged_as[data.classes[found]] = reply
    return logged_as


def _answered_classes(data: Dataset, replies: Collection[str], logged_as: Collection[str]) -> set[str]:
    named, _ = read_replies(list(map(_reply, replies)), data.classes, data.multi_label)
    return {*(data.classes[number] for number in np.flatnonzero(named.any(axis=0))), *logged_as}


def _known_classes(data: Dataset, answered: set[str]) -> tuple[str, ...]:
    """The classes that the system was trained on or ever answers. The data's other labels are out of its scope.

    Without training rows, a label that it never answers counts as known unless it is a common one.
    """
    is_training = ~np.isin(data.splits, HELD_OUT)
    if is_training.any() and not is_training.all():
        trained = {name for label in set(data.take(is_training).labels) for name in names_in(label)}
    else:
        counts = data.class_counts()
        mean = sum(counts.values()) / len(counts)
        trained = {name for name, count in counts.items() if count < mean or len(answered) < 2 or data.multi_label}
    return tuple(name for name in data.classes if name in trained | answered)


def _probability_columns(data: Dataset, logged_as: dict[str, str]) -> dict[str, str]:
    """The columns `p_<label>` by class, if at least two are of classes of the data. Others add classes of their own."""
    logged_names = [logged_as.get(name, name) for name in data.classes]
    matcher = LabelMatcher(logged_names)
    columns = {}
    for column in data.columns:
        if column.startswith(PROBABILITY_PREFIX):
            name = column.removeprefix(PROBABILITY_PREFIX)
            number = matcher.find(name)
            columns[name if number is None else data.classes[number]] = column
    of_classes = {name: columns[name] for name in data.classes if name in columns}
    if len(of_classes) < min(2, len(data.classes)):
        return {}
    # An unrelated column, such as p_value, would make a row's sum exceed 1.
    first = data.take([int(has_answer(data, next(iter(of_classes.values()))).argmax())])
    total = sum(_number(first.columns[column][0]) for column in columns.values())
    return of_classes | columns if data.multi_label or total <= 1 + TOLERANCE else of_classes


def _numbers(rows: Dataset, column: str, at_most: float) -> Float[np.ndarray, " rows"]:
    values = np.fromiter(map(_number, rows.columns[column]), float, len(rows))
    is_bad = ~((values >= 0) & (values <= at_most))
    if is_bad.any():
        row = int(is_bad.argmax())
        cell = rows.columns[column][row]
        raise UserError(
            f"Column {column!r} must hold a probability from 0 to 1 for every logged answer, but {rows.location(row)} "
            f"has {repr(cell[:40]) if cell.strip() else 'none'}. Such rows: {is_bad.sum():,}."
        )
    return values


def _number(cell: str) -> float:
    """NaN for a cell that is no number. A spreadsheet may have written 0.93 as `0,93` or `93%`."""
    text = cell.strip().replace(",", ".")
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
