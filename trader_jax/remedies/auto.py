"""`auto`: the best of a few strong recipes, or the original if none beats it. Its budget is counted in steps."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from trader_jax.networks.rnn import RNNClassifier
from trader_jax.remedies.problem import Problem, Repair
from trader_jax.remedies.recipes import (
    RECIPES,
    RELIABLE_VALIDATION,
    Attempt,
    attempt,
    recipe_steps,
    refit,
    train_recipe,
)
from trader_jax.stats.partition import deal
from trader_jax.stats.scores import scores
from trader_jax.training.inference import predictions

CANDIDATES = ("distilled", "adversarial")
INNER_FOLDS = 3
# Inner runs take this share of the epochs. By then a recipe has most of its accuracy.
INNER_EPOCHS = 0.5
# Macro-F1 counts this much beside accuracy, so that a recipe does not win by giving up a rare class.
F1_WEIGHT = 0.2


class Entry(NamedTuple):
    """A candidate's scores on rows that it was not trained on, and its steps on the training split."""

    scores: dict[str, float]
    steps: int
    model: RNNClassifier | None = None


def auto(problem: Problem) -> Repair:
    # A given model has seen the training rows, so only the validation rows can judge it.
    inner = len(problem.validation) < RELIABLE_VALIDATION and problem.given is None
    entries = _cross_validate(problem) if inner else _validate(problem)
    # The original comes first, and so wins a tie.
    name = max(
        entries, key=lambda name: entries[name].scores["accuracy"] + F1_WEIGHT * entries[name].scores["macro_f1"]
    )
    details = {
        "chosen_method": name,
        "chosen_by": "inner cross-validation" if inner else "validation split",
        "candidates": [{"method": own, **entry.scores} for own, entry in entries.items()],
        "chosen": list(entries).index(name),
    }
    if name == "original":
        return problem.original._replace(details=details | {"kept_original": "No method beat it on held-out rows."})
    recipe, (_, steps, model) = RECIPES[name], entries[name]

    def before_refit() -> RNNClassifier:
        return train_recipe(problem, recipe, problem.train, steps, "Training") if model is None else model

    return Repair(refit(problem, recipe, steps), details, before_refit)


def _validate(problem: Problem) -> dict[str, Entry]:
    def entry(model: RNNClassifier, steps: int) -> Entry:
        return Entry(scores(problem.validation.labels, predictions(model, problem.validation)), steps, model)

    attempts = [attempt(problem, RECIPES[name], problem.train, recipe_steps(problem)) for name in CANDIDATES]
    reliable = len(problem.validation) >= RELIABLE_VALIDATION
    fitted = problem.fit([each.trial for each in attempts], "Trying methods", validate=reliable)
    tried = zip(CANDIDATES, attempts, fitted, strict=True)
    return {"original": entry(problem.model, 0)} | {
        name: entry(each.finish(best.params), best.step) for name, each, best in tried
    }


def _cross_validate(problem: Problem) -> dict[str, Entry]:
    """Every training and validation row is predicted once by each candidate."""
    rows, steps = problem.all_rows, recipe_steps(problem)
    fold_of = deal(rows.labels, rows.copies(), [1 / INNER_FOLDS] * INNER_FOLDS, problem.options.seed)
    held_out = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
    parts = [rows.take(np.flatnonzero(fold_of != fold)) for fold in np.unique(fold_of)]
    plain = problem.new_model(problem.table, problem.scaled_steps(problem.baseline.step, parts[0]))
    inner_steps = problem.scaled_steps(math.ceil(INNER_EPOCHS * steps), parts[0])
    attempts = {"original": [Attempt(dataclasses.replace(plain, corpus=part)) for part in parts]}
    attempts |= {name: [attempt(problem, RECIPES[name], part, inner_steps) for part in parts] for name in CANDIDATES}
    fitted = iter(problem.fit([each.trial for own in attempts.values() for each in own], "Cross-validating methods"))
    entries = {}
    for name, own in attempts.items():
        predicted = np.zeros(len(rows), int)
        for each, numbers in zip(own, held_out, strict=True):
            predicted[numbers] = predictions(each.finish(next(fitted).params), rows.take(numbers))
        entries[name] = Entry(scores(rows.labels, predicted), steps)
    return entries
