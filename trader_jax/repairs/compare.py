"""`compare`: repair methods on the same folds, with paired intervals."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trader_jax.config.repair import MethodOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splits, Splitter
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec
from trader_jax.models.inference import predictions
from trader_jax.models.model import Model
from trader_jax.reference.ngrams import fit_token_ngrams
from trader_jax.repairs.automatic import MethodResult, repair_automatically
from trader_jax.repairs.best import TEACHER
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.preparation import TextProblem, prepare
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.teaching import NO_TEACHING, Teaching
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent, within
from trader_jax.serial import to_json
from trader_jax.stats.intervals import Interval, cross_validated_gain, verdict
from trader_jax.stats.resampling import Resampler
from trader_jax.stats.scores import majority, scores
from trader_jax.training.results import CommandOutput, DataFacts, Gain
from trader_jax.training.tasks.task import encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask

# Simple baselines that every comparison includes.
REFERENCES = ("majority", "tfidf")


class FoldTexts:
    """The texts of a fold. `--method=auto` needs them to find causes of errors and to distil a teacher."""

    def __init__(self, task: ClassificationTask, text_problem: TextProblem, splits: Splits, teaching: Teaching):
        self._task = task
        self._text_problem = text_problem
        self._splits = splits
        self._teaching = teaching
        self._auto: MethodResult | None = None

    def predict(self, method: str) -> tuple[np.ndarray, dict[str, Any]]:
        """The test answers of `auto`, its `teacher` or `tfidf`, and the details that go with them."""
        splits = self._splits
        if method == "tfidf":
            rows = [splits.train, splits.validation] if self._text_problem.problem.refits else [splits.train]
            return self._task.baselines.linear_answers(self._text_problem.template, rows, splits.test), {}
        result = self._run_auto_once()
        if method == TEACHER:
            return result.others[TEACHER].classify(splits.test.texts).decisions, {}
        details = to_json(result.details) | {"remedies": to_json(result.remedies)}
        return result.repaired.model.classify(splits.test.texts).decisions, details

    def _run_auto_once(self) -> MethodResult:
        if self._auto is None:
            problem = self._text_problem.problem
            subject = Subject.of(
                self._task, self._text_problem, self._splits, problem.options, problem.progress, problem.checkpointer
            )
            self._auto = repair_automatically(subject, self._teaching.without_held_out(self._splits))
        return self._auto


@dataclasses.dataclass(frozen=True)
class Fold:
    """One fold: the inputs of a repair method (`problem`), and the test rows.

    Attributes:
        groups: A number for each test row, equal for rows that are not independent of each other.
        texts: None for data that comes as token ids.
    """

    problem: Problem
    test: Corpus
    groups: Sequence[int]
    texts: FoldTexts | None = None

    @classmethod
    def of(
        cls, task: ClassificationTask, text_problem: TextProblem, splits: Splits, teaching: Teaching = NO_TEACHING
    ) -> "Fold":
        texts = FoldTexts(task.for_model(text_problem.template), text_problem, splits, teaching)
        groups = resampler_of(splits.test).groups.tolist()
        return cls(text_problem.problem, encode_rows(task, text_problem.template, splits.test), groups, texts)


@dataclasses.dataclass(frozen=True)
class MethodRun:
    """One method's predictions for one fold's test rows. It is saved as it finishes, so every field is plain JSON."""

    labels: list[int]
    groups: list[int]
    predicted: list[int]
    details: Mapping[str, Any]


def run_method(method: str, fold: Fold) -> MethodRun:
    """Trains a repair method or one of the `REFERENCES` on a fold, and predicts its test rows."""
    rows = fold.problem.final_rows
    details: dict[str, Any] = {}
    if method == "majority":
        predicted = majority(rows.labels, len(fold.test))
    elif fold.texts and method in ("auto", "teacher", "tfidf"):
        predicted, details = fold.texts.predict(method)
    elif method == "tfidf":
        linear = fit_token_ngrams(rows, classes=int(rows.labels.max()) + 1)
        predicted = linear.logits([fold.test[row] for row in range(len(fold.test))]).argmax(axis=1)
    else:
        repaired = METHODS[method](fold.problem)
        predicted = predictions(repaired.model, fold.test)
        details = to_json(repaired.details)
    return MethodRun(fold.test.labels.tolist(), list(fold.groups), predicted.tolist(), details)


def run_or_restore(checkpointer: Checkpointer, name: str, method: str, make_fold: Callable[[], Fold]) -> MethodRun:
    """The run that is saved under this name, or else a new one."""
    return MethodRun(**checkpointer.once(name, lambda: vars(run_method(method, make_fold()))))


@dataclasses.dataclass(frozen=True)
class MethodScores:
    """Means over the runs, the gain over `original`, and each run's accuracy."""

    accuracy: float
    macro_f1: float
    gain: Gain
    verdict: str
    accuracies: list[float]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The findings of `compare`."""

    methods: Mapping[str, MethodScores]
    folds: int
    seeds: int
    data: DataFacts
    notes: Sequence[str]


def compare(
    task: ClassificationTask,
    start: Model | ModelSpec,
    data: Dataset,
    splitter: Splitter,
    methods: Sequence[str],
    options: MethodOptions,
    *,
    folds: int,
    seeds: int,
    teaching: Teaching = NO_TEACHING,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> CommandOutput[Comparison]:
    """Runs each method, `original` and the `REFERENCES` on every fold, with a new shuffling for each seed."""
    if data.multi_label:
        raise UserError("compare takes one class for a text. For multi-label data, run repair with each --method.")
    fixed = splitter.split(data, start.record if isinstance(start, Model) else None) if folds == 1 else None
    notes = list(fixed.notes if fixed else data.reading.notes)
    if not fixed and len(data.split_sizes()) > 1:
        notes.append("The data's own splits were pooled and dealt into folds. --folds=1 keeps them.")

    @functools.lru_cache(maxsize=1)
    def fold(repeat: int, number: int) -> Fold:
        splits = fixed or dataclasses.replace(splitter, seed=splitter.seed + repeat).fold(data, folds, number)
        fold_options = options.with_seed_offset(repeat * folds + number)
        seeded = start.seeded(fold_options.training.seed) if isinstance(start, ModelSpec) else start
        staged = within(progress, f"Seed {repeat + 1}, fold {number + 1}")
        text_problem = prepare(task, seeded, splits.train, splits.validation, fold_options, staged, checkpointer)
        return Fold.of(task.with_metric(options.auto.optimize), text_problem, splits, teaching)

    names = ["original", *methods]
    if teaching.teacher:
        names.append("teacher")
    runs: dict[str, list[MethodRun]] = {name: [] for name in [*names, *REFERENCES]}
    for repeat, number in np.ndindex(seeds, folds):
        folds_built = fold.cache_info().misses
        make_fold = functools.partial(fold, repeat, number)
        for name, finished in runs.items():
            finished.append(run_or_restore(checkpointer, f"{repeat}-{number}-{name}", name, make_fold))
        # If this fold was trained and not merely restored, its weights are no longer needed.
        if fold.cache_info().misses > folds_built:
            checkpointer.drop_arrays()
    table = {name: _method_scores(kept, runs["original"], folds) for name, kept in runs.items()}
    return CommandOutput(Comparison(table, folds, seeds, DataFacts.of(data), notes))


def run_scores(runs: Sequence[MethodRun], metric: str) -> np.ndarray:
    """Each run's `accuracy` or `macro_f1`."""
    return np.array([scores(np.array(run.labels), np.array(run.predicted))[metric] for run in runs])


def _method_scores(runs: Sequence[MethodRun], baseline: Sequence[MethodRun], folds: int) -> MethodScores:
    accuracies = run_scores(runs, "accuracy")
    gain = _gain(runs, baseline, folds)
    macro_f1 = float(run_scores(runs, "macro_f1").mean())
    return MethodScores(float(accuracies.mean()), macro_f1, Gain(*gain), verdict(gain), accuracies.tolist())


def _gain(runs: Sequence[MethodRun], baseline: Sequence[MethodRun], folds: int) -> Interval:
    """Over folds, an interval that allows for their shared training rows. On one split, an interval over its texts."""
    if folds > 1:
        return cross_validated_gain(run_scores(runs, "accuracy") - run_scores(baseline, "accuracy"), folds)
    before, after = (np.concatenate([np.equal(run.labels, run.predicted) for run in each]) for each in (baseline, runs))
    return Resampler(np.concatenate([np.array(run.groups, np.uint64) for run in runs])).accuracy_gain(before, after)
