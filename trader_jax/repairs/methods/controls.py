"""Controls: no repair at all, and `trader` with one of its ideas taken away."""

import numpy as np

from trader_jax.errors import UserError
from trader_jax.repairs.baseline import diagnose_problem, keep_original, train_original
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.methods.trader import (
    EVERY_DIMENSION,
    NO_STATES,
    NOTHING_TO_REGULATE,
    best_regulation,
    nothing_faulty,
    sample_noise_settings,
    search_noise,
)
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem
from trader_jax.training.tasks.losses import CrossEntropy


@METHODS.register("original")
def original(problem: Problem) -> Repair:
    """The model as it is."""
    return train_original(problem)


@METHODS.register("finetune")
def finetune(problem: Problem) -> Repair:
    """Trains the embedding table for as many steps as `trader`, without noise."""
    repair, _ = best_regulation(problem, [CrossEntropy(problem.data.link)])
    return repair


@METHODS.register("random_dims")
def random_dims(problem: Problem) -> Repair:
    """Adds noise to as many dimensions as `trader`, drawn at random."""
    if diagnose_problem(problem) is None:
        raise UserError(f"{NO_STATES} for random dimensions to be compared with. Use --method=finetune as the control.")
    if nothing_faulty(problem):
        return keep_original(problem, NOTHING_TO_REGULATE)
    random = problem.schedule.random("random dimensions")
    settings = sample_noise_settings(problem)
    return search_noise(problem, [each._replace(faulty=random.permutation(each.faulty)) for each in settings])


@METHODS.register("all_dims")
def all_dims(problem: Problem) -> Repair:
    """Adds noise to every dimension."""
    settings = sample_noise_settings(problem)
    return search_noise(
        problem, [each._replace(theta=EVERY_DIMENSION, faulty=np.ones_like(each.faulty)) for each in settings]
    )
