"""Labelled rows together with a model's predictions, as the checks read them."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, stratified_rank_test
from trader_jax.checks.word_index import WordIndex
from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.groups import resampler_of
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import NO_LABEL, Ability, Classified, Model
from trader_jax.serial import FLAT
from trader_jax.stats.resampling import Resampler

MAX_EXAMPLES = 5
# A reply that is no label is shown up to this length.
MAX_REPLY_LENGTH = 200


@dataclasses.dataclass(frozen=True)
class ExampleRow:
    """A row that is shown to the user as an example of a cause.

    Attributes:
        text: The row's text.
        label: Its label.
        prediction: The model's answer.
        split: `train`, or `validation` for a row that the model was not trained on.
        location: Where the user finds it.
        note: What to notice, such as "Without 'garden': negative".
    """

    text: str
    label: str
    prediction: str
    split: str
    location: RowLocation = dataclasses.field(metadata=FLAT)
    note: str = ""

    @property
    def row(self) -> int:
        return self.location.row


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows whose labels are numbered as a model numbers them. Making these costs no call of the model.

    Attributes:
        model: The model whose `labels` give the numbers.
        data: The rows.
        split: `train` or `validation`.
        classes: Each row's class number. For a multi-label model, a row of zeros and ones.
        copied: Which rows are copies or near copies of training rows, where that is known.
    """

    model: Model
    data: Dataset
    split: str
    classes: Int[np.ndarray, "rows *labels"]
    copied: Bool[np.ndarray, " rows"] | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def resampler(self) -> Resampler:
        return resampler_of(self.data)

    @functools.cached_property
    def has_label(self) -> Bool[np.ndarray, "rows labels"]:
        return one_hot(self.model, self.classes)

    @functools.cached_property
    def strata(self) -> Int[np.ndarray, " rows"]:
        """A number for each row, which is shared by the rows that it can fairly be compared with.

        These have the same class (or, if multi-label, as many labels), and are all copies or all not.
        """
        classes = self.classes.sum(axis=1) if self.model.multi_label else self.classes
        return 2 * classes + (0 if self.copied is None else self.copied)

    @functools.cached_property
    def word_index(self) -> WordIndex:
        return WordIndex(self.data.texts)


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredRows(LabelledRows):
    """Labelled rows with the model's predictions.

    Attributes:
        probabilities: The model's probabilities.
        predicted: The model's answers, in the form of `classes`. A reply that names no class is `NO_LABEL`.
        replies: As in `Classified`.
        unasked: The training rows that have no answer: they were not logged, or not sent to a function to save calls.
    """

    probabilities: Float[np.ndarray, "rows labels"]
    predicted: Int[np.ndarray, "rows *labels"]
    replies: Shaped[np.ndarray, " rows"] | None = dataclasses.field(default=None, kw_only=True)
    unasked: Bool[np.ndarray, " rows"] | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    def of(
        cls, model: Model, data: Dataset, split: str, asked: Bool[np.ndarray, " rows"] | None = None
    ) -> "ScoredRows":
        """Runs the model on the rows, or only on the `asked` ones."""
        classes = model.classes(data.labels)
        if asked is None or asked.all():
            answers = model.classify_rows(data)
            return cls(model, data, split, classes, answers.probabilities, answers.decisions, replies=answers.replies)
        probabilities = np.zeros((len(data), len(model.labels)))
        predicted = np.full_like(classes, 0 if model.multi_label else NO_LABEL)
        answers = model.classify_rows(data.take(asked))
        probabilities[asked] = answers.probabilities
        predicted[asked] = answers.decisions
        return cls(model, data, split, classes, probabilities, predicted, unasked=~asked)

    @property
    def has_answer(self) -> Bool[np.ndarray, " rows"]:
        return np.ones(len(self), bool) if self.unasked is None else ~self.unasked

    @property
    def answered(self) -> bool:
        """Whether every row has an answer. If not, read `probabilities` and `predicted` only where `has_answer`."""
        return bool(self.has_answer.all())

    @functools.cached_property
    def wrong(self) -> Bool[np.ndarray, " rows"]:
        """A multi-label row is wrong if any of its labels is."""
        return answers_differ(self.predicted, self.classes)

    @functools.cached_property
    def predicts_label(self) -> Bool[np.ndarray, "rows labels"]:
        return one_hot(self.model, self.predicted)

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, " rows"]:
        """The probability of the answer. For a multi-label model, that of its least certain decision."""
        if self.model.multi_label:
            return np.where(self.predicted, self.probabilities, 1 - self.probabilities).min(axis=1)
        return self.probabilities[np.arange(len(self)), self.predicted]

    def has_more_errors(self, group: Bool[np.ndarray, " rows"], level: float) -> bool:
        """Whether a group does worse than the other rows of its classes, at this level of significance.

        If Fisher's test of the errors is borderline, the probabilities are rank-tested, which needs fewer rows.
        """
        effect = self.design_effect(group)
        p = compare_rates(self.wrong, group, self.strata, effect).p
        if not level < p <= FALSE_ALARM_RATE or self.model.lacks(Ability.CONFIDENCE):
            return p <= level
        return stratified_rank_test(-self._distance_from_label, group, self.strata, effect) <= level / 2

    def design_effect(self, group: Bool[np.ndarray, " rows"]) -> float:
        """How many rows are worth one independent row, when the errors in a group are compared with the others."""
        if self.resampler.is_independent or group.all() or not group.any():
            return 1.0
        weights = np.where(group, 1 / group.sum(), -1 / (~group).sum())
        return self.resampler.design_effect(weights * (self.wrong - self.wrong.mean()))

    @functools.cached_property
    def _distance_from_label(self) -> Float[np.ndarray, " rows"]:
        return np.abs(self.has_label - self.probabilities).sum(axis=1)

    def take(self, rows: Int[np.ndarray, " some"]) -> "ScoredRows":
        return ScoredRows(
            self.model,
            self.data.take(rows),
            self.split,
            self.classes[rows],
            self.probabilities[rows],
            self.predicted[rows],
            replies=None if self.replies is None else self.replies[rows],
            unasked=None if self.unasked is None else self.unasked[rows],
        )

    def rescored(self, rows: Int[np.ndarray, " some"], texts: Sequence[str]) -> "ScoredRows":
        """These rows, with the model's predictions for edited versions of their texts."""
        return self.take(rows).with_answers(self.model.classify(texts))

    def with_answers(self, answers: Classified) -> "ScoredRows":
        return dataclasses.replace(
            self, probabilities=answers.probabilities, predicted=answers.decisions, replies=answers.replies
        )

    def answer(self, row: int) -> str:
        """The name of the predicted class, or a reply that is none. It is empty for a row that was not asked."""
        if self.unasked is not None and self.unasked[row]:
            return ""
        return _answer_or_reply(self, row)

    def example(self, row: int, note: str = "") -> ExampleRow:
        text = self.data.texts[row].replace(PAIR_MARK, "\n")
        label = answer_name(self.model, self.classes[row])
        return ExampleRow(text, label, self.answer(row), self.split, self.data.location(row), note)

    def examples(self, rows: Int[np.ndarray, " some"]) -> tuple[ExampleRow, ...]:
        """The few of these rows on which the model is most confident."""
        by_confidence = rows[np.argsort(-self.confidence[rows], kind="stable")]
        return tuple(self.example(row) for row in by_confidence[:MAX_EXAMPLES].tolist())


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredOutOfScope:
    """Held-out rows whose label the model lacks. Whatever it answers for them is wrong.

    Attributes:
        model: The model.
        data: The rows.
        probabilities: Its probabilities.
        predicted: Its answers.
        replies: As in `Classified`.
    """

    model: Model
    data: Dataset
    probabilities: Float[np.ndarray, "rows labels"]
    predicted: Int[np.ndarray, "rows *labels"]
    replies: Shaped[np.ndarray, " rows"] | None = None

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "ScoredOutOfScope":
        """Runs the model on the rows."""
        classified = model.classify_rows(data)
        return cls(model, data, classified.probabilities, classified.decisions, classified.replies)

    def __len__(self) -> int:
        return len(self.data)

    def answer(self, row: int) -> str:
        return _answer_or_reply(self, row)

    def example(self, row: int, note: str = "") -> ExampleRow:
        text = self.data.texts[row].replace(PAIR_MARK, "\n")
        label = "|".join(names_in(self.data.labels[row]))
        return ExampleRow(text, label, self.answer(row), "validation", self.data.location(row), note)


def answers_differ(
    first: Int[np.ndarray, "rows *labels"], second: Int[np.ndarray, "rows *labels"]
) -> Bool[np.ndarray, " rows"]:
    unequal = first != second
    return unequal.any(axis=1) if unequal.ndim > 1 else unequal


def one_hot(model: Model, answers: Int[np.ndarray, "rows *labels"]) -> Bool[np.ndarray, "rows labels"]:
    """Class numbers as a column for each label. Multi-label answers have that form already."""
    return answers.astype(bool) if model.multi_label else answers[:, None] == np.arange(len(model.labels))


def answer_name(model: Model, answer: Int[np.ndarray, "*labels"]) -> str:
    """A class's name, or the names of several labels with | between them."""
    if model.multi_label:
        return "|".join(model.labels[label] for label in np.flatnonzero(answer))
    return model.name_of(int(answer))


def _answer_or_reply(rows: ScoredRows | ScoredOutOfScope, row: int) -> str:
    if rows.replies is not None and rows.replies[row]:
        return rows.replies[row][:MAX_REPLY_LENGTH]
    return answer_name(rows.model, rows.predicted[row])
