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
from trader_jax.reference.baselines import tfidf_predictions
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.preparation import Prepared, prepare
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.solving import Rows, Solution, solve
from trader_jax.repairs.teaching import NO_TEACHING, Teaching, without_held_out
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent, within
from trader_jax.serial import to_json
from trader_jax.stats.intervals import Interval, cross_validated_gain, verdict
from trader_jax.stats.resampling import Resampler
from trader_jax.stats.scores import majority, scores
from trader_jax.training.results import CommandOutput, DataFacts, Gain
from trader_jax.training.tasks.labelling import Labelling

REFERENCES = ("majority", "tfidf")


@dataclasses.dataclass(frozen=True)
class TextFold:
    """A fold whose texts are known, so that `auto` can seek causes and have a teacher."""

    task: Labelling
    prepared: Prepared
    splits: Splits
    teaching: Teaching

    @functools.cached_property
    def auto(self) -> Solution:
        rows = Rows(self.splits.train, self.splits.validation, self.splits.validation_given)
        return solve(self.task, self.prepared, rows, "auto", without_held_out(self.teaching, self.splits)[0])

    def answers(self, method: str) -> tuple[np.ndarray, dict[str, Any]]:
        """The test answers of `auto`, its `teacher` or `tfidf`, and the details that go with them."""
        splits, reader = self.splits, self.prepared.reader
        if method == "tfidf":
            rows = [splits.train, *[splits.validation] * self.prepared.problem.refits]
            return self.task.linear_answers(reader, rows, splits.test), {}
        model = self.auto.teacher if method == "teacher" else self.auto.model
        assert model is not None
        details = to_json(self.auto.repair.details) | {"remedies": to_json(self.auto.remedies)}
        return model.probabilities(splits.test.texts).argmax(axis=1), details if method == "auto" else {}


@dataclasses.dataclass(frozen=True)
class Fold:
    """`groups` is the same for test rows that belong together. Token ids alone have no `texts`."""

    problem: Problem
    test: Corpus
    groups: Sequence[int]
    texts: TextFold | None = None

    @classmethod
    def of(cls, task: Labelling, prepared: Prepared, splits: Splits, teaching: Teaching = NO_TEACHING) -> "Fold":
        texts = TextFold(task.of(prepared.reader), prepared, splits, teaching)
        groups = resampler_of(splits.test).groups.tolist()
        return cls(prepared.problem, task.corpus(prepared.reader, splits.test), groups, texts)


@dataclasses.dataclass(frozen=True)
class Run:
    """One method on one fold's test rows. It is kept as it finishes, so every field is plain JSON."""

    labels: list[int]
    groups: list[int]
    predicted: list[int]
    details: Mapping[str, Any]

    @classmethod
    def of(cls, method: str, fold: Fold) -> "Run":
        problem, details = fold.problem, dict[str, Any]()
        if method == "majority":
            predicted = majority(problem.final_rows.labels, len(fold.test))
        elif fold.texts and method in ("auto", "teacher", "tfidf"):
            predicted, details = fold.texts.answers(method)
        elif method == "tfidf":
            predicted = tfidf_predictions(problem.final_rows, fold.test)
        else:
            repaired = METHODS[method](problem)
            predicted, details = predictions(repaired.model, fold.test), to_json(repaired.details)
        return cls(fold.test.labels.tolist(), list(fold.groups), predicted.tolist(), details)

    @classmethod
    def once(cls, checkpointer: Checkpointer, name: str, method: str, fold: Callable[[], Fold]) -> "Run":
        """The run that is kept under this name, or else a new one."""
        return cls(**checkpointer.once(name, lambda: vars(cls.of(method, fold()))))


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
    methods: Mapping[str, MethodScores]
    folds: int
    seeds: int
    data: DataFacts
    notes: Sequence[str]


def compare(
    task: Labelling,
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
    """Runs each method, `original` and the reference rows on every fold, with a new shuffling for each seed."""
    if data.multi_label:
        raise UserError("compare takes one class for a text. For multi-label data, run repair with each --method.")
    fixed = splitter.split(data, start.record if isinstance(start, Model) else None) if folds == 1 else None
    notes = list(fixed.notes if fixed else data.reading.notes)
    if not fixed and len(data.split_sizes()) > 1:
        notes.append("The data's own splits were pooled and dealt into folds. --folds=1 keeps them.")

    @functools.lru_cache(maxsize=1)
    def fold(repeat: int, number: int) -> Fold:
        splits = fixed or dataclasses.replace(splitter, seed=splitter.seed + repeat).fold(data, folds, number)
        seed = (options.seed + repeat * folds + number) % 2**31
        seeded = start.seeded(seed) if isinstance(start, ModelSpec) else start
        staged = within(progress, f"Seed {repeat + 1}, fold {number + 1}")
        prepared = prepare(
            task, seeded, splits.train, splits.validation, dataclasses.replace(options, seed=seed), staged, checkpointer
        )
        return Fold.of(task.optimizing(options.optimize), prepared, splits, teaching)

    names = ("original", *methods, *["teacher"] * bool(teaching.encoder), *REFERENCES)
    runs: dict[str, list[Run]] = {name: [] for name in names}
    for repeat, number in np.ndindex(seeds, folds):
        trained = fold.cache_info().misses
        for name, kept in runs.items():
            kept.append(
                Run.once(checkpointer, f"{repeat}-{number}-{name}", name, functools.partial(fold, repeat, number))
            )
        if fold.cache_info().misses > trained:
            checkpointer.drop_arrays()
    table = {name: _method_scores(kept, runs["original"], folds) for name, kept in runs.items()}
    return CommandOutput(Comparison(table, folds, seeds, DataFacts.of(data), notes))


def run_scores(runs: Sequence[Run], metric: str) -> np.ndarray:
    """Each run's `accuracy` or `macro_f1`."""
    return np.array([scores(np.array(run.labels), np.array(run.predicted))[metric] for run in runs])


def _method_scores(runs: Sequence[Run], baseline: Sequence[Run], folds: int) -> MethodScores:
    accuracies, gain = run_scores(runs, "accuracy"), _gain(runs, baseline, folds)
    macro_f1 = float(run_scores(runs, "macro_f1").mean())
    return MethodScores(float(accuracies.mean()), macro_f1, Gain(*gain), verdict(gain), accuracies.tolist())


def _gain(runs: Sequence[Run], baseline: Sequence[Run], folds: int) -> Interval:
    """Over folds, an interval that allows for their shared training rows. On one split, an interval over its texts."""
    if folds > 1:
        return cross_validated_gain(run_scores(runs, "accuracy") - run_scores(baseline, "accuracy"), folds)
    before, after = (np.concatenate([np.equal(run.labels, run.predicted) for run in each]) for each in (baseline, runs))
    return Resampler(np.concatenate([np.array(run.groups, np.uint64) for run in runs])).accuracy_gain(before, after)
