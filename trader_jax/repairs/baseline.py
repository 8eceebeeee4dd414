"""The model before the repair, and its diagnosis. Each function trains or computes once for a problem.

A `Problem` holds the starting network, the training and validation rows, and the options of one repair.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

from trader_jax.diagnosis.analysis import Diagnosis
from trader_jax.diagnosis.pipeline import diagnose_network
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.retraining import on_all_rows, retraining_run
from trader_jax.training.loop import Fitted
from trader_jax.training.plain import WEIGHT_AVERAGING, new_rnn_run, plain_run
from trader_jax.training.step import Optimizer

Value = TypeVar("Value")


def once_per_problem(compute: Callable[[Problem], Value]) -> Callable[[Problem], Value]:
    """Keeps a function's result in the problem's cache."""

    @functools.wraps(compute)
    def cached(problem: Problem) -> Value:
        if compute.__name__ not in problem.cache:
            problem.cache[compute.__name__] = compute(problem)
        return problem.cache[compute.__name__]

    return cached


@once_per_problem
def train_baseline(problem: Problem) -> Fitted:
    """A new RNN after plain training on the training rows, at its best step on the validation rows."""
    schedule = problem.schedule
    run = new_rnn_run(problem.start.rnn_architecture, problem.start.table, problem.data, schedule, schedule.steps)
    return problem.trainer.fit([run], keep_best=True)[0]


def network_to_repair(problem: Problem) -> TableModel:
    """The user's network, or else the baseline, which is trained for that. Neither has seen the validation rows."""
    return train_baseline(problem).params if problem.start.network is None else problem.start.network


@once_per_problem
def train_original(problem: Problem) -> Repair:
    """What a repair has to beat: the user's network, or the baseline refitted on the training and validation rows."""
    if not problem.refits:
        return Repair(network_to_repair(problem))
    baseline = train_baseline(problem)
    run = on_all_rows(problem, retraining_run(problem, problem.start.table, baseline.step))
    (refitted,) = problem.trainer.fit([run], "Training the original")
    return Repair(refitted.params, Details(steps=run.steps), lambda: baseline.params)


def keep_original(problem: Problem, details: Details) -> Repair:
    """The result of a method that found nothing better than the original."""
    return dataclasses.replace(train_original(problem), details=details)


@once_per_problem
def retrain_plainly(problem: Problem) -> Repair:
    """The user's network after plain training on the training rows. It is the control for a repair's new rows."""
    if not problem.start.keeps_weights:
        return Repair(train_baseline(problem).params)
    schedule = problem.schedule
    rate = schedule.learning_rate
    if problem.start.pretrained:
        optimizer = Optimizer(rate, rate, decay_steps=schedule.steps)
    else:
        optimizer = Optimizer(rate, rate, averaging=WEIGHT_AVERAGING)
    run = plain_run(network_to_repair(problem), problem.data, schedule, schedule.steps)
    (best,) = problem.trainer.fit([dataclasses.replace(run, optimizer=optimizer)], "Training plainly", keep_best=True)
    return Repair(best.params)


@once_per_problem
def diagnose_problem(problem: Problem) -> Diagnosis | None:
    """TRADER's diagnosis on the validation rows. None for a network that does not expose its hidden states."""
    network = network_to_repair(problem)
    if not network.state_blocks:
        return None
    return diagnose_network(problem.options.diagnosis, network, problem.data.validation, problem.progress)
