"""How large the sufficient input subsets are, and what their size alone gives away about the answer.

A subset is chosen with knowledge of the model's answer. If one class needs fewer words than another, a model that is
trained on subsets can score well by counting masks.
"""

import numpy as np
from jaxtyping import Int

from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.stats.scores import majority
from trader_jax.training.tasks.regression import RegressionTask
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.task import Outcomes, Task

Sizes = Int[np.ndarray, " rows"]
# Sizes are grouped by this many quantiles. Empty subsets always form a group of their own.
SIZE_GROUPS = 8


def size_only_outcomes(
    task: Task, model: Model, train: Dataset, train_sizes: Sizes, test: Dataset, test_sizes: Sizes
) -> Outcomes:
    """The outcomes of giving one answer to all test rows whose subsets are about equally large.

    The answer is the best constant for the training rows of that size. In a search it is a random ranking among the
    snippets of that size's queries, which is the most that the size could tell.
    """
    edges = np.unique([0, *np.quantile(train_sizes, np.arange(1, SIZE_GROUPS) / SIZE_GROUPS, method="lower")])
    train_groups = np.searchsorted(edges, train_sizes)
    test_groups = np.searchsorted(edges, test_sizes)
    outcomes = []
    for group in np.unique(test_groups):
        alike = np.flatnonzero(train_groups == group)
        known = train.take(alike) if len(alike) else train
        outcomes.append(_constant_outcomes(task, model, known, test.take(np.flatnonzero(test_groups == group))))
    return np.concatenate(outcomes)[np.argsort(np.argsort(test_groups, kind="stable"))]


def empty_by_class(task: Task, model: Model, rows: Dataset, sizes: Sizes) -> dict[str, float] | None:
    """For a classifier, the share of each true class's rows whose subset is empty."""
    if not task.single_label:
        return None
    targets = task.targets(model, rows)
    return {model.labels[label]: float((sizes[targets == label] == 0).mean()) for label in np.unique(targets)}


def _constant_outcomes(task: Task, model: Model, train: Dataset, test: Dataset) -> Outcomes:
    if task.single_label:
        return stack_outcomes(task.targets(model, test), majority(task.targets(model, train), len(test)))
    if isinstance(task, RegressionTask):
        return stack_outcomes(task.targets(model, test), task.targets(model, train).mean())
    return task.baselines.floor_outcomes(model, train, test)
