"""Whether a repair helped: whether its gain exceeds what another seed gives."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.problem import Problem
from trader_jax.stats.intervals import Interval, with_seed_noise
from trader_jax.training.plain import new_rnn_run
from trader_jax.training.tasks.scoring import evaluate_model, paired_gain
from trader_jax.training.tasks.task import Outcomes
from trader_jax.training.tasks.text_classification import ClassificationTask

# Three seeds estimate the variance poorly, so four more are trained if the gain's interval then includes zero.
ROUNDS_OF_SEEDS = (range(3), range(3, 7))


@dataclasses.dataclass(frozen=True)
class Seeds:
    """The original's test `scores` under several seeds, and the gain's 95% interval once it allows for their spread."""

    scores: list[float]
    low: float
    high: float


def allow_for_seeds(task: ClassificationTask, original: TextProblem, gain: Interval, test: Dataset) -> Seeds | None:
    """Trains the original again with other seeds. None if the gain is unclear anyway, or no new RNN is built."""
    problem = original.problem
    if problem.start.keeps_weights or gain.low <= 0 <= gain.high:
        return None

    def test_outcomes(network: TableModel) -> Outcomes:
        return evaluate_model(task, original.text_model(Repair(network)), test)

    outcomes = [test_outcomes(network_to_repair(problem))] if problem.start.network is None else []
    for numbers in ROUNDS_OF_SEEDS:
        outcomes += map(test_outcomes, train_other_seeds(problem, numbers))
        scores = [task.main_score(each) for each in outcomes]
        pairs = [paired_gain(task, first, second, test) for first, second in itertools.combinations(outcomes, 2)]
        _, low, high = with_seed_noise(gain, np.array(scores), pairs)
        if not low <= 0 <= high:
            break
    return Seeds(scores, low, high)


def train_other_seeds(problem: Problem, numbers: Iterable[int]) -> list[TableModel]:
    """For each number, the baseline RNN from other initial weights and with its rows in another order."""
    start = problem.start
    schedule = problem.schedule
    runs = [
        new_rnn_run(start.rnn_architecture, start.table, problem.data, schedule, schedule.steps, f"seed {number}")
        for number in numbers
    ]
    return [fitted.params for fitted in problem.trainer.fit(runs, "Training with other seeds", keep_best=True)]
