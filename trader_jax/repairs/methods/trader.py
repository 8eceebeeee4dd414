"""TRADER (Tao et al., ICSE 2020), as its paper describes it and as its authors' code runs it.

The diagnosis scores each dimension of the model's hidden state by its link to misclassifications. Those above a
threshold θ are "faulty", and get noise of standard deviation ε while the embedding table alone is trained
("regulation"). An RNN is then retrained on the new table. Any other network keeps all its other weights.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.corpus import Corpus
from trader_jax.diagnosis.divergence import faulty_dimensions
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import diagnose_problem, keep_original, network_to_repair, once_per_problem
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.outcome import Details, NoiseCandidate, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.regulation import DivergenceLoss, FixedNoiseLoss, noisy_blocks
from trader_jax.repairs.retraining import (
    BestRun,
    accuracy_or_f1,
    final_repair,
    on_all_rows,
    retraining_run,
    train_and_pick_best,
)
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Objective, Optimizer

# The settings in the authors' published code (the paper's "artifact").
ARTIFACT_STEPS = 500
ARTIFACT_EPSILON = 0.1
# Where no retraining follows, the table's learning rate is this share of its standard deviation.
RELATIVE_RATE = 0.005
EVERY_DIMENSION = "100%"
NO_STATES = "This model cannot give its states, so there is no diagnosis"
NOTHING_TO_REGULATE = Details(kept_original="The diagnosis found no dimension to regulate.")


class NoiseSetting(NamedTuple):
    """A threshold, the deviation of the noise, and the dimensions that get it."""

    theta: float | str
    epsilon: float
    faulty: Bool[np.ndarray, " state"]


@METHODS.register("trader")
@once_per_problem
def trader(problem: Problem) -> Repair:
    """Regulates the table for each sampled θ and ε, and keeps the best on the validation rows."""
    if nothing_faulty(problem):
        return keep_original(problem, NOTHING_TO_REGULATE)
    return _note_missing_diagnosis(problem, search_noise(problem, sample_noise_settings(problem)))


@METHODS.register("trader_literal")
def trader_literal(problem: Problem) -> Repair:
    """Algorithm 2 to the letter: ε is a variance from (0, 1), λ a variance, and one noise vector serves all words."""
    if nothing_faulty(problem):
        return keep_original(problem, NOTHING_TO_REGULATE)
    settings = sample_noise_settings(problem, deviation_at=np.sqrt)
    blocks = noisy_blocks(network_to_repair(problem))
    random = problem.schedule.random("fixed noise")
    objectives = [FixedNoiseLoss.drawn(blocks, each.faulty, each.epsilon, random) for each in settings]
    return _note_missing_diagnosis(problem, search_noise(problem, settings, objectives))


@METHODS.register("trader_artifact")
def trader_artifact(problem: Problem) -> Repair:
    """The authors' code: the top tenth of the dimensions, ε = 0.1, 500 steps a phase, and the last step's weights."""
    if nothing_faulty(problem):
        return keep_original(problem, NOTHING_TO_REGULATE)
    options = problem.options
    theta = _fixed_theta(problem) or "10%"
    faulty = faulty_dimensions(_dimension_scores(problem), theta)
    epsilon = ARTIFACT_EPSILON if options.regulation.epsilon is None else options.regulation.epsilon
    regulation = _regulation_run(problem, DivergenceLoss(faulty, epsilon, artifact=True))

    def train_on(corpus: Corpus) -> TableModel:
        steps = options.regulation.regulation_steps or ARTIFACT_STEPS
        run = dataclasses.replace(regulation, corpus=corpus, steps=steps)
        regulated = problem.trainer.fit([run], "Regulating")[0].params
        if not problem.start.is_rnn:
            return regulated
        run = retraining_run(problem, regulated.table[...], options.training.steps or ARTIFACT_STEPS)
        run = dataclasses.replace(run, corpus=corpus, optimizer=Optimizer(problem.schedule.learning_rate))
        return problem.trainer.fit([run], "Retraining")[0].params

    details = Details(theta=theta, epsilon=epsilon, faulty=tuple(np.flatnonzero(faulty).tolist()))
    data = problem.data
    repair = final_repair(problem, details, lambda: train_on(data.train), lambda: train_on(data.all_rows))
    return _note_missing_diagnosis(problem, repair)


def nothing_faulty(problem: Problem) -> bool:
    """Whether the diagnosis ran, and could not score the dimensions."""
    diagnosis = diagnose_problem(problem)
    return diagnosis is not None and diagnosis.outcome != "diagnosed"


def sample_noise_settings(
    problem: Problem, deviation_at: Callable[[np.ndarray], np.ndarray] | None = None
) -> list[NoiseSetting]:
    """A Latin hypercube sample: θ over the range of the scores, and ε from 0 to the table's standard deviation.

    `deviation_at` gives ε for uniform draws from (0, 1) in another way.
    """
    options = problem.options.regulation
    scores = _dimension_scores(problem)
    fixed_theta = _fixed_theta(problem)
    count = 1 if fixed_theta is not None and options.epsilon is not None else options.candidates
    random = problem.schedule.random("candidates")

    def stratified_draws() -> Float[np.ndarray, " count"]:
        return (random.permutation(count) + random.uniform(size=count)) / count

    thetas = scores.min() + stratified_draws() * np.ptp(scores)
    draws = stratified_draws()
    epsilons = deviation_at(draws) if deviation_at else draws * _table_deviation(problem)
    settings = []
    for drawn_theta, drawn_epsilon in zip(thetas.tolist(), epsilons.tolist(), strict=True):
        theta = fixed_theta or drawn_theta
        epsilon = drawn_epsilon if options.epsilon is None else options.epsilon
        settings.append(NoiseSetting(theta, epsilon, faulty_dimensions(scores, theta)))
    return settings


def search_noise(problem: Problem, settings: Sequence[NoiseSetting], objectives: Sequence[Objective] = ()) -> Repair:
    """Regulates the table under each setting, or its objective, and keeps the best on the validation rows."""
    objectives = objectives or [DivergenceLoss(each.faulty, each.epsilon) for each in settings]
    repair, best = best_regulation(problem, objectives)
    tried = tuple(
        NoiseCandidate(each.theta, each.epsilon, int(each.faulty.sum()), *accuracy_or_f1(problem, score))
        for each, score in zip(settings, best.scores, strict=True)
    )
    theta, epsilon, faulty = settings[best.position]
    dimensions = tuple(np.flatnonzero(faulty).tolist())
    details = Details(candidates=tried, chosen=best.position, theta=theta, epsilon=epsilon, faulty=dimensions)
    return dataclasses.replace(repair, details=details)


def best_regulation(problem: Problem, objectives: Sequence[Objective]) -> tuple[Repair, BestRun]:
    """Trains the table under each objective, and an RNN on each of those tables. The best on validation wins."""
    trainer = problem.search_trainer
    regulations = [_regulation_run(problem, objective) for objective in objectives]
    if not problem.start.is_rnn:
        best = train_and_pick_best(problem, regulations, "Regulating")
        return Repair(best.fitted.params), best

    tables = [fitted.params.table[...] for fitted in trainer.fit(regulations, "Regulating")]
    full_steps = problem.schedule.steps
    search_steps = full_steps if len(tables) == 1 else min(full_steps, problem.options.regulation.search_steps)
    best = train_and_pick_best(problem, [retraining_run(problem, each, search_steps) for each in tables], "Retraining")
    winner = best.fitted
    if search_steps < full_steps:
        run = retraining_run(problem, tables[best.position], full_steps)
        (winner,) = trainer.fit([run], "Retraining the best", keep_best=True)

    def refit() -> TableModel:
        (regulated,) = trainer.fit([on_all_rows(problem, regulations[best.position])], "Regulating on all rows")
        retraining = retraining_run(problem, regulated.params.table[...], winner.step)
        return trainer.fit([on_all_rows(problem, retraining)], "Refitting")[0].params

    repair = final_repair(problem, Details(), lambda: winner.params, refit)
    return dataclasses.replace(repair, searched=best.networks), best


def _regulation_run(problem: Problem, objective: Objective) -> TrainingRun:
    """Training of the table alone."""
    schedule = problem.schedule
    if problem.start.is_rnn:
        rate = schedule.learning_rate
    else:
        rate = problem.options.training.learning_rate or RELATIVE_RATE * _table_deviation(problem)
    default_steps = schedule.steps_for_epochs(1, at_least=100 if problem.start.pretrained else 500, at_most=1000)
    return TrainingRun(
        network_to_repair(problem),
        objective,
        Optimizer(network_rate=None, table_rate=rate),
        problem.data.train,
        schedule.key("regulation"),
        problem.options.regulation.regulation_steps or default_steps,
    )


def _fixed_theta(problem: Problem) -> str | None:
    """θ, where it is not searched: the user gave it, or there are no scores to put a threshold on."""
    return EVERY_DIMENSION if diagnose_problem(problem) is None else problem.options.diagnosis.theta


def _dimension_scores(problem: Problem) -> Float[np.ndarray, " state"]:
    """The scores of the dimensions that can take noise: an RNN's whole state, and any other network's inputs."""
    inputs = problem.start.table.shape[1]
    diagnosis = diagnose_problem(problem)
    if diagnosis is None:
        return np.ones(inputs)
    return diagnosis.scores if problem.start.is_rnn else diagnosis.scores[:inputs]


def _table_deviation(problem: Problem) -> float:
    return float(np.asarray(problem.start.table)[problem.data.train.used_ids()].std())


def _note_missing_diagnosis(problem: Problem, repair: Repair) -> Repair:
    if diagnose_problem(problem) is not None:
        return repair
    note = f"{NO_STATES}. Every input dimension got noise, as with --method=all_dims."
    return dataclasses.replace(repair, details=dataclasses.replace(repair.details, note=note))
