"""The interface of a task, and the registry of all tasks.

A task supplies labels, a loss, a confidence and metrics. Three small objects beside it say how its rows are read
(`TaskIO`), how a model is built and trained for it (`TrainingRecipe`), and what that model is compared with
(`Baselines`). `scoring.py` turns any task's metrics into scores with intervals.

To add a task, write one module in this package, and decorate its subclass of `Task` with `@TASKS.register(name)`.
"""

import abc
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Shaped

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import SplitTables
from trader_jax.errors import UserError, quoted
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.model import Model
from trader_jax.models.networks.table import Recurrence, TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.probes.masking import ConfidenceFn
from trader_jax.registry import Registry
from trader_jax.serial import FLAT, HIDDEN
from trader_jax.training.tasks.masked import Loss, Replacement, mask_vector

DROPOUT = 0.1

# A model's output for each row, such as its probabilities or the token ids of its summary.
Answers = Shaped[np.ndarray, "rows ..."]
# What the metrics are computed from. It has one entry for each row, so that a bootstrap can resample it.
Outcomes = Shaped[np.ndarray, "rows ..."]


@dataclasses.dataclass(frozen=True)
class Scores:
    """A model's scores on some rows.

    Attributes:
        score: The task's main metric.
        low: The lower end of its 95% interval.
        high: The upper end.
        metrics: All of the task's metrics, by name.
        confusion: A classifier's counts, with a row for each true class and a column for each predicted one.
        name: What was scored, if it is a floor or a baseline.
        resampled: The main metric in each bootstrap draw. Models that are scored on the same rows share the draws.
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
    """The quantity that a sufficient input subset has to keep above a threshold.

    Attributes:
        judge: Computes each row's confidence from a batch and a mask over its tokens.
        corpus: The rows. Their labels hold what `judge` needs, such as the class that was predicted on the full text.
        threshold: The value of `judge` from which a subset is sufficient.
        meaning: Completes the sentence "Confidence is the ...", for reports.
        answers: The model's answer for each row, as text.
        unit: Converts values of `judge` for display, such as log odds to probabilities.
        recurrence: A recurrent network's step function, with which the search can reuse the states of prefixes.
    """

    judge: ConfidenceFn
    corpus: Corpus
    threshold: float
    meaning: str
    answers: Sequence[str]
    unit: Callable[[Any], Any] = lambda value: value
    recurrence: Recurrence | None = None


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The table that `predict` writes. Each column has one cell for each of `rows`."""

    rows: Dataset
    columns: Mapping[str, Sequence[str | float]]


class Task(abc.ABC):
    """One kind of problem, such as classification or regression.

    Attributes:
        metric: The key of the main metric in `metrics`.
        loss: The training loss of a batch.
        labels: The names of the model's outputs. `for_model` sets them.
        classifies_texts: Whether this is ordinary text classification, to which every command applies.
        has_class_labels: Whether a model gives a probability for each label, as in any `ClassificationTask`.
        single_label: Whether each row has exactly one class.
        ranks_rows: Whether a row's answer depends on the other rows, as in retrieval.
        fields: For each value of `--field`, the indices of the parts of a row that it masks.
        masks_whole_row: Whether all of a row is masked without `--field`. If not, the first of `fields` is.
        custom_diagnosis: Runs in place of the usual `diagnose`, with its model, data, splitter and options.
        custom_repair: Runs in place of the usual `repair`.
    """

    metric: str
    loss: Loss
    labels: tuple[str, ...] = ()
    classifies_texts = False
    has_class_labels = False
    single_label = False
    ranks_rows = False
    fields: ClassVar[Mapping[str, tuple[int, ...]]] = {"both": (0, 1), "text": (0,), "pair": (1,)}
    masks_whole_row = True
    custom_diagnosis: Callable[..., Any] | None = None
    custom_repair: Callable[..., Any] | None = None

    @property
    @abc.abstractmethod
    def io(self) -> "TaskIO": ...

    @property
    @abc.abstractmethod
    def recipe(self) -> "TrainingRecipe": ...

    @property
    @abc.abstractmethod
    def baselines(self) -> "Baselines": ...

    @property
    def default_field(self) -> str | None:
        """The field that reports name when `--field` is not given."""
        return None if self.classifies_texts else next(iter(self.fields))

    @property
    def protect_test(self) -> bool:
        """Whether the splitter keeps the test rows as given, and drops the training rows that overlap them."""
        return not self.classifies_texts

    @property
    def notes(self) -> list[str]:
        """What a reader has to know to understand the scores."""
        return []

    def for_model(self, model: Model) -> Self:
        """A copy of this task with the model's labels."""
        task = copy.copy(self)
        task.labels = model.labels
        return task

    def targets(self, model: Model, rows: Dataset) -> Shaped[np.ndarray, "rows ..."]:
        """Each row's label, in the form that the loss takes."""
        return np.zeros(len(rows), int)

    @abc.abstractmethod
    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        """The output of the ensemble of `networks`. Masked tokens of the corpus are read as `replacement`."""

    @abc.abstractmethod
    def format_answers(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        """Each row's answer as text, for reports."""

    @abc.abstractmethod
    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        """Compares each row's answer with its label."""

    @abc.abstractmethod
    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        """All metrics, by name."""

    def main_score(self, outcomes: Outcomes) -> float:
        """The main metric alone. A bootstrap calls this hundreds of times, so override it if `metrics` is slow."""
        return self.metrics(outcomes)[self.metric]

    @abc.abstractmethod
    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        """Defines when a subset of a row's words is sufficient for the model's answer."""


@dataclasses.dataclass(frozen=True)
class TaskIO(abc.ABC):
    """Reads a task's rows from the user's tables, and makes its table of predictions."""

    task: Task
    # Column names that help the readers to find a header row below a title.
    usual_columns: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def dataset(self, source: SplitTables, columns: ColumnOptions) -> Dataset:
        """The labelled rows."""

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        """The examples to train or score on, made from one split's rows. A task may pair or shuffle the rows."""
        return rows

    @abc.abstractmethod
    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        """The model's predictions for rows that need no label."""


@dataclasses.dataclass(frozen=True)
class TrainingRecipe(abc.ABC):
    """Builds a new model for a task, and holds the defaults for training it."""

    task: Task
    epochs: ClassVar[int] = 10

    @property
    def default_encoder(self) -> str | None:
        """The pre-trained model that is fine-tuned when `--model` is not given."""
        return None

    @property
    def optional_flags(self) -> tuple[str, ...]:
        """The flags that only some tasks take, such as "published", and that this one does."""
        return ()

    @abc.abstractmethod
    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        """A model that is ready to be trained on these rows."""

    def dropout(self, model: TextModel) -> float:
        return DROPOUT

    def validation_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        """The score of `network` on validation rows. Training keeps the step at which it is highest."""
        answers = self.task.answers([network], corpus, mask_vector(model), beam=1)
        return self.task.main_score(self.task.outcomes(model, rows, answers))

    def tune_thresholds(self, model: TextModel, validation: Dataset) -> TextModel:
        """The trained model with decision thresholds chosen on validation rows, if the task has any."""
        return model


@dataclasses.dataclass(frozen=True)
class Baselines(abc.ABC):
    """What a model is compared with: a floor that ignores the input, and a simple method that it should beat."""

    task: Task
    floor_name: ClassVar[str]
    baseline_name: ClassVar[str]

    @abc.abstractmethod
    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes: ...

    @abc.abstractmethod
    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes: ...


# Each task's constructor, under the name that `--system` and saved models use.
TASKS: Registry[Callable[[], Task]] = Registry(
    "trader_jax.training.tasks", "trader_jax.papers.overinterpretation.tasks"
)


class _SystemNames:
    """The values of `--system`. They are listed on demand, since that imports every task."""

    def __iter__(self) -> Iterator[str]:
        # The data decides whether a classifier is multi-label.
        return (name for name in TASKS if name != "multi_label")


SYSTEM_NAMES = _SystemNames()


def task_of(model: Model) -> Task:
    """The task that a model was built for, with the model's labels."""
    return TASKS[model.task_name]().for_model(model)


def check_optional_flag(flag: str, system: str | None) -> None:
    """Raises a `UserError` unless the task that `--system` names takes this flag."""
    systems = [name for name in TASKS if flag in TASKS[name]().recipe.optional_flags]
    if system in systems:
        return
    if len(systems) == 1:
        raise UserError(f"--{flag} is for --system={systems[0]}.")
    raise UserError(f"--{flag} is for the systems {quoted(systems)}.")


def encode_rows(task: Task, model: TextModel, rows: Dataset) -> Corpus:
    """Tokenizes the rows, and labels them with the task's targets."""
    return model.tokenizer.corpus(rows.texts).relabelled(task.targets(model, rows))


def focus_on_field(task: Task, model: TextModel, field: str | None) -> TextModel:
    """A copy of the model whose tokenizer lets only the words of `field` be masked."""
    if field and field not in task.fields:
        raise UserError(f"--field is one of {quoted(task.fields)} for this task, not {field!r}.")
    if not field and task.masks_whole_row:
        return model
    parts = task.fields[field or next(iter(task.fields))]
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, focus=parts))
