"""`check`: why a model is wrong, as causes in order of what mending them would gain, and a reason for each error."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Bool

from trader_jax.checks.analysis import MAX_TRAINING_ROWS, analyze_errors
from trader_jax.checks.budget import Calls, calls_notice, may_cost, within_budget
from trader_jax.checks.causes.invalid_reply import InvalidReplies, invalid_replies
from trader_jax.checks.comparison import OtherModelComparison, compare_with_other
from trader_jax.checks.copies import TrainingCopies
from trader_jax.checks.declining import DecliningTrade, declining_trade
from trader_jax.checks.diagnosable import cannot_diagnose
from trader_jax.checks.findings import Cause, Measurement, Reliance
from trader_jax.checks.gates import MIN_RECALL, apply_gates, refuse_unusable_gates
from trader_jax.checks.label_review import RandomOrder, WrongLabelRate
from trader_jax.checks.label_table import label_table
from trader_jax.checks.live_texts import TO_LABEL_FILE, LiveFindings, LiveTexts, examine_live_texts
from trader_jax.checks.missing_labels import (
    declared_label,
    has_any_label,
    missing_labels,
    refuse_misnamed_labels,
    with_missing_labels,
)
from trader_jax.checks.ordinal import MIN_CLASSES, OrdinalFindings, ordinal_findings
from trader_jax.checks.reasons import ReasonCount, count_reasons, error_reasons
from trader_jax.checks.reference_scores import (
    NO_FORECAST,
    MoreData,
    ReferenceScores,
    as_model,
    forecast_more_data,
    reference_scores,
)
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.tables import error_rows
from trader_jax.config.check import GateOptions, LabelOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.record import SplitRecord
from trader_jax.data.splits import HELD_OUT, ExaminedRows, Splitter, rows_with_keys
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.diagnosis.pipeline import StateFindings, state_findings
from trader_jax.errors import counted, quoted
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.runtime.progress import Announce, Progress, keep_quiet, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, RunInfo, describe_run, label_order_warning
from trader_jax.training.tasks.scoring import evaluate_model, score_floor, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Scores, encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask

ERRORS_FILE = "errors.csv"
LABELS_FILE = "labels.csv"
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
        causes: The largest forecast gain first. It is empty where nothing was found.
        unexplained: The share of `errors` that no cause accounts for.
        reasons: How many errors have each reason. They add up to `errors`.
        failed_gates: A sentence for each gate that failed. The command then exits with 1.
        untested_gates: The kinds in `fail_on` whose check was skipped. These fail too, and the command exits with 2.
        held_out: The model's scores on the examined texts. Its confusion matrix has only the model's own classes.
        majority: The scores of the commonest answer.
        classes: The scores of each class, the lowest F1 first.
        measurements: Figures that are of use even where they are no cause.
        copies: The splits that have copies of training texts, with their scores without them.
        relies_on: Words that the model leans on, for a person to judge.
        reference: The reference model's accuracy on the same texts. None with too few rows.
        more_data: What twice the training rows would add to that.
        fingerprint: Lets a repair tell whether it has the same model and rows, and can reuse the causes.
        wrong_label_rate: The random sample in `labels.csv`, and the share of wrong labels once it is reviewed.
        ordinal: How far off the answers are, where the classes form a scale.
        other: The comparison with a second model.
        invalid_replies: The replies that are no label, from a model that answers in words.
        calls: How many texts a function was sent.
        trade: Declined against misrouted texts at several thresholds, and the topics of the declined ones.
        live: How the unlabelled texts differ from the training texts.
        diagnosis: The state dimensions that stand out, for a model that has states.
    """

    metric: str
    texts: int
    errors: int
    causes: list[Cause]
    unexplained: float
    reasons: list[ReasonCount]
    failed_gates: list[str]
    untested_gates: list[str]
    held_out: Scores
    majority: Scores
    classes: list[ClassScores]
    measurements: list[Measurement]
    copies: list[CopyScores]
    relies_on: list[Reliance]
    reference: ReferenceScores | None
    more_data: MoreData
    fingerprint: str
    context: RunInfo = dataclasses.field(metadata=FLAT)
    wrong_label_rate: WrongLabelRate | None = None
    ordinal: OrdinalFindings | None = None
    other: OtherModelComparison | None = None
    invalid_replies: InvalidReplies | None = None
    calls: Calls | None = None
    trade: DecliningTrade | None = None
    live: LiveFindings | None = None
    diagnosis: StateFindings | None = None


def check(
    task: ClassificationTask,
    model: Model,
    data: Dataset,
    splitter: Splitter,
    gates: GateOptions,
    *,
    other: Model | None = None,
    labelling: LabelOptions = LabelOptions(),  # noqa: B008
    encoder: FrozenEncoder | None = None,
    budget: int | None = None,
    live: LiveTexts | None = None,
    notes: Sequence[str] = (),
    progress: Progress = silent,
    announce: Announce = keep_quiet,
) -> CommandOutput[Checked]:
    """Finds the causes of a model's errors in its training and validation rows.

    Args:
        task: Classification, with one label for a text or several.
        model: Any classifier, or its logged answers.
        data: Labelled rows. The splitter says which of them are examined.
        splitter: Gives the seed, and whether rows that the model has seen may be examined.
        gates: What makes the check fail.
        other: A second model to compare with, on rows that neither has seen.
        labelling: What the user says of the labels: whether they are ordered, and which one is out of scope.
        encoder: Lets the reference model read more than n-grams.
        budget: The most texts to send to each model that is a black box.
        live: Unlabelled texts, to measure their drift and choose some for `to_label.csv`.
        notes: Go before the check's own.
        progress: Is told of each check.
        announce: Is told beforehand how many texts a function will be sent.

    Returns:
        The findings, with the tables `errors.csv` and `labels.csv`, and the reference model.
    """
    seed = splitter.seed
    out_of_scope_label = declared_label(labelling.out_of_scope, data)
    refuse_misnamed_labels(model, data, out_of_scope_label)
    if other:
        refuse_misnamed_labels(other, data, out_of_scope_label)
    rows = _rows_to_examine(model, data, splitter, other.record if other else SplitRecord())
    given = model
    if model.black_box or (other and other.black_box):
        rows = within_budget(rows, budget, seed)
    elif budget:
        notes = [*notes, "--budget had no effect. It limits the texts that are sent to a function."]
    if model.black_box:
        model = model.black_box.with_budget(budget)
    train = rows.train.sample(MAX_TRAINING_ROWS, seed)
    extended = with_missing_labels(model, rows.held_out)
    scoring = task.for_model(extended)
    majority = score_floor(scoring, extended, train if len(train) else rows.held_out, rows.held_out)
    refuse_unusable_gates(gates, majority.metrics, has_other=other is not None)
    if may_cost(model):
        announce(calls_notice(model, rows, budget))

    analysis = analyze_errors(
        model,
        rows.held_out,
        train,
        encoder=encoder,
        ordinal=labelling.ordinal,
        out_of_scope_label=out_of_scope_label,
        validation_given=rows.validation_given,
        leak_splits=rows,
        seed=seed,
        progress=progress,
    )
    inputs = analysis.inputs
    examined = analysis.examined
    scores = score_outcomes(scoring, stack_outcomes(examined.classes, examined.predicted), examined.data)
    scores = _with_own_confusion(scores, model)
    classes = _class_scores(examined)
    reasons = error_reasons(examined, analysis.causes, analysis.doubtful, inputs.reference)

    skipped = analysis.skipped
    if reason := cannot_diagnose(model):
        skipped["diagnosis"] = reason

    notes = [*notes, *rows.notes, *label_order_warning(model, scores)]
    if labelling.ordinal and inputs.class_order is None:
        notes.append(f"--ordinal had no effect. It needs one class for a text, out of {MIN_CLASSES} or more.")
    live_findings, to_label = examine_live_texts(inputs, live, data, rows.test, encoder) if live else (None, None)
    notes += live.data.reading.notes if live else ()
    is_sample = len(train) < len(rows.train)
    if is_sample:
        notes.append(f"{len(train):,} of the {len(rows.train):,} training rows were examined, drawn at random.")
    sizes = {"train": len(rows.train), "validation": len(examined), "test": len(rows.test)}
    context = describe_run(with_missing_labels(model, data), data, notes, splits=sizes, skipped=skipped)
    comparison = compare_with_other(scoring, examined, other) if other else None
    if comparison:
        comparison = dataclasses.replace(comparison, held_out=_with_own_confusion(comparison.held_out, model))
    lowest_recall = min((each.recall for each in classes if each.recall is not None), default=0.0)
    gated = apply_gates(gates, analysis.causes, skipped, {**scores.metrics, MIN_RECALL: lowest_recall}, comparison)

    random_order = RandomOrder.of(data, rows)
    errors = int(examined.wrong.sum())
    explained = sum(len(cause.assigned) for cause in analysis.causes)
    result = Checked(
        metric=task.metric,
        texts=len(examined),
        errors=errors,
        causes=analysis.causes,
        unexplained=1 - explained / errors if errors else 0.0,
        reasons=count_reasons(reasons),
        failed_gates=gated.failed,
        untested_gates=gated.untested,
        held_out=scores,
        majority=_with_own_confusion(majority, model),
        classes=classes,
        measurements=analysis.measurements,
        relies_on=analysis.find_reliances(),
        copies=_copy_scores(scoring, model, inputs.copies, rows.test) if inputs.copies else [],
        reference=reference_scores(analysis),
        # A sample's learning curve is steeper than that of all the rows.
        more_data=NO_FORECAST if is_sample else forecast_more_data(inputs),
        fingerprint=inputs.fingerprint(),
        context=dataclasses.replace(context, labels=model.labels, thresholds=model.thresholds or None),
        wrong_label_rate=random_order.wrong_label_rate(),
        ordinal=_distances_on_scale(inputs, reasons.tolist()),
        other=comparison,
        trade=declining_trade(inputs, analysis.causes),
        live=live_findings,
        invalid_replies=invalid_replies(examined),
        calls=Calls(model.black_box.calls, budget) if model.black_box and (budget or may_cost(model)) else None,
        diagnosis=None if "diagnosis" in skipped else _states(task.for_model(model), inputs.held_out, seed),
    )
    tables = {ERRORS_FILE: error_rows(analysis, reasons), LABELS_FILE: label_table(analysis, rows, random_order)}
    if to_label is not None:
        tables[TO_LABEL_FILE] = to_label
    encodings = encoder.remembered() if encoder else None
    return CommandOutput(result, given, tables, reference=as_model(inputs), encodings=encodings)


def _rows_to_examine(model: Model, data: Dataset, splitter: Splitter, other: SplitRecord) -> ExaminedRows:
    """The splitter's choice, adjusted for labels that the model lacks."""
    rows = splitter.examine(data, model.record, other.trained)
    missing = missing_labels(model, data)
    if not missing:
        return rows
    notes = []
    if not missing_labels(model, rows.held_out) and missing_labels(model, rows.test):
        # The examined rows were cut from the training rows, and so cannot show what the user's validation split does.
        if (rows.test.splits == "validation").all():
            is_kept = np.isin(data.splits, HELD_OUT) | rows_with_keys(data, model.record.trained)
            rows = splitter.examine(data.take(is_kept), model.record, other.trained)
        else:
            notes.append(
                f"{counted(has_any_label(rows.test, missing).sum(), 'test row has', 'test rows have')} a label that "
                "the model lacks "
                f"({quoted(missing_labels(model, rows.test))}). Test rows are not examined, so put such rows into "
                "--validation_data too."
            )
    is_missing = has_any_label(rows.train, missing)
    if is_missing.any():
        notes.append(
            f"{counted(is_missing.sum(), 'training row has', 'training rows have')} a label that the model lacks "
            f"({quoted(missing_labels(model, rows.train))}). Such rows were left out."
        )
        rows = dataclasses.replace(rows, train=rows.train.take(~is_missing))
    return dataclasses.replace(rows, notes=(*rows.notes, *notes))


def _distances_on_scale(inputs: CheckInputs, reasons: list[str]) -> OrdinalFindings | None:
    if inputs.class_order is None:
        return None
    answers = inputs.reference.held_out_decisions if inputs.reference else None
    return ordinal_findings(inputs.held_out, inputs.class_order, reasons[: len(inputs.held_out)], answers)


def _with_own_confusion(scores: Scores, model: Model) -> Scores:
    """Leaves the labels that the model lacks out of the confusion matrix, whose rows go by the model's labels."""
    count = len(model.labels)
    if scores.confusion is None or len(scores.confusion) == count:
        return scores
    return dataclasses.replace(scores, confusion=[row[:count] for row in scores.confusion[:count]])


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


def _copy_scores(task: ClassificationTask, model: Model, copies: TrainingCopies, test: Dataset) -> list[CopyScores]:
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
        with contextlib.suppress(BudgetSpent):
            outcomes = evaluate_model(task, with_missing_labels(model, test), test)
            scores.append(split_scores("test", outcomes, copies.in_test))
    return scores


def _states(task: ClassificationTask, examined: ScoredRows, seed: int) -> StateFindings:
    model = cast(TextModel, examined.model)
    rows = examined.data.sample(MAX_TRACED_ROWS, seed)
    return state_findings(diagnose(model.classifier, encode_rows(task, model, rows), jax.random.key(seed)), model, rows)
