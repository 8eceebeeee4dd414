"""What a command's flags name, as objects. Each may be a file, or an object that a program passed."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, cast

from trader_jax.commands.teacher import open_encoder_beside_teacher, open_teacher
from trader_jax.config.base import Group, Settings, select
from trader_jax.config.data import ColumnOptions, ReadOptions
from trader_jax.config.repair import LINEAR_TEACHER, TeacherOptions
from trader_jax.config.training import ADVERSARIAL, ShapeOptions, SystemShapeOptions
from trader_jax.data.corrections import apply_corrections
from trader_jax.data.dataset import Dataset
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.logged_columns import with_answered_held_out, with_logged_columns
from trader_jax.data.readers.sources import read_data
from trader_jax.data.splits import Splitter
from trader_jax.data.table import SplitTables
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec
from trader_jax.models.convert.vectors import open_vectors
from trader_jax.models.logged import LoggedModel
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.scripts import script_in
from trader_jax.repairs.teachers.teaching import NO_TEACHING, Teaching
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.opening import open_model, open_pretrained
from trader_jax.training.tasks.task import TASKS, Task, task_of
from trader_jax.training.tasks.text_classification import ClassificationTask

LOG_FLAGS = ("prediction_column", "confidence_column", "other_prediction_column")


class Loaded(NamedTuple):
    """A command's task and data, with the models that `--model` and `--other_model` name."""

    task: Task
    data: Dataset
    model: Model | None
    other: Model | None


def applied_to(model: Model, source: SplitTables, data: Dataset) -> Model:
    """The model with the table's names for its classes, once its answers on these rows have been confirmed."""
    return model.for_table(data.reading.text_column, _declared_classes(source, data)).confirmed(data.texts)


def _declared_classes(source: SplitTables, data: Dataset) -> tuple[str, ...]:
    """The classes in the order of their numbers, where the label column is a `ClassLabel`."""
    tables = itertools.chain(*source.tables.values())
    return next(filter(None, (table.classes.get(data.reading.label_column) for table in tables)), ())


def logged_systems(
    data: Dataset, columns: Mapping[str, str], numbered: Sequence[str]
) -> tuple[Dataset, Model | None, Model | None]:
    """The rows that can be judged, and the first and the second system that the flags' `columns` log."""
    first = columns.get("prediction_column")
    second = columns.get("other_prediction_column")
    predictions = [column for column in (first, second) if column]
    if data.reading.label_column in predictions:
        raise UserError(f"Column {data.reading.label_column!r} cannot hold both the labels and the logged answers.")
    data = with_answered_held_out(data, predictions)

    def system(column: str | None, confidence: str | None = None) -> Model | None:
        if column is None:
            return None
        return LoggedModel.of(data, column, confidence, numbered=numbered, other_columns=predictions)

    return data, system(first, columns.get("confidence_column")), system(second)


@dataclasses.dataclass(frozen=True)
class Inputs(Generic[Settings]):
    """Opens the data, models and vectors that a command's flags name."""

    config: Settings

    def given(self, flag: str) -> Any:
        """The flag's value, and None where it was left out or the command has no such flag."""
        value = getattr(self.config, flag, None)
        return None if isinstance(value, str | tuple) and len(value) == 0 else value

    def file_names(self, *flags: str) -> list[str]:
        """What these flags name, leaving out those that were given as objects."""
        return [value for value in map(self.given, flags) if isinstance(value, str)]

    def options(self, group: type[Group]) -> Group:
        """The settings of one step."""
        return select(self.config, group)

    def model(self, flag: str = "model") -> Model:
        """The model under the user's names for its classes."""
        model = open_model(self.given(flag))
        return model.with_labels(getattr(self.config, "labels", ())) if flag == "model" else model

    def optional_model(self, flag: str = "model") -> Model | None:
        if self.given(flag) is not None:
            return self.model(flag)
        if flag == "model" and self.given("labels"):
            raise UserError("--labels renames the classes of a given --model. A new model takes those of the data.")
        return None

    def source(self, task: Task) -> SplitTables:
        columns = self.options(ColumnOptions)
        expected = [
            *filter(None, [columns.text_column, columns.pair_column, columns.label_column]),
            *task.io.usual_columns,
        ]
        data = map(self.given, ("data", "validation_data", "test_data"))
        return read_data(*data, self.options(ReadOptions), expected)  # type: ignore[call-arg]

    def dataset(self, task: Task) -> Dataset:
        return self.corrected(task.io.dataset(self.source(task), self.options(ColumnOptions)))

    def corrected(self, data: Dataset) -> Dataset:
        """The rows with any `--corrections`."""
        corrections = self.given("corrections")
        return data if corrections is None else apply_corrections(data, corrections, self.options(ColumnOptions))

    def task_and_data(self, system: str | None = None) -> tuple[Task, Dataset]:
        """For a new model: the task that `system` names. Data with lists of labels makes that multi-label."""
        task = TASKS[system or "classifier"]()
        data = self.dataset(task)
        return TASKS["multi_label"]() if data.multi_label else task, data

    def load(self, system: str | None = None) -> Loaded:
        """The data, and any given models as they apply to it."""
        logged = {flag: self.given(flag) for flag in LOG_FLAGS if self.given(flag)}
        for column, flag in (("prediction_column", "model"), ("other_prediction_column", "other_model")):
            if column in logged and self.given(flag) is not None:
                raise UserError(f"--{column} stands in place of --{flag}. Give one of the two.")
        model = None if "prediction_column" in logged else self.optional_model()
        other = self.optional_model("other_model")
        task = task_of(model) if model else TASKS[system or "classifier"]()
        source = self.source(task)
        if logged:
            source, logged = with_logged_columns(source, logged)
        data = self.corrected(task.io.dataset(source, self.options(ColumnOptions)))
        model = model and applied_to(model, source, data)
        other = other and applied_to(other, source, data)
        if logged:
            data, *logs = logged_systems(data, logged, self.given("labels") or _declared_classes(source, data))
            model = model or logs[0]
            other = other or logs[1]
        if model is None:
            return Loaded(TASKS["multi_label"]() if data.multi_label else task, data, None, other)
        return Loaded(task_of(model), data, model, other)

    def splitter(self, task: Task) -> Splitter:
        return Splitter(self.config.seed, self.config.allow_seen, task.protect_test)

    def model_spec(self) -> ModelSpec:
        """What a new model is built from, unless it goes on from a pre-trained one."""
        vectors = self.given("vectors")
        shape = self.options(ShapeOptions)
        sizes = self.options(SystemShapeOptions)
        return ModelSpec(shape, sizes, open_vectors(vectors), adversarial=vectors == ADVERSARIAL)

    def teaching(
        self, methods: Sequence[str] = ("auto",), default_encoder: str | None = None
    ) -> tuple[Teaching, list[Dataset]]:
        """The encoder, teacher and unlabelled texts, and the latter as rows on which the job's result depends."""
        options = self.options(TeacherOptions)
        if "auto" not in methods:
            has_teacher = options.teacher not in (None, "", LINEAR_TEACHER)
            if has_teacher or any(self.given(flag) is not None for flag in ("unlabelled_data", "remedies")):
                raise UserError("--teacher, --unlabelled_data and --remedies are for the method auto.")
            return NO_TEACHING, []
        rows = []
        if self.given("unlabelled_data") is not None:
            columns = self.options(ColumnOptions)
            source = read_data(self.given("unlabelled_data"), None, None, self.options(ReadOptions))
            rows = [unlabelled_dataset(source, dataclasses.replace(columns, label_column=None))]
        teacher = None
        if options.teacher not in (None, "", LINEAR_TEACHER):
            teacher = open_teacher(options.teacher, options.seed, options.teacher_epochs)
        opened = open_encoder_beside_teacher(options.encoder or (None if teacher else default_encoder), options.teacher)
        return Teaching(opened.encoder, teacher, rows[0] if rows else None, opened.notes), rows

    def names_encoder(self) -> bool:
        """Whether `model` is a Hugging Face name or folder, which gets a new head when it is trained."""
        name = self.given("model")
        return isinstance(name, str) and not (model_folder(name) or script_in(name))

    def fine_tuning(self, start: str | TextModel) -> ModelSpec:
        """The spec of a model that goes on from a model as it is, or from the encoder of this name with a new head."""
        if self.given("vectors"):
            raise UserError("--vectors is for a new model, and does not go with --model.")

        def pretrained(labels: Sequence[str], multi_label: bool = False) -> TextModel:
            return open_pretrained(start, labels, self.config.seed, multi_label) if isinstance(start, str) else start

        return dataclasses.replace(self.model_spec(), pretrained=pretrained)


def classifying(task: Task, command: str) -> ClassificationTask:
    """The task, if it is one that gives classes for texts."""
    if not task.classifies_texts:
        raise UserError(f"{command} takes a model that classifies texts. This one can predict, and be audited.")
    return cast(ClassificationTask, task)
