"""`auto`: the best of a few strong recipes, or the original if none beats it. Its budget is counted in steps."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from trader_jax.models.inference import outputs
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.attempts import Attempt, attempt
from trader_jax.repairs.outcome import Details, MethodCandidate, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.recipes import RECIPES, RELIABLE_VALIDATION, finish_recipe, recipe_steps
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.held_out import held_out_scores, merit_of

CANDIDATES = ("distilled", "adversarial")
PRETRAINED_CANDIDATES = (*CANDIDATES, "table_only")
INNER_FOLDS = 3
# Inner runs take this share of the epochs. By then a recipe has most of its accuracy.
INNER_EPOCHS = 0.5


class Entry(NamedTuple):
    """A candidate's scores on rows that it was not trained on, and its steps on the training split."""

    method: str
    scores: Mapping[str, float]
    steps: int
    model: TableModel | None = None


def auto(problem: Problem) -> Repair:
    # A given model has seen the training rows, so only the validation rows can judge it.
    inner = len(problem.validation) < RELIABLE_VALIDATION and problem.given is None
    entries = _cross_validate(problem) if inner else _validate(problem)
    # The original comes first, and so wins a tie. Of the models, only the leader's is held on to.
    best, place = next(entries), 0
    tried = [MethodCandidate(best.method, **best.scores)]
    for entry in entries:
        if merit_of(entry.scores, problem.options.optimize) > merit_of(best.scores, problem.options.optimize):
            best, place = entry, len(tried)
        tried.append(MethodCandidate(entry.method, **entry.scores))
    details = Details(best.method, "inner cross-validation" if inner else "validation split", tuple(tried), place)
    if best.method == "original":
        details = dataclasses.replace(details, kept_original="No method beat it on held-out rows.")
        return dataclasses.replace(problem.original, details=details)
    return finish_recipe(problem, RECIPES[best.method], details, best.steps, best.model)


def _validate(problem: Problem) -> Iterator[Entry]:
    def entry(method: str, model: TableModel, steps: int) -> Entry:
        scores = held_out_scores(outputs(model, problem.validation), problem.validation.labels, problem.link)
        return Entry(method, scores, steps, model)

    yield entry("original", problem.model, 0)
    reliable = len(problem.validation) >= RELIABLE_VALIDATION
    for names in problem.in_turns(PRETRAINED_CANDIDATES if problem.pretrained else CANDIDATES):
        attempts = [attempt(problem, RECIPES[name], problem.train, recipe_steps(problem)) for name in names]
        fitted = problem.fit([each.trial for each in attempts], "Trying methods", validate=reliable)
        for name, each, best in zip(names, attempts, fitted, strict=True):
            yield entry(name, each.finish(best.params), best.step)


def _cross_validate(problem: Problem) -> Iterator[Entry]:
    """Every training and validation row is predicted once by each candidate, which has not seen its label."""
    rows, steps = problem.all_rows, recipe_steps(problem)
    resampler = problem.resampler or Resampler(rows.copies())
    fold_of = resampler.folds(_strata(rows.labels), INNER_FOLDS, problem.options.seed)
    held_out = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
    parts = [rows.take(np.flatnonzero(fold_of != fold)) for fold in np.unique(fold_of)]
    starts = list(zip(parts, map(np.asarray, problem.vectors_for(parts)), strict=True))
    plain_steps = problem.scaled_steps(problem.baseline.step, parts[0])
    inner_steps = problem.scaled_steps(math.ceil(INNER_EPOCHS * steps), parts[0])

    plain = [dataclasses.replace(problem.new_model(table, plain_steps), corpus=part) for part, table in starts]
    attempts = {"original": [Attempt(trial) for trial in plain]}
    for name in CANDIDATES:
        attempts[name] = [attempt(problem, RECIPES[name], part, inner_steps, table) for part, table in starts]
    trials = [each.trial for folds in attempts.values() for each in folds]
    fitted = iter(problem.fit(trials, "Cross-validating methods"))
    labels = rows.labels[np.concatenate(held_out)]
    for name, folds in attempts.items():
        models = (each.finish(next(fitted).params) for each in folds)
        logits = [outputs(model, rows.take(numbers)) for model, numbers in zip(models, held_out, strict=True)]
        yield Entry(name, held_out_scores(np.concatenate(logits), labels, problem.link), steps)


def _strata(labels: Int[np.ndarray, "texts *classes"]) -> Int[np.ndarray, " texts"]:
    """Each text's class, or the rarest of its labels."""
    return labels if labels.ndim == 1 else (labels / np.maximum(labels.sum(axis=0), 1)).argmax(axis=1)
