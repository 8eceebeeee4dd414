"""`check`: why a model is wrong, as causes in order of the errors that they account for."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import cast

import jax
import numpy as np
from jaxtyping import Bool

from trader_jax.checks.analysis import MAX_TRAINING_ROWS, analyze_errors
from trader_jax.checks.comparison import OtherModelComparison, compare_with_other
from trader_jax.checks.copies import TrainingCopies
from trader_jax.checks.diagnosable import cannot_diagnose
from trader_jax.checks.findings import Cause, Measurement
from trader_jax.checks.registry import SentenceEncoder
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.tables import error_rows, label_rows
from trader_jax.config.base import nearest
from trader_jax.config.check import GateOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splitter
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.diagnosis.pipeline import StateFindings, state_findings
from trader_jax.errors import UserError, quoted
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, RunInfo, describe_run, label_order_warning
from trader_jax.training.tasks.scoring import evaluate_model, score_floor, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Scores, encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask

ERRORS_FILE = "errors.csv"
LABELS_FILE = "labels.csv"
# The metric of `--fail_under` for the lowest recall of any class.
MIN_RECALL = "min_recall"
MAX_TRACED_ROWS = 2000


@dataclasses.dataclass(frozen=True)
class ClassScores:
    """One class on the examined rows. A score is None where the class is never given, or never answered."""

    label: str
    texts: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclasses.dataclass(frozen=True)
class CopyScores:
    """How many of a split's rows are copies or near copies of training texts, and the score with and without them."""

    split: str
    rows: int
    copies: int
    score: float
    score_without: float | None


@dataclasses.dataclass(frozen=True)
class Checked:
    """The findings of `check`.

    Attributes:
        metric: The name of the main metric.
        texts: How many held-out texts were examined.
        errors: How many of them the model gets wrong.
        causes: Worst first. It is empty where nothing was found.
        unexplained: The share of `errors` that no cause accounts for.
        failed_gates: A sentence for each gate that failed. The command then exits with 1.
        untested_gates: The kinds in `fail_on` whose check was skipped. These fail too, and the command exits with 2.
        held_out: The model's scores on the examined texts.
        majority: The scores of the commonest answer.
        classes: The scores of each class, the lowest F1 first.
        measurements: Figures that are of use even where they are no cause.
        copies: The splits that have copies of training texts, with their scores without them.
        other: The comparison with a second model.
        diagnosis: The state dimensions that stand out, for a model that has states.
    """

    metric: str
    texts: int
    errors: int
    causes: list[Cause]
    unexplained: float
    failed_gates: list[str]
    untested_gates: list[str]
    held_out: Scores
    majority: Scores
    classes: list[ClassScores]
    measurements: list[Measurement]
    copies: list[CopyScores]
    context: RunInfo = dataclasses.field(metadata=FLAT)
    other: OtherModelComparison | None = None
    diagnosis: StateFindings | None = None


def check(
    task: ClassificationTask,
    model: Model,
    data: Dataset,
    splitter: Splitter,
    gates: GateOptions,
    *,
    other: Model | None = None,
    teacher: SentenceEncoder | None = None,
    progress: Progress = silent,
) -> CommandOutput[Checked]:
    """Finds the causes of a model's errors in its training and validation rows.

    Args:
        task: Classification, with one label for a text or several.
        model: Any model that gives probabilities.
        data: Labelled rows. The splitter says which of them are examined.
        splitter: Gives the seed, and whether rows that the model has seen may be examined.
        gates: What makes the check fail.
        other: A second model to compare with, on rows that neither has seen.
        teacher: Gives sentence vectors, which help to find wrong labels.
        progress: Is told of each check.

    Returns:
        The findings, with the tables `errors.csv` and `labels.csv`.
    """
    task = task.for_model(model)
    seed = splitter.seed
    rows = splitter.examine(data, model.record, other.record.trained if other else frozenset())
    train = rows.train.sample(MAX_TRAINING_ROWS, seed)
    majority = score_floor(task, model, train if len(train) else rows.held_out, rows.held_out)
    # A misspelt metric is refused before the long work.
    _require_metrics(gates.floors(), known=[*majority.metrics, MIN_RECALL])

    analysis = analyze_errors(
        model,
        rows.held_out,
        train,
        encoder=teacher,
        validation_given=rows.validation_given,
        leak_splits=rows,
        seed=seed,
        progress=progress,
    )
    held_out = analysis.inputs.held_out
    scores = score_outcomes(task, stack_outcomes(held_out.classes, held_out.predicted), held_out.data)
    classes = _class_scores(held_out)

    skipped = analysis.skipped
    if reason := cannot_diagnose(model):
        skipped["diagnosis"] = reason
    untested = [kind for kind in gates.fail_on if kind in skipped]
    failed = [f"{cause.kind}: {cause.summary}" for cause in analysis.causes if cause.kind in gates.fail_on]
    failed += [f"--fail_on={kind} could not be tested. {skipped[kind]}" for kind in untested]
    failed += _scores_too_low(gates.floors(), scores, classes)

    notes = [*rows.notes, *label_order_warning(model, scores)]
    if len(train) < len(rows.train):
        notes.append(f"{len(train):,} of the {len(rows.train):,} training rows were examined, drawn at random.")
    errors = int(held_out.wrong.sum())
    explained = sum(cause.errors - cause.hidden for cause in analysis.causes)
    sizes = {"train": len(rows.train), "validation": len(held_out), "test": len(rows.test)}
    copies = analysis.inputs.copies
    result = Checked(
        metric=task.metric,
        texts=len(held_out),
        errors=errors,
        causes=analysis.causes,
        unexplained=max(1 - explained / errors, 0.0) if errors else 0.0,
        failed_gates=failed,
        untested_gates=untested,
        held_out=scores,
        majority=majority,
        classes=classes,
        measurements=analysis.measurements,
        copies=_copy_scores(task, copies, rows.test) if copies else [],
        context=describe_run(model, data, notes, splits=sizes, skipped=skipped),
        other=compare_with_other(task, held_out, other) if other else None,
        diagnosis=None if "diagnosis" in skipped else _states(task, held_out, seed),
    )
    tables = {ERRORS_FILE: error_rows(held_out, analysis.causes), LABELS_FILE: label_rows(analysis.label_doubts)}
    return CommandOutput(result, model, tables)


def _class_scores(rows: ScoredRows) -> list[ClassScores]:
    """The lowest F1 first."""
    from sklearn.metrics import precision_recall_fscore_support

    labels = rows.model.labels
    given = rows.classes
    predicted = rows.predicted
    numbers = list(range(len(labels)))
    if rows.model.multi_label and len(labels) == 1:
        # scikit-learn reads a single column as two classes.
        given = given[:, 0]
        predicted = predicted[:, 0]
        numbers = [1]
    columns = precision_recall_fscore_support(given, predicted, labels=numbers, zero_division=np.nan)
    classes = [
        ClassScores(label, int(texts), _none_if_nan(precision), _none_if_nan(recall), _none_if_nan(f1))
        for label, precision, recall, f1, texts in zip(labels, *columns, strict=True)
    ]
    return sorted(classes, key=lambda scores: (scores.f1 is None, scores.f1))


def _none_if_nan(score: float) -> float | None:
    return None if np.isnan(score) else float(score)


def _copy_scores(task: ClassificationTask, copies: TrainingCopies, test: Dataset) -> list[CopyScores]:
    """The scores of each split that has copies. They are only reported, so no test label affects a cause."""

    def split_scores(split: str, outcomes: np.ndarray, copied: Bool[np.ndarray, " rows"]) -> CopyScores:
        score_without = None if copied.all() else task.main_score(outcomes[~copied])
        return CopyScores(split, len(copied), int(copied.sum()), task.main_score(outcomes), score_without)

    validation = copies.validation
    scores = []
    if copies.in_validation.any():
        scores.append(
            split_scores("validation", stack_outcomes(validation.classes, validation.predicted), copies.in_validation)
        )
    if copies.in_test.any():
        scores.append(split_scores("test", evaluate_model(task, validation.model, test), copies.in_test))
    return scores


def _require_metrics(metrics: Iterable[str], known: list[str]) -> None:
    for metric in metrics:
        if metric not in known:
            raise UserError(f"--fail_under knows {quoted(known)}, not {metric!r}.{nearest(metric, known)}")


def _scores_too_low(floors: Mapping[str, float], scores: Scores, classes: list[ClassScores]) -> list[str]:
    recalls = [each.recall for each in classes if each.recall is not None]
    values = {**scores.metrics, MIN_RECALL: min(recalls, default=0.0)}
    return [f"{name} is {values[name]:.4f}, below {least:g}." for name, least in floors.items() if values[name] < least]


def _states(task: ClassificationTask, examined: ScoredRows, seed: int) -> StateFindings:
    model = cast(TextModel, examined.model)
    rows = examined.data.sample(MAX_TRACED_ROWS, seed)
    return state_findings(diagnose(model.classifier, encode_rows(task, model, rows), jax.random.key(seed)), model, rows)
