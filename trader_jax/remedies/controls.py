"""Controls for `trader`: the same procedure with one of its ideas taken away."""

import jax
import numpy as np

from trader_jax.remedies.problem import Problem, Repair
from trader_jax.remedies.trader import regulate_each, sample_candidates, search, unchanged
from trader_jax.tasks.classification import CrossEntropy


def finetune(problem: Problem) -> Repair:
    """The same steps on the table, without noise."""
    (tuned,) = regulate_each(problem, [CrossEntropy()], problem.regulation_steps)
    model = problem.fit([problem.retraining(tuned, problem.steps)], "Retraining", validate=True)[0].params
    return Repair(model, {})


def random_dims(problem: Problem) -> Repair:
    """Each candidate perturbs as many dimensions as in `trader`, drawn at random."""
    if problem.diagnosis.outcome != "diagnosed":
        return unchanged(problem)
    random = np.random.default_rng(np.asarray(jax.random.key_data(problem.key("random dimensions"))))
    return search(
        problem, [each._replace(faulty=random.permutation(each.faulty)) for each in sample_candidates(problem)]
    )


def all_dims(problem: Problem) -> Repair:
    """Each candidate perturbs every dimension."""
    candidates = sample_candidates(problem)
    return search(problem, [each._replace(theta=None, faulty=np.ones_like(each.faulty)) for each in candidates])
