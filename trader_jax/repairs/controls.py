"""Controls for `trader`: the same procedure with one of its ideas taken away."""

import numpy as np

from trader_jax.errors import UserError
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.trader import (
    EVERY_DIMENSION,
    NO_STATES,
    best_regulation,
    nothing_faulty,
    sample_candidates,
    search,
    unchanged,
)
from trader_jax.training.tasks.classification import CrossEntropy


def finetune(problem: Problem) -> Repair:
    """The same steps on the table, without noise."""
    repair, _, _ = best_regulation(problem, [CrossEntropy(problem.link)])
    return repair


def random_dims(problem: Problem) -> Repair:
    """Each candidate perturbs as many dimensions as in `trader`, drawn at random."""
    if problem.diagnosis is None:
        raise UserError(f"{NO_STATES} for random dimensions to be compared with. Use --method=finetune as the control.")
    if nothing_faulty(problem):
        return unchanged(problem)
    random = problem.random("random dimensions")
    return search(
        problem, [each._replace(faulty=random.permutation(each.faulty)) for each in sample_candidates(problem)]
    )


def all_dims(problem: Problem) -> Repair:
    """Each candidate perturbs every dimension."""
    candidates = sample_candidates(problem)
    return search(
        problem, [each._replace(theta=EVERY_DIMENSION, faulty=np.ones_like(each.faulty)) for each in candidates]
    )
