"""Scores with 95% intervals, for any task. Related rows, such as duplicates, are resampled together.

"Outcomes" are an array with one row for each example, from which the task computes its metrics. For a classifier, a row
holds the true label and the prediction.
"""

from typing import cast

import numpy as np
from jaxtyping import Bool, Shaped

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.stats.intervals import Interval
from trader_jax.stats.scores import confusion
from trader_jax.training.tasks.masked import mask_vector
from trader_jax.training.tasks.task import Answers, Outcomes, Scores, Task, encode_rows


def stack_outcomes(targets: Shaped[np.ndarray, "rows ..."], predictions: np.ndarray) -> Outcomes:
    """Outcomes with the targets at `[:, 0]` and the predictions at `[:, 1]`. A single prediction is broadcast."""
    return np.stack([targets, np.broadcast_to(predictions, targets.shape)], axis=1)


def is_correct(outcomes: Outcomes) -> Bool[np.ndarray, " rows"]:
    """Which rows of a classifier's outcomes have all their labels right."""
    matches = outcomes[:, 0] == outcomes[:, 1]
    return matches.reshape(len(outcomes), -1).all(axis=1)


def evaluate_model(task: Task, model: Model, rows: Dataset, beam: int = 1) -> Outcomes:
    """Runs the model on the rows, without masking, and returns the outcomes."""
    if task.has_class_labels:
        # A classifier may be a black box with no network, and may have a decision rule of its own.
        return task.outcomes(model, rows, cast(Answers, model.classify_rows(rows)))
    model = cast(TextModel, model)
    answers = task.answers([model.classifier], encode_rows(task, model, rows), mask_vector(model), beam)
    return task.outcomes(model, rows, answers)


def score_outcomes(task: Task, outcomes: Outcomes, rows: Dataset, name: str | None = None) -> Scores:
    """All metrics of the rows' outcomes, with an interval for the main one."""
    resampler = resampler_of(rows)
    metrics = task.metrics(outcomes)
    matrix = None
    if task.classifies_texts and task.single_label:
        matrix = confusion(outcomes[:, 0], outcomes[:, 1], len(task.labels)).tolist()
    if _is_scored_by_accuracy(task):
        return Scores(*resampler.proportion(is_correct(outcomes)), metrics, matrix, name)
    draws = resampler.bootstrap(task.main_score, outcomes)
    interval = resampler.percentile_interval(metrics[task.metric], draws)
    return Scores(*interval, metrics, matrix, name, draws.tolist())


def score_model(task: Task, model: Model, rows: Dataset, beam: int = 1) -> Scores:
    """Runs the model on the rows, and scores it."""
    return score_outcomes(task, evaluate_model(task, model, rows, beam), rows)


def score_floor(task: Task, model: Model, train: Dataset, test: Dataset) -> Scores:
    """The test scores of a predictor that ignores its input."""
    return score_outcomes(task, task.baselines.floor_outcomes(model, train, test), test, task.baselines.floor_name)


def score_baseline(task: Task, model: Model, train: Dataset, test: Dataset) -> Scores:
    """The test scores of the task's simple baseline, fitted to `train`."""
    outcomes = task.baselines.baseline_outcomes(model, train, test)
    return score_outcomes(task, outcomes, test, task.baselines.baseline_name)


def paired_gain(task: Task, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
    """The change in the main metric between two models on the same rows, with a paired interval."""
    resampler = resampler_of(rows)
    if _is_scored_by_accuracy(task):
        return resampler.accuracy_gain(is_correct(before), is_correct(after))
    return resampler.metric_gain(task.main_score, before, after)


def _is_scored_by_accuracy(task: Task) -> bool:
    """Accuracy is a proportion, which has intervals of its own. Every other metric is bootstrapped."""
    return task.classifies_texts and task.metric == "accuracy"
