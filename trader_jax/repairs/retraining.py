"""Steps that the repair methods share: retraining on given embeddings, picking the best run, and the final refit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.training.loop import Fitted, TrainingRun
from trader_jax.training.plain import Table, new_rnn_run, plain_run
from trader_jax.training.tasks.losses import Softmax

Item = TypeVar("Item")


def retraining_run(problem: Problem, table: Table, steps: int) -> TrainingRun:
    """Plain training on a frozen table: of the user's network if its weights are kept, or else of a new RNN."""
    start = problem.start
    if not start.keeps_weights:
        return new_rnn_run(start.rnn_architecture, table, problem.data, problem.schedule, steps)
    assert start.network is not None
    return plain_run(start.network.with_table(table), problem.data, problem.schedule, steps)


def on_all_rows(problem: Problem, run: TrainingRun) -> TrainingRun:
    """The same run, for as many epochs, on the training and validation rows together."""
    rows = problem.data.all_rows
    return dataclasses.replace(run, corpus=rows, steps=problem.schedule.scaled_steps(run.steps, rows))


def training_groups(problem: Problem, items: Sequence[Item]) -> list[Sequence[Item]]:
    """Which candidates are trained together. RNNs all are. Other networks may be large, so they go one at a time."""
    return [items] if problem.start.is_rnn else [[item] for item in items]


class BestRun(NamedTuple):
    """The winner's position among the runs, its result, every run's validation score, and its group's networks."""

    position: int
    fitted: Fitted
    scores: list[float]
    networks: tuple[TableModel, ...]


def train_and_pick_best(problem: Problem, runs: Sequence[TrainingRun], stage: str) -> BestRun:
    """Trains the settings of one method, and picks the one that scores best on the validation rows."""
    scores: list[float] = []
    for group in training_groups(problem, runs):
        results = problem.search_trainer.fit(group, stage, keep_best=True)
        for fitted in results:
            if not scores or fitted.score > max(scores):
                best = BestRun(len(scores), fitted, scores, tuple(each.params for each in results))
            scores.append(fitted.score)
    return best


def accuracy_or_f1(problem: Problem, score: float) -> tuple[float | None, float | None]:
    """A validation score as `(accuracy, None)`, without its tie-breaker. For multi-label data, `(None, F1)`."""
    if not isinstance(problem.data.link, Softmax):
        return None, score
    rows = len(problem.data.validation)
    return round(score * rows) / rows, None


def final_repair(
    problem: Problem, details: Details, on_training_rows: Callable[[], TableModel], refit: Callable[[], TableModel]
) -> Repair:
    """A method's result: trained on the training rows and, if `problem.refits`, on the validation rows too."""
    if problem.refits:
        return Repair(refit(), details, functools.cache(on_training_rows))
    return Repair(on_training_rows(), details)
