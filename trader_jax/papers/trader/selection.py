"""What the best of several runs seems to gain when the test split picks it. Such a score is invalid.

The TRADER authors' saved models gain far more on their test splits than on their validation splits. Picking a run by
its test score leaves that pattern, with or without regulation. This file measures how much it is worth.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.models.inference import predictions
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.compare import Fold
from trader_jax.repairs.methods.trader import trader
from trader_jax.training.plain import new_rnn_run

SPLITS = ("validation", "test")


@dataclasses.dataclass(frozen=True)
class RunAccuracies:
    """The validation and test accuracy of each run. All were trained on the training split alone.

    Attributes:
        baseline: The one model that is diagnosed.
        trader: The candidates of TRADER's search.
        plain: As many runs without regulation, which differ in their seeds.
    """

    baseline: list[list[float]]
    trader: list[list[float]]
    plain: list[list[float]]


@dataclasses.dataclass(frozen=True)
class PickedGain:
    """The gain over the baseline on each split, of the runs of one `method` that were picked in one way."""

    method: str
    picked_by: str
    validation: float
    test: float


def run_accuracies(fold: Fold) -> RunAccuracies:
    """Scores every candidate of TRADER's search, and trains as many plain runs as a control."""
    problem = fold.problem
    schedule = problem.schedule
    baseline = network_to_repair(problem)
    plain_runs = [
        new_rnn_run(problem.start.rnn_architecture, problem.start.table, problem.data, schedule, schedule.steps, str(n))
        for n in range(problem.options.regulation.candidates)
    ]
    plain = problem.search_trainer.fit(plain_runs, "Training with other seeds", keep_best=True)

    def accuracies(networks: Sequence[TableModel]) -> list[list[float]]:
        splits = (problem.data.validation, fold.test)
        return [[float((predictions(network, rows) == rows.labels).mean()) for rows in splits] for network in networks]

    # Where the diagnosis finds nothing, there is no search and the baseline stays.
    candidates = trader(problem).searched or (baseline,)
    return RunAccuracies(accuracies([baseline]), accuracies(candidates), accuracies([each.params for each in plain]))


def picked_gains(folds: Sequence[RunAccuracies]) -> list[PickedGain]:
    """The mean gains when all runs are averaged, when the validation split picks one, and when the test split does."""
    gains = []
    for method in ("trader", "plain"):
        by_fold = [np.array(getattr(fold, method)) - fold.baseline for fold in folds]
        gains.append(PickedGain(method, "nothing", *np.mean([runs.mean(axis=0) for runs in by_fold], axis=0).tolist()))
        for column, split in enumerate(SPLITS):
            picked = [runs[runs[:, column].argmax()] for runs in by_fold]
            gains.append(PickedGain(method, split, *np.mean(picked, axis=0).tolist()))
    return gains
