"""`check`: why a model is wrong, as causes in order of the errors that they account for."""

import dataclasses
from collections.abc import Mapping
from typing import cast

import jax
import numpy as np

from trader_jax.checks.base import Cause, Evidence, Measurement, Scored, SentenceEncoder, cannot_diagnose
from trader_jax.checks.comparison import OtherModel, compared
from trader_jax.checks.copies import Copies, leaks
from trader_jax.checks.ranking import ranked
from trader_jax.checks.registry import run_checks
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
from trader_jax.training.results import CommandOutput, Context, context_of, label_order_warning
from trader_jax.training.tasks.labelling import Labelling, beside
from trader_jax.training.tasks.task import Scores

ERRORS_FILE, LABELS_FILE = "errors.csv", "labels.csv"
MOST_TRAINING_ROWS, MOST_TRACED_ROWS = 50_000, 2000


@dataclasses.dataclass(frozen=True)
class ClassScores:
    """One class on the examined rows. A score is None where the class is never given, or never answered."""

    label: str
    texts: int
    precision: float | None
    recall: float | None
    f1: float | None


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
    copies: list[Copies]
    context: Context = dataclasses.field(metadata=FLAT)
    other: OtherModel | None = None
    diagnosis: StateFindings | None = None


def check(
    task: Labelling,
    model: Model,
    data: Dataset,
    splitter: Splitter,
    gates: GateOptions,
    *,
    other: Model | None = None,
    teacher: SentenceEncoder | None = None,
    progress: Progress = silent,
) -> CommandOutput[Checked]:
    """Seeks the causes of a model's errors in its training and validation rows.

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
    task, seed = task.of(model), splitter.seed
    rows = splitter.examine(data, model.record, other.record.trained if other else frozenset())
    examined = Scored.of(model, rows.held_out, "validation")
    scores = task.scores(beside(examined.classes, examined.predicted), examined.data)
    classes = _class_scores(examined)
    # A misspelt metric is refused before the long work.
    too_low = _scores_too_low(gates.floors(), scores, classes)

    train = Scored.of(model, rows.train.sample(MOST_TRAINING_ROWS, seed), "train") if len(rows.train) else None
    copies, leak, examined = leaks(task, rows, examined) if train else ([], None, examined)
    findings = run_checks(Evidence(model, examined, train, teacher, rows.validation_given, seed, progress))
    causes = ranked(
        [cause for each in findings.values() for cause in each.causes] + ([leak] if leak else []), examined.wrong
    )

    skipped = {kind: each.skipped for kind, each in findings.items() if each.skipped}
    skipped |= {} if train else {"leak": "The rows that the model was trained on were not given."}
    skipped |= {"diagnosis": reason} if (reason := cannot_diagnose(model)) else {}
    notes = [*rows.notes, *label_order_warning(model, scores)]
    untested = [kind for kind in gates.fail_on if kind in skipped]
    failed = [f"{cause.kind}: {cause.summary}" for cause in causes if cause.kind in gates.fail_on]
    failed += [f"--fail_on={kind} could not be tested. {skipped[kind]}" for kind in untested]
    if len(rows.train) > MOST_TRAINING_ROWS:
        notes.append(f"{MOST_TRAINING_ROWS:,} of the {len(rows.train):,} training rows were examined, drawn at random.")
    errors, explained = int(examined.wrong.sum()), sum(cause.errors - cause.hidden for cause in causes)
    sizes = {"train": len(rows.train), "validation": len(examined), "test": len(rows.test)}
    result = Checked(
        metric=task.metric,
        texts=len(examined),
        errors=errors,
        causes=causes,
        unexplained=max(1 - explained / errors, 0.0) if errors else 0.0,
        failed_gates=failed + too_low,
        untested_gates=untested,
        held_out=scores,
        majority=task.floor_scores(model, (train or examined).data, examined.data),
        classes=classes,
        measurements=[measurement for each in findings.values() for measurement in each.measurements],
        copies=copies,
        context=context_of(model, data, notes, splits=sizes, skipped=skipped),
        other=compared(task, examined, other) if other else None,
        diagnosis=None if "diagnosis" in skipped else _states(task, examined, seed),
    )
    doubts = [doubts for each in findings.values() for doubts in each.label_doubts]
    return CommandOutput(result, model, {ERRORS_FILE: error_rows(examined, causes), LABELS_FILE: label_rows(doubts)})


def _class_scores(examined: Scored) -> list[ClassScores]:
    given, answered = examined.has_label, examined.gets_label
    counts = np.stack([(given & answered).sum(axis=0), given.sum(axis=0), answered.sum(axis=0)], axis=1).tolist()
    classes = [
        ClassScores(label, texts, _share(hits, answers), _share(hits, texts), _share(2 * hits, texts + answers))
        for label, (hits, texts, answers) in zip(examined.model.labels, counts, strict=True)
    ]
    return sorted(classes, key=lambda scores: (scores.f1 is None, scores.f1))


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _scores_too_low(floors: Mapping[str, float], scores: Scores, classes: list[ClassScores]) -> list[str]:
    recalls = [each.recall for each in classes if each.recall is not None]
    values = {**scores.metrics, "min_recall": min(recalls, default=0.0)}
    for metric in floors:
        if metric not in values:
            raise UserError(f"--fail_under knows {quoted(values)}, not {metric!r}.{nearest(metric, values)}")
    return [f"{name} is {values[name]:.4f}, below {least:g}." for name, least in floors.items() if values[name] < least]


def _states(task: Labelling, examined: Scored, seed: int) -> StateFindings:
    model, rows = cast(TextModel, examined.model), examined.data.sample(MOST_TRACED_ROWS, seed)
    return state_findings(diagnose(model.classifier, task.corpus(model, rows), jax.random.key(seed)), model, rows)
