"""TRADER as its paper describes it, and as its authors ran it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from trader_jax.diagnosis.divergence import faulty_dimensions
from trader_jax.networks.rnn import RNNClassifier
from trader_jax.remedies.problem import Problem, Repair
from trader_jax.remedies.regulation import DivergenceLoss
from trader_jax.training.loop import Trial
from trader_jax.training.step import Objective, Optimizer

ARTIFACT_STEPS = 500
ARTIFACT_EPSILON = 0.1


class Candidate(NamedTuple):
    theta: float | str | None
    epsilon: float
    faulty: Bool[np.ndarray, " state"]


def trader(problem: Problem) -> Repair:
    """Regulates the table for each sampled θ and ε, retrains on each, and keeps the best on validation."""
    if problem.diagnosis.outcome != "diagnosed":
        return unchanged(problem)
    return search(problem, sample_candidates(problem))


def trader_artifact(problem: Problem) -> Repair:
    """The top tenth of the dimensions, ε = 0.1, 500 steps a phase, and the last step's weights."""
    if problem.diagnosis.outcome != "diagnosed":
        return unchanged(problem)
    options, faulty = problem.options, problem.diagnosis.faulty
    epsilon = ARTIFACT_EPSILON if options.epsilon is None else options.epsilon
    loss = DivergenceLoss(faulty, epsilon, artifact=True)
    (regulated,) = regulate_each(problem, [loss], options.regulation_steps or ARTIFACT_STEPS)
    trial = problem.retraining(regulated, options.steps or ARTIFACT_STEPS)
    trial = dataclasses.replace(trial, optimizer=Optimizer(problem.rate))
    model = problem.fit([trial], "Retraining")[0].params
    return Repair(
        model, {"theta": options.theta or "10%", "epsilon": epsilon, "faulty": np.flatnonzero(faulty).tolist()}
    )


def unchanged(problem: Problem) -> Repair:
    return problem.original._replace(details={"kept_original": "The diagnosis found no dimension to regulate."})


def sample_candidates(problem: Problem) -> list[Candidate]:
    """θ is uniform over the scores' range, and ε up to the table's deviation. Each takes one draw from each stratum."""
    options, scores = problem.options, problem.diagnosis.scores
    count = 1 if options.theta is not None and options.epsilon is not None else options.candidates
    random = np.random.default_rng(np.asarray(jax.random.key_data(problem.key("candidates"))))
    places, sizes = ((random.permutation(count) + random.uniform(size=count)) / count for _ in range(2))
    deviation = float(np.asarray(problem.table)[problem.train.used_ids()].std())
    candidates = []
    for place, size in zip(places, sizes, strict=True):
        theta = options.theta or float(scores.min() + place * np.ptp(scores))
        epsilon = float(size * deviation) if options.epsilon is None else options.epsilon
        candidates.append(Candidate(theta, epsilon, faulty_dimensions(scores, theta)))
    return candidates


def regulate_each(problem: Problem, objectives: Sequence[Objective], steps: int) -> list[RNNClassifier]:
    table_only = Optimizer(network_rate=None, table_rate=problem.rate)
    key = problem.key("regulation")
    trials = [Trial(problem.model, objective, table_only, problem.train, key, steps) for objective in objectives]
    return [fitted.params for fitted in problem.fit(trials, "Regulating")]


def search(problem: Problem, candidates: Sequence[Candidate]) -> Repair:
    options = problem.options
    losses = [DivergenceLoss(candidate.faulty, candidate.epsilon) for candidate in candidates]
    regulated = regulate_each(problem, losses, problem.regulation_steps)
    steps = problem.steps if len(candidates) == 1 else min(problem.steps, options.search_steps)
    retrained = problem.fit([problem.retraining(model, steps) for model in regulated], "Retraining", validate=True)
    best = int(np.argmax([fitted.score for fitted in retrained]))
    model = retrained[best].params
    if steps < problem.steps:
        trial = problem.retraining(regulated[best], problem.steps)
        model = problem.fit([trial], "Retraining the best", validate=True)[0].params
    tried = [
        {
            "theta": theta,
            "epsilon": epsilon,
            "dimensions": int(faulty.sum()),
            "validation_accuracy": problem.accuracy(fitted),
        }
        for (theta, epsilon, faulty), fitted in zip(candidates, retrained, strict=True)
    ]
    theta, epsilon, faulty = candidates[best]
    details = {"theta": theta, "epsilon": epsilon, "faulty": np.flatnonzero(faulty).tolist()}
    return Repair(model, details | {"candidates": tried, "chosen": best})
