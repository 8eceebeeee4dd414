"""The base classes and helpers of single-label and multi-label text classification."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.labelling import text_dataset, unlabelled_dataset
from trader_jax.data.logged_columns import PREDICTION, PROBABILITY_PREFIX
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel, new_rnn, with_max_length
from trader_jax.models.model import Classified, Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.training import trainer as fitting
from trader_jax.training.tasks.losses import LinkFunction, class_loss
from trader_jax.training.tasks.masked import Replacement, masked_outputs
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.task import Answers, Baselines, Outcomes, Predictions, Task, TaskIO, TrainingRecipe


class ClassificationTask(Task):
    """A task whose models give a probability for each label.

    Its answers are those probabilities. Its outcomes hold the true labels at `[:, 0]` and the predictions at `[:, 1]`.
    """

    link: LinkFunction
    loss = staticmethod(class_loss)
    classifies_texts = True
    has_class_labels = True

    @property
    def io(self) -> TaskIO:
        return ClassificationIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return ClassifierRecipe(self)

    @property
    @abc.abstractmethod
    def baselines(self) -> "ClassifierBaselines": ...

    @abc.abstractmethod
    def label_names(self, model: Model, labels: np.ndarray) -> list[str]:
        """Each row's target or prediction as text."""

    def with_metric(self, metric: str) -> "ClassificationTask":
        """The same task, with the main metric that `--optimize` names."""
        if metric != "accuracy":
            raise UserError("--optimize is for one class a text. With several labels, each gets its best threshold.")
        return self

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        return model.classes(rows.labels)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        members = [self.link.probabilities(masked_outputs(network, replacement, corpus)) for network in networks]
        return np.mean(members, axis=0)

    def format_answers(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return self.label_names(model, model.decide(answers))

    def outcomes(self, model: Model, rows: Dataset, answers: Answers | Classified) -> Outcomes:
        predictions = answers.decisions if isinstance(answers, Classified) else model.decide(answers)
        return stack_outcomes(self.targets(model, rows), predictions)


class ClassificationIO(TaskIO):
    task: ClassificationTask

    def dataset(self, source: SplitTables, columns: ColumnOptions) -> Dataset:
        return text_dataset(source, columns)

    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        rows = unlabelled_dataset(source, columns)
        classified = model.classify(rows.texts)
        table = text_columns(rows, columns)
        names = self.task.label_names(model, classified.decisions)
        if classified.replies is not None:
            # An empty cell keeps a reply that is no label from becoming a class, if these answers serve as labels.
            is_answer = classified.probabilities.sum(axis=1) > 0
            table[PREDICTION] = [name if kept else "" for name, kept in zip(names, is_answer, strict=True)]
            table["invalid_reply"] = [reply or "" for reply in classified.replies]
            return Predictions(rows, table)
        table[PREDICTION] = names
        for label, probabilities in zip(model.labels, classified.probabilities.T.tolist(), strict=True):
            table[PROBABILITY_PREFIX + label] = probabilities
        return Predictions(rows, table)


class ClassifierRecipe(TrainingRecipe):
    """A pre-trained transformer with a new head, or else a new RNN."""

    task: ClassificationTask

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        if model_spec.pretrained:
            model = model_spec.pretrained(train.classes, train.multi_label)
            return NewModel(with_max_length(model, model_spec.shape.max_length))
        new = new_rnn(model_spec, train.texts, train.classes)
        thresholds = (0.5,) * len(train.classes) if train.multi_label else ()
        return dataclasses.replace(new, model=dataclasses.replace(new.model, thresholds=thresholds))

    def validation_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return fitting.validation_score(network, corpus, link=self.task.link)


class ClassifierBaselines(Baselines):
    """A constant prediction, and a linear model on word and character n-grams."""

    baseline_name = "TF-IDF with logistic regression"

    @abc.abstractmethod
    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        """The best single prediction for all rows with these training targets."""

    @abc.abstractmethod
    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        """The test predictions of the linear model, fitted to the whole texts of the splits in `train`."""

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        constant = self.constant_answer(self.task.targets(model, train))
        return stack_outcomes(self.task.targets(model, test), constant)

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return stack_outcomes(self.task.targets(model, test), self.linear_answers(model, [train], test))


def texts_and_targets(task: Task, model: Model, splits: Sequence[Dataset]) -> tuple[list[str], np.ndarray]:
    """The texts and the targets of several splits, concatenated."""
    texts = [text for rows in splits for text in rows.texts]
    return texts, np.concatenate([task.targets(model, rows) for rows in splits])


def text_columns(rows: Dataset, columns: ColumnOptions) -> dict[str, Sequence[str | float]]:
    """The input columns of a table of predictions: `text`, and `text_pair` for pairs."""
    if not columns.pair_column:
        return {"text": rows.texts}
    first, _, second = zip(*(text.partition(PAIR_MARK) for text in rows.texts), strict=True)
    return {"text": first, "text_pair": second}
