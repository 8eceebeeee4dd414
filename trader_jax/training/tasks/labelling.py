"""What the tasks share whose models give a probability for each label. Only these are diagnosed and repaired."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import linked_by_sides
from trader_jax.data.labelling import labelled_dataset, unlabelled_dataset
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.building import Built, ModelSpec, cut_to, new_rnn
from trader_jax.models.model import Classified, Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.training.tasks.classification import class_loss
from trader_jax.training.tasks.links import Link
from trader_jax.training.tasks.masked import Replacement, shown_outputs
from trader_jax.training.tasks.task import Answers, Outcomes, Predictions, Task

Probabilities = Float[np.ndarray, "rows labels"]


def text_dataset(source: Source, columns: ColumnOptions, *, numbers: bool = False) -> Dataset:
    """Labelled texts or pairs. Pairs that share a text are linked, so that they stay in one split."""
    data = labelled_dataset(source, columns, numbers=numbers)
    return linked_by_sides(data) if columns.pair_column else data


def text_columns(rows: Dataset, columns: ColumnOptions) -> dict[str, Sequence[str | float]]:
    """The first columns of a table of predictions."""
    if not columns.pair_column:
        return {"text": rows.texts}
    first, _, second = zip(*(text.partition(PAIR_MARK) for text in rows.texts), strict=True)
    return {"text": first, "text_pair": second}


class Labelling(Task):
    """Its outcomes hold each row's true labels and, beside them, the labels that the model decided on."""

    link: Link
    baseline = "TF-IDF with logistic regression"
    loss = staticmethod(class_loss)

    @abc.abstractmethod
    def spell(self, model: Model, decided: np.ndarray) -> list[str]:
        """Answers or targets in words."""

    @abc.abstractmethod
    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        """The best answer for every text, given only the training rows' targets."""

    @abc.abstractmethod
    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        """The baseline's answers, when it is fitted to the whole texts of these splits."""

    def optimizing(self, goal: str) -> "Labelling":
        """The same task, with this as its main metric."""
        if goal != "accuracy":
            raise UserError("--optimize is for one class a text. With several labels, each gets its best threshold.")
        return self

    def pooled(self, model: Model, splits: Sequence[Dataset]) -> tuple[list[str], np.ndarray]:
        """The texts and targets of several splits, end to end."""
        texts = [text for rows in splits for text in rows.texts]
        return texts, np.concatenate([self.targets(model, rows) for rows in splits])

    def dataset(self, source: Source, columns: ColumnOptions) -> Dataset:
        return text_dataset(source, columns)

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built:
        if model_spec.pretrained:
            return Built(cut_to(model_spec.pretrained(train.classes, train.multi_label), model_spec.shape.max_length))
        built = new_rnn(model_spec, train.texts, train.classes)
        thresholds = (0.5,) * len(train.classes) if train.multi_label else ()
        return dataclasses.replace(built, model=dataclasses.replace(built.model, thresholds=thresholds))

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        return model.classes(rows.labels)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return np.mean([self.link.probabilities(shown_outputs(each, replacement, corpus)) for each in networks], axis=0)

    def in_words(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return self.spell(model, model.decide(answers))

    def outcomes(self, model: Model, rows: Dataset, answers: Answers | Classified) -> Outcomes:
        decisions = answers.decisions if isinstance(answers, Classified) else model.decide(answers)
        return beside(self.targets(model, rows), decisions)

    def evaluate(self, model: Model, rows: Dataset, beam: int = 1) -> Outcomes:
        return self.outcomes(model, rows, model.classify(rows.texts))

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return beside(self.targets(model, test), self.constant_answer(self.targets(model, train)))

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        return beside(self.targets(model, test), self.linear_answers(model, [train], test))

    def predict(self, model: Model, source: Source, columns: ColumnOptions, beam: int) -> Predictions:
        rows = unlabelled_dataset(source, columns)
        classified = model.classify(rows.texts)
        by_label = zip(model.labels, classified.probabilities.T.tolist(), strict=True)
        shares = {f"p_{label}": share for label, share in by_label}
        answers = {"prediction": self.spell(model, classified.decisions)}
        return Predictions(rows, {**text_columns(rows, columns), **answers, **shares})


def beside(targets: np.ndarray, decided: np.ndarray) -> Outcomes:
    """The outcomes of these answers. One answer stands for all rows."""
    return np.stack([targets, np.broadcast_to(decided, targets.shape)], axis=1)


def is_right(outcomes: Outcomes) -> np.ndarray:
    """Which rows have all their labels right."""
    return (outcomes[:, 0] == outcomes[:, 1]).reshape(len(outcomes), -1).all(axis=1)
