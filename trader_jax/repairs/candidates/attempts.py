"""Scores a candidate's network on the validation rows, and says how it is trained on and finished."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.data.corpus import Corpus
from trader_jax.models.inference import outputs
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.methods.recipes import RELIABLE_VALIDATION_ROWS, RecipeRun
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.retraining import final_repair
from trader_jax.repairs.search import Attempt
from trader_jax.repairs.thresholds import adjust_logits, best_offsets, has_adjustable_logits
from trader_jax.training.tasks.losses import Softmax
from trader_jax.training.tasks.selection import held_out_scores

Logits = Float[np.ndarray, "rows classes"]

# A run is trained on only if its best step lay beyond this share of it.
STILL_LEARNING = 0.7
# To take in the validation rows, the winner is trained on for this share of its steps.
REFIT_SHARE = 0.5


def network_attempt(
    problem: Problem,
    network: TableModel,
    refit: Callable[[], TableModel],
    train_on: Callable[[], Attempt[Repair]] | None = None,
    *,
    moves_thresholds: bool | None = None,
    logits: Logits | None = None,
) -> Attempt[Repair]:
    """Scores a network that has not seen the validation rows.

    Args:
        problem: Its rows and options.
        network: The network.
        refit: Gives it with the validation rows learned too, which is asked for if `problem.refits`.
        train_on: Gives it another round of training.
        moves_thresholds: Whether to shift its logits to suit the goal. By default only for another goal than accuracy.
        logits: Its logits for the validation rows, if they are known already.
    """
    data = problem.data
    goal = problem.options.auto.optimize
    if logits is None:
        logits = outputs(network, data.validation)
    classes = logits.shape[1]
    offsets = np.zeros(classes)
    wanted = goal != "accuracy" if moves_thresholds is None else moves_thresholds
    if wanted and isinstance(data.link, Softmax) and has_adjustable_logits(network, classes):
        offsets = best_offsets(logits, data.validation.labels, _class_sizes(data.train, classes), goal)

    def moved(network: TableModel) -> TableModel:
        return adjust_logits(network, 1.0, offsets) if offsets.any() else network

    note = f"The classes' thresholds were moved to suit --optimize={goal} on the validation rows."
    details = Details(note=note if offsets.any() and goal != "accuracy" else None)
    return Attempt(
        held_out_scores(logits + offsets, data.validation.labels, data.link),
        functools.partial(final_repair, problem, details, lambda: moved(network), lambda: moved(refit())),
        train_on,
    )


def trained_attempt(problem: Problem, recipe_run: RecipeRun, stage: str) -> Attempt[Repair]:
    """Trains a small network. With enough validation rows, its best step on them is kept."""
    run, to_network = recipe_run
    stops_early = len(problem.data.validation) >= RELIABLE_VALIDATION_ROWS
    (fitted,) = problem.trainer.fit([run], stage, keep_best=stops_early)
    next_run = dataclasses.replace(run, params=fitted.params, key=jax.random.fold_in(run.key, 1))

    def refit() -> TableModel:
        steps = max(round(REFIT_SHARE * fitted.step), 1)
        last_run = dataclasses.replace(next_run, corpus=with_validation_rows(problem), steps=steps)
        return to_network(problem.trainer.fit([last_run], "Adding the validation rows")[0].params)

    # The user's number of steps is never exceeded.
    may_gain = fitted.step > STILL_LEARNING * run.steps and not problem.options.training.steps
    train_on = functools.partial(trained_attempt, problem, RecipeRun(next_run, to_network), stage)
    return network_attempt(problem, to_network(fitted.params), refit, train_on if may_gain else None)


def with_validation_rows(problem: Problem) -> Corpus:
    """The training and validation rows. Where the former have soft targets, the latter's labels become such."""
    data = problem.data
    validation = data.validation
    if data.train.labels.dtype.kind == "f":
        targets = data.link.targets(validation.labels, data.train.labels.shape[1])  # type: ignore[arg-type]
        validation = validation.relabelled(np.asarray(targets, np.float32))
    return data.train + validation.take(np.tile(np.arange(len(validation)), problem.validation_repeats or 1))


def _class_sizes(corpus: Corpus, classes: int) -> Float[np.ndarray, " classes"]:
    labels = corpus.labels
    return np.bincount(labels, minlength=classes) if labels.ndim == 1 else labels.sum(axis=0)
