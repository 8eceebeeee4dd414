"""For `out_of_scope`: the best model declines the texts that it is unsure of.

If the model learns that label as a class, the repair runs on all rows, and a threshold is added only where it gains.
Otherwise the repair runs on the rows that have a class. The others only set the threshold, and judge the result.
"""

import dataclasses

import numpy as np

from trader_jax.checks.declining import DEFAULT_RATE, best_threshold, threshold_for_rate
from trader_jax.checks.missing_labels import class_number, has_any_label, learnable_rows, with_missing_labels
from trader_jax.checks.significance import FALSE_ALARM_RATE, sign_test
from trader_jax.data.dataset import Dataset, concatenate
from trader_jax.data.splits import HELD_OUT, Splits
from trader_jax.errors import UserError
from trader_jax.models.declining import DeclineBelow, DecliningModel, top_probability
from trader_jax.models.model import Ability, Model
from trader_jax.repairs.best import Contender, best_of
from trader_jax.repairs.subject import Subject
from trader_jax.training.results import Gain, gain_between
from trader_jax.training.tasks.scoring import evaluate_model, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Scores
from trader_jax.training.tasks.text_classification import ClassificationTask


@dataclasses.dataclass(frozen=True, eq=False)
class DeclineTarget:
    """What a threshold is chosen from. It holds no test row.

    Attributes:
        label: The label of texts that belong to no class.
        rows: The validation rows with that label that were set aside. There may be none.
        is_learned: Whether the models learn that label as a class, so that no row was set aside.
        rate: The share of the validation rows with a class to decline. None for the most accurate threshold.
    """

    label: str
    rows: Dataset
    is_learned: bool
    rate: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class OutOfScopeRows:
    """The rows that were set aside."""

    validation: DeclineTarget
    test: Dataset

    @property
    def label(self) -> str:
        return self.validation.label

    def left_in(self, data: Dataset) -> Dataset:
        """The rows that the repair itself runs on."""
        if self.validation.is_learned:
            return data
        return without_class(data.take(~has_any_label(data, [self.label])), self.label)


@dataclasses.dataclass(frozen=True)
class Declined:
    """How the best model does on all test rows, those that are out of scope included.

    Attributes:
        label: What it answers when it declines.
        threshold: It declines where no other class has this probability.
        texts: How many test rows there are in all.
        out_of_scope: How many of them belong to no class.
        caught: How many of those it declines.
        lost: How many of the others it declines.
        before: The scores of the original.
        after: Its own.
        gain: The difference.
        is_learned: Whether the label is a class of the training rows, so that the repair's other figures count it too.
        rate: The share of the validation rows that the threshold was set to decline, unless accuracy chose it.
        repaired_threshold: The threshold for the repaired model, which does not apply it. `export` passes it on.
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
    is_learned: bool = False
    rate: float | None = None
    repaired_threshold: float | None = None


def without_class(data: Dataset, label: str | None) -> Dataset:
    """The same rows, among which this label is no class that a model would have to learn."""
    return dataclasses.replace(data, classes=tuple(name for name in data.classes if name != label))


def with_classes_to_learn(data: Dataset, label: str | None, given: Model | None) -> Dataset:
    """The same rows. The label stays a class only if training rows have it, and any `given` model has it too."""
    if label is None:
        return data
    if given is None:
        is_learned = label in learnable_rows(data, label).classes
    else:
        in_training = has_any_label(data, [label]) & ~np.isin(data.splits, HELD_OUT)
        is_learned = bool(in_training.any()) and class_number(given, label) is not None
    return data if is_learned else without_class(data, label)


def set_aside(splits: Splits, label: str, rate: float | None = None) -> tuple[Splits, OutOfScopeRows]:
    """The splits without the rows of this label, and those rows. It takes none if the label is among their classes."""
    if label in splits.train.classes:
        nothing = splits.test.take([])
        return splits, OutOfScopeRows(DeclineTarget(label, nothing, True, rate), nothing)
    parts = {name: getattr(splits, name) for name in ("train", "validation", "test")}
    is_outside = {name: has_any_label(rows, [label]) for name, rows in parts.items()}
    for name in parts:
        if is_outside[name].all():
            raise UserError(f"Every {name} row has the label --out_of_scope={label}. Add some that have a class.")
    notes = splits.notes
    if is_outside["train"].any():
        notes += (
            f"The model has no class {label!r}, so the training rows with that label were left out "
            f"({is_outside['train'].sum():,}). A new model would learn them as a class.",
        )
    if rate is None and not is_outside["validation"].any():
        rate = DEFAULT_RATE
    inside = {name: rows.take(~is_outside[name]) for name, rows in parts.items()}
    validation, test = (parts[name].take(is_outside[name]) for name in HELD_OUT)
    outside = OutOfScopeRows(DeclineTarget(label, validation, False, rate), test)
    return dataclasses.replace(splits, notes=notes, **inside), outside  # type: ignore[arg-type]


def best_at_declining(
    subject: Subject, contenders: list[Contender], target: DeclineTarget
) -> tuple[Contender, float | None]:
    """The contender that is best on all validation rows once it declines, and its threshold if it needs one."""
    has_class = class_number(subject.model, target.label) is not None
    able = [
        each
        for each in contenders
        if each.model.can(Ability.NEW_TEXTS) and (each.model.can(Ability.CONFIDENCE) or (has_class and not target.rate))
    ]
    if not able:
        raise UserError("--out_of_scope needs a model with a confidence, or enough training rows to fit one.")
    tuned = {each.name: _tuned(subject, each.model, target) for each in able}
    rescored = [dataclasses.replace(each, metrics=tuned[each.name][1]) for each in able]
    best = best_of(rescored, subject.goal, len(subject.validation) + len(target.rows))
    threshold, _ = tuned[best.name]
    return best, None if target.is_learned and not threshold else threshold


def threshold_of(subject: Subject, model: Model, target: DeclineTarget) -> float | None:
    """The threshold that a model would get as the best one. None if it can have none."""
    if model.lacks(Ability.NEW_TEXTS) or model.lacks(Ability.CONFIDENCE):
        return None
    return _tuned(subject, model, target)[0]


def _tuned(subject: Subject, model: Model, target: DeclineTarget) -> tuple[float, dict[str, float]]:
    """A model's threshold, and its metrics on all validation rows under it."""
    own_class = class_number(subject.model, target.label)
    declining_class = len(model.labels) if own_class is None else own_class
    in_scope = subject.task.targets(subject.model, subject.validation)
    labels = np.concatenate([in_scope, np.full(len(target.rows), declining_class)])
    outside = labels == declining_class
    answers = model.classify([*subject.validation.texts, *target.rows.texts])
    confidence = top_probability(answers.probabilities, own_class)
    if target.rate is not None:
        threshold = threshold_for_rate(confidence[~outside], target.rate)
    else:
        change = outside.astype(int) - (answers.decisions == labels)
        threshold = best_threshold(confidence, change)
        changed = change[confidence < threshold]
        if target.is_learned and sign_test(int((changed > 0).sum()), int((changed < 0).sum())) > FALSE_ALARM_RATE:
            threshold = 0.0
    decisions = DeclineBelow(model, threshold, own_class).applied_to(answers).decisions
    return threshold, subject.task.metrics(stack_outcomes(labels, decisions))


def declining_model(best: Model, original: Model, label: str, threshold: float) -> DecliningModel:
    """`best` with the rule. Where the original has a class for the label, that class is the answer."""
    own_class = class_number(original, label)
    return DecliningModel.of(best, label if own_class is None else best.labels[own_class], threshold)


def judge_declining(
    task: ClassificationTask,
    original: Model,
    best: DecliningModel,
    test: Dataset,
    outside: OutOfScopeRows,
    repaired_threshold: float | None = None,
) -> Declined:
    rows = concatenate([test, outside.test])
    task = task.for_model(best)
    before = evaluate_model(task, with_missing_labels(original, rows), rows)
    labels = before[:, 0]
    decisions = best.classify(rows.texts).decisions
    after = stack_outcomes(labels, decisions)
    is_outside = labels == best.function.declining_class
    is_declined = decisions == best.function.declining_class
    return Declined(
        label=best.rule.label,
        threshold=best.rule.threshold,
        texts=len(rows),
        out_of_scope=int(is_outside.sum()),
        caught=int((is_declined & is_outside).sum()),
        lost=int((is_declined & ~is_outside).sum()),
        before=dataclasses.replace(score_outcomes(task, before, rows), confusion=None),
        after=dataclasses.replace(score_outcomes(task, after, rows), confusion=None),
        gain=gain_between(task, before, after, rows),
        is_learned=outside.validation.is_learned,
        rate=outside.validation.rate,
        repaired_threshold=repaired_threshold,
    )
