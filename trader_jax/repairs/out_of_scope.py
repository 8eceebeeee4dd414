"""For `out_of_scope`: the best model declines the texts that it is unsure of.

The repair itself runs on the rows that have a class. The others only set the threshold, and judge the result.
"""

import dataclasses

import numpy as np

from trader_jax.checks.causes.out_of_scope import best_threshold
from trader_jax.checks.missing_labels import has_any_label, with_missing_labels
from trader_jax.data.dataset import Dataset, concatenate
from trader_jax.data.splits import Splits
from trader_jax.errors import UserError
from trader_jax.models.declining import DecliningModel
from trader_jax.models.model import Model
from trader_jax.repairs.best import Contender, best_of
from trader_jax.repairs.subject import Subject
from trader_jax.training.results import Gain, gain_between
from trader_jax.training.tasks.scoring import evaluate_model, is_correct, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Scores
from trader_jax.training.tasks.text_classification import ClassificationTask


@dataclasses.dataclass(frozen=True, eq=False)
class OutOfScopeRows:
    """The held-out rows with the `label` of texts that belong to no class."""

    label: str
    validation: Dataset
    test: Dataset


@dataclasses.dataclass(frozen=True)
class Declined:
    """How the best model does on all test rows, those that are out of scope included.

    Attributes:
        label: What it answers when it declines.
        threshold: It declines where no class has this probability.
        texts: How many test rows there are in all.
        out_of_scope: How many of them belong to no class.
        caught: How many of those it declines.
        lost: How many of the others it declines.
        before: The scores of the original, which gets every text wrong that is out of scope.
        after: Its own.
        gain: The difference.
    """

    label: str
    threshold: float
    texts: int
    out_of_scope: int
    caught: int
    lost: int
    before: Scores
    after: Scores
    gain: Gain


def without_class(data: Dataset, label: str | None) -> Dataset:
    """The same rows, among which this label is no class that a model would have to learn."""
    if label is None:
        return data
    return dataclasses.replace(data, classes=tuple(name for name in data.classes if name != label))


def set_aside(splits: Splits, label: str) -> tuple[Splits, OutOfScopeRows]:
    """The splits without the rows of this label, and those rows."""
    parts = {name: getattr(splits, name) for name in ("train", "validation", "test")}
    is_outside = {name: has_any_label(rows, [label]) for name, rows in parts.items()}
    for name in ("validation", "test"):
        if is_outside[name].all():
            raise UserError(f"Every {name} row has the label --out_of_scope={label}. Add some that have a class.")
    if not is_outside["validation"].any():
        raise UserError(f"No validation row has the label --out_of_scope={label}, so no threshold can be chosen.")
    inside = {name: rows.take(~is_outside[name]) for name, rows in parts.items()}
    outside = [parts[name].take(is_outside[name]) for name in ("validation", "test")]
    return dataclasses.replace(splits, **inside), OutOfScopeRows(label, *outside)  # type: ignore[arg-type]


def best_at_declining(subject: Subject, contenders: list[Contender], outside: Dataset) -> tuple[Contender, float]:
    """The contender that is right most often on all validation rows once it declines, and its threshold."""
    texts = [*subject.validation.texts, *outside.texts]
    declined = len(subject.model.labels)
    labels = np.concatenate([subject.task.targets(subject.model, subject.validation), np.full(len(outside), declined)])
    thresholds = {}
    rescored = []
    for contender in contenders:
        classified = contender.model.classify(texts)
        confidence = classified.probabilities.max(axis=1).astype(float)
        threshold = best_threshold(confidence, (labels == declined).astype(int) - (classified.decisions == labels))
        decisions = np.where(confidence < threshold, declined, classified.decisions)
        thresholds[contender.name] = threshold
        rescored.append(dataclasses.replace(contender, metrics=subject.task.metrics(stack_outcomes(labels, decisions))))
    best = best_of(rescored, subject.goal, len(texts))
    return best, thresholds[best.name]


def judge_declining(
    task: ClassificationTask, original: Model, best: DecliningModel, test: Dataset, outside: OutOfScopeRows
) -> Declined:
    rows = concatenate([test, outside.test])
    task = task.for_model(best)
    before = evaluate_model(task, with_missing_labels(original, rows), rows)
    after = evaluate_model(task, best, rows)
    return Declined(
        label=outside.label,
        threshold=best.function.threshold,
        texts=len(rows),
        out_of_scope=len(outside.test),
        caught=int(is_correct(after)[len(test) :].sum()),
        lost=int((after[: len(test), 1] == len(original.labels)).sum()),
        before=dataclasses.replace(score_outcomes(task, before, rows), confusion=None),
        after=dataclasses.replace(score_outcomes(task, after, rows), confusion=None),
        gain=gain_between(task, before, after, rows),
    )
