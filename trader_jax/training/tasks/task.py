"""What a task supplies: labels, a loss, a confidence and metrics. Nothing else knows what the task is."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Shaped

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.table import Source
from trader_jax.errors import UserError, quoted
from trader_jax.models.building import Built, ModelSpec
from trader_jax.models.model import Model
from trader_jax.models.networks.table import Recurrence, TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.probes.judging import Judge
from trader_jax.serial import FLAT, HIDDEN
from trader_jax.stats.intervals import Interval
from trader_jax.training.tasks.masked import Loss, Replacement

DROPOUT = 0.1

# What a model says for each row, such as its probabilities or the words of its summary.
Answers = Shaped[np.ndarray, "rows ..."]
# For each row, all that the metrics need to know of it, so that rows can be resampled.
Outcomes = Shaped[np.ndarray, "rows ..."]


@dataclasses.dataclass(frozen=True)
class Scores:
    """The task's main metric as `score`, with its 95% interval, and all its metrics by name.

    `resampled` holds the score under bootstrap draws that are the same for all models on the same rows.
    """

    score: float
    low: float
    high: float
    metrics: Mapping[str, float] = dataclasses.field(metadata=FLAT)
    confusion: list[list[int]] | None = None
    name: str | None = None
    resampled: Sequence[float] = dataclasses.field(default=(), metadata=HIDDEN)


@dataclasses.dataclass(frozen=True)
class Confidence:
    """What a sufficient subset has to keep.

    Attributes:
        judge: Gives a row's confidence under a mask.
        corpus: The rows, labelled with what the judge needs to know of each.
        threshold: The judge's value that suffices.
        meaning: What confidence is, to follow "Confidence is the".
        answers: The model's answer for each row, in words.
        unit: Turns the judge's values into those that are shown.
        recurrence: The same network step by step, where it can be, which makes the search faster.
    """

    judge: Judge
    corpus: Corpus
    threshold: float
    meaning: str
    answers: Sequence[str]
    unit: Callable[[Any], Any] = lambda value: value
    recurrence: Recurrence | None = None


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Columns with one cell for each of the `rows` that were asked about."""

    rows: Dataset
    columns: Mapping[str, Sequence[str | float]]


class Task(abc.ABC):
    """One kind of question that a model answers.

    Attributes:
        metric: The name of its main metric.
        floor: What scores as well as a model that has learned nothing.
        baseline: A simple method that a model should beat.
        fields: The parts of a row that can be masked, by name. The first is the default.
        usual_columns: Column names that help to find a header under a title.
        benchmark: Whether rows are split by a benchmark's rules. See `Splitter.protect_test`.
        ranks_rows: Whether a row's answer depends on the other rows.
        epochs: How long a new model is trained.
        labels: The names of the model's outputs.
    """

    metric: str
    floor: str
    baseline: str
    loss: Loss
    fields: ClassVar[Mapping[str, tuple[int, ...]]] = {"both": (0, 1), "text": (0,), "pair": (1,)}
    usual_columns: tuple[str, ...] = ()
    benchmark = False
    ranks_rows = False
    epochs = 10
    labels: tuple[str, ...] = ()

    def of(self, model: Model) -> Self:
        """The same task, for this model's labels."""
        task = copy.copy(self)
        task.labels = model.labels
        return task

    @abc.abstractmethod
    def dataset(self, source: Source, columns: ColumnOptions) -> Dataset:
        """The labelled rows in the user's tables."""

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        """What is trained and scored on, from the rows of one split."""
        return rows

    @abc.abstractmethod
    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built: ...

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        """What the loss needs to know of each row, beside its tokens."""
        return np.zeros(len(rows), int)

    def dropout(self, model: TextModel) -> float:
        return DROPOUT

    def corpus(self, model: TextModel, rows: Dataset) -> Corpus:
        return model.tokenizer.corpus(rows.texts).relabelled(self.targets(model, rows))

    @abc.abstractmethod
    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        """What the networks say together. The corpus may have masked tokens."""

    @abc.abstractmethod
    def in_words(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        """Each row's answer, for a reader."""

    @abc.abstractmethod
    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes: ...

    @abc.abstractmethod
    def metrics(self, outcomes: Outcomes) -> dict[str, float]: ...

    @abc.abstractmethod
    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes: ...

    @abc.abstractmethod
    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes: ...

    @abc.abstractmethod
    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence: ...

    @abc.abstractmethod
    def predict(self, model: Model, source: Source, columns: ColumnOptions, beam: int) -> Predictions: ...

    def remarks(self) -> list[str]:
        """What a reader has to know to understand the scores."""
        return []

    def main_score(self, outcomes: Outcomes) -> float:
        return self.metrics(outcomes)[self.metric]

    def evaluate(self, model: Any, rows: Dataset, beam: int = 1) -> Outcomes:
        """The outcomes of a model on rows that are not masked."""
        corpus = self.corpus(model, rows)
        return self.outcomes(model, rows, self.answers([model.classifier], corpus, replacement_of(model), beam))

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        """What training maximises on validation rows, to choose its best step."""
        return self.main_score(self.outcomes(model, rows, self.answers([network], corpus, replacement_of(model), 1)))

    def tuned(self, model: TextModel, validation: Dataset) -> TextModel:
        """The trained model, with whatever else is chosen on validation rows."""
        return model

    def scores(self, outcomes: Outcomes, rows: Dataset, name: str | None = None) -> Scores:
        """The metrics of these rows' outcomes, with a bootstrap interval for the main one."""
        resampler = resampler_of(rows)
        metrics = self.metrics(outcomes)
        draws = resampler.bootstrap(self.main_score, outcomes)
        interval = resampler.percentile_interval(metrics[self.metric], draws)
        return Scores(*interval, metrics, name=name, resampled=draws.tolist())

    def model_scores(self, model: Model, rows: Dataset, beam: int = 1) -> Scores:
        return self.scores(self.evaluate(model, rows, beam), rows)

    def floor_scores(self, model: Model, train: Dataset, test: Dataset) -> Scores:
        return self.scores(self.floor_outcomes(model, train, test), test, self.floor)

    def baseline_scores(self, model: TextModel, train: Dataset, test: Dataset) -> Scores:
        return self.scores(self.baseline_outcomes(model, train, test), test, self.baseline)

    def gain(self, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
        """The change in the main metric on the same rows, with a paired interval."""
        return resampler_of(rows).metric_gain(self.main_score, before, after)

    def focused(self, model: TextModel, field: str | None) -> TextModel:
        """The same model, for which only the words of `field` can be masked."""
        if field and field not in self.fields:
            raise UserError(f"--field is one of {quoted(self.fields)} for this task, not {field!r}.")
        if not field and self.fields is Task.fields:
            return model
        focus = self.fields[field or next(iter(self.fields))]
        return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, focus=focus))


def replacement_of(model: TextModel) -> Replacement:
    """What a masked token becomes in training: the mask token, or else the mean of the table as it then stands."""
    return None if model.tokenizer.mask is None else model.classifier.table[...][model.tokenizer.mask]
