"""Whether a repair helped: whether its gain exceeds what another seed gives, and which classes got worse."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from trader_jax.checks.significance import sign_test
from trader_jax.data.dataset import Dataset
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.problem import Problem
from trader_jax.stats.intervals import Interval, with_seed_noise
from trader_jax.stats.resampling import Resampler
from trader_jax.training.plain import new_rnn_run
from trader_jax.training.tasks.scoring import evaluate_model, paired_gain
from trader_jax.training.tasks.task import Outcomes
from trader_jax.training.tasks.text_classification import ClassificationTask

# A few seeds say little of their spread, so more are trained if those leave the verdict open.
ROUNDS_OF_SEEDS = (range(3), range(3, 7))
# A class got worse if a sign test says so at this level, or if it lost both this much recall and this many texts.
SIGNIFICANCE = 0.05
LARGE_RECALL_LOSS = 0.1
MIN_LOST_TEXTS = 3


@dataclasses.dataclass(frozen=True)
class Seeds:
    """The original's test `scores` under several seeds, and the gain's 95% interval once it allows for their spread."""

    scores: list[float]
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class WorseClass:
    """A class whose recall on the test rows fell."""

    label: str
    texts: int
    recall_before: float
    recall_after: float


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


def worse_classes(labels: tuple[str, ...], before: Outcomes, after: Outcomes, resampler: Resampler) -> list[WorseClass]:
    """The classes that clearly lost, the largest loss of recall first."""
    numbers = np.arange(len(labels))
    given, old, new = (
        each.astype(bool) if each.ndim == 2 else each[:, None] == numbers
        for each in (before[:, 0], before[:, 1], after[:, 1])
    )
    worse = []
    for number in np.flatnonzero((given & old & ~new).any(axis=0)).tolist():
        rows = given[:, number]
        found_before = old[rows, number]
        found_after = new[rows, number]
        change = found_after.astype(int) - found_before
        effect = resampler.take(rows).design_effect(change)
        lost = round((change < 0).sum() / effect)
        won = round((change > 0).sum() / effect)
        if sign_test(lost, won) <= SIGNIFICANCE or (
            -change.mean() >= LARGE_RECALL_LOSS and lost - won >= MIN_LOST_TEXTS
        ):
            recalls = float(found_before.mean()), float(found_after.mean())
            worse.append(WorseClass(labels[number], int(rows.sum()), *recalls))
    return sorted(worse, key=lambda each: each.recall_after - each.recall_before)
