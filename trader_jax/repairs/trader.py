"""TRADER as its paper describes it, and as its authors ran it.

An RNN is retrained on its regulated table. Any other model keeps all its other weights, so that one tensor changes.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.corpus import Corpus
from trader_jax.diagnosis.divergence import faulty_dimensions
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.outcome import Details, NoiseCandidate, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.regulation import DivergenceLoss
from trader_jax.training.loop import Trial
from trader_jax.training.step import Objective, Optimizer

ARTIFACT_STEPS = 500
ARTIFACT_EPSILON = 0.1
# Where no retraining follows, the table's step size is this share of its deviation.
RELATIVE_RATE = 0.005
EVERY_DIMENSION = "100%"
NO_STATES = "This model cannot give its states, so there is no diagnosis"


class Candidate(NamedTuple):
    theta: float | str
    epsilon: float
    faulty: Bool[np.ndarray, " state"]


def trader(problem: Problem) -> Repair:
    """Regulates the table for each sampled θ and ε, and keeps the best on validation."""
    if nothing_faulty(problem):
        return unchanged(problem)
    return _noted(problem, search(problem, sample_candidates(problem)))


def trader_artifact(problem: Problem) -> Repair:
    """The top tenth of the dimensions, ε = 0.1, 500 steps a phase, and the last step's weights."""
    if nothing_faulty(problem):
        return unchanged(problem)
    options, scores = problem.options, dimension_scores(problem)
    theta = EVERY_DIMENSION if problem.diagnosis is None else options.theta or "10%"
    faulty, epsilon = faulty_dimensions(scores, theta), ARTIFACT_EPSILON if options.epsilon is None else options.epsilon
    regulation = _regulation(problem, DivergenceLoss(faulty, epsilon, artifact=True))

    def run(corpus: Corpus) -> TableModel:
        trial = dataclasses.replace(regulation, corpus=corpus, steps=options.regulation_steps or ARTIFACT_STEPS)
        regulated = problem.fit([trial], "Regulating")[0].params
        if problem.architecture is None:
            return regulated
        trial = problem.retraining(regulated.table[...], options.steps or ARTIFACT_STEPS)
        trial = dataclasses.replace(trial, corpus=corpus, optimizer=Optimizer(problem.rate))
        return problem.fit([trial], "Retraining")[0].params

    details = Details(theta=theta, epsilon=epsilon, faulty=tuple(np.flatnonzero(faulty).tolist()))
    return _noted(problem, problem.finish(details, lambda: run(problem.train), lambda: run(problem.all_rows)))


def nothing_faulty(problem: Problem) -> bool:
    return problem.diagnosis is not None and problem.diagnosis.outcome != "diagnosed"


def unchanged(problem: Problem) -> Repair:
    details = Details(kept_original="The diagnosis found no dimension to regulate.")
    return dataclasses.replace(problem.original, details=details)


def _noted(problem: Problem, repair: Repair) -> Repair:
    if problem.diagnosis is not None:
        return repair
    note = f"{NO_STATES}. Every input dimension got noise, as with --method=all_dims."
    return dataclasses.replace(repair, details=dataclasses.replace(repair.details, note=note))


def dimension_scores(problem: Problem) -> Float[np.ndarray, " state"]:
    """The scores of the dimensions that can take noise: an RNN's whole state, and any other model's inputs."""
    inputs = problem.table.shape[1]
    if problem.diagnosis is None:
        return np.ones(inputs)
    return problem.diagnosis.scores[: inputs if problem.architecture is None else None]


def _deviation(problem: Problem) -> float:
    return float(np.asarray(problem.vectors)[problem.train.used_ids()].std())


def sample_candidates(problem: Problem) -> list[Candidate]:
    """θ is uniform over the scores' range, and ε up to the table's deviation. Each takes one draw from each stratum."""
    options, scores, random = problem.options, dimension_scores(problem), problem.random("candidates")
    fixed_theta = EVERY_DIMENSION if problem.diagnosis is None else options.theta
    count = 1 if fixed_theta is not None and options.epsilon is not None else options.candidates
    places, sizes = ((random.permutation(count) + random.uniform(size=count)) / count for _ in range(2))
    candidates = []
    for place, size in zip(places, sizes * _deviation(problem), strict=True):
        theta = fixed_theta or float(scores.min() + place * np.ptp(scores))
        epsilon = float(size) if options.epsilon is None else options.epsilon
        candidates.append(Candidate(theta, epsilon, faulty_dimensions(scores, theta)))
    return candidates


def _regulation(problem: Problem, objective: Objective) -> Trial:
    rate = problem.rate
    if problem.architecture is None:
        rate = problem.options.learning_rate or RELATIVE_RATE * _deviation(problem)
    table_only, key = Optimizer(network_rate=None, table_rate=rate), problem.key("regulation")
    return Trial(problem.model, objective, table_only, problem.train, key, problem.regulation_steps)


def best_regulation(problem: Problem, objectives: Sequence[Objective]) -> tuple[Repair, int, list[float]]:
    """Trains the table under each objective. Gives the winner on validation, its place, and every score."""
    regulations = [_regulation(problem, objective) for objective in objectives]
    if problem.architecture is None:
        place, best, scores = problem.best_of(regulations, "Regulating")
        return Repair(best.params), place, scores

    tables = [fitted.params.table[...] for fitted in problem.fit(regulations, "Regulating")]
    steps = problem.steps if len(tables) == 1 else min(problem.steps, problem.options.search_steps)
    place, best, scores = problem.best_of([problem.retraining(table, steps) for table in tables], "Retraining")
    if steps < problem.steps:
        (best,) = problem.fit([problem.retraining(tables[place], problem.steps)], "Retraining the best", validate=True)
    refit = functools.partial(_refit, problem, regulations[place], best.step)
    return problem.finish(Details(), lambda: best.params, refit), place, scores


def _refit(problem: Problem, regulation: Trial, retraining_steps: int) -> TableModel:
    (regulated,) = problem.fit([problem.on_all_rows(regulation, regulation.steps)], "Regulating on all rows")
    retraining = problem.retraining(regulated.params.table[...], retraining_steps)
    return problem.fit([problem.on_all_rows(retraining, retraining_steps)], "Refitting")[0].params


def search(problem: Problem, candidates: Sequence[Candidate]) -> Repair:
    repair, place, scores = best_regulation(problem, [DivergenceLoss(each.faulty, each.epsilon) for each in candidates])
    tried = tuple(
        NoiseCandidate(theta, epsilon, int(faulty.sum()), *problem.accuracy_or_f1(score))
        for (theta, epsilon, faulty), score in zip(candidates, scores, strict=True)
    )
    theta, epsilon, faulty = candidates[place]
    dimensions = tuple(np.flatnonzero(faulty).tolist())
    details = Details(candidates=tried, chosen=place, theta=theta, epsilon=epsilon, faulty=dimensions)
    return dataclasses.replace(repair, details=details)
