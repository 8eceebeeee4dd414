"""The candidates for a network that need only token ids."""

import dataclasses
import functools
from collections.abc import Callable

import jax

from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import keep_original, network_to_repair, train_original
from trader_jax.repairs.candidates.attempts import Logits, network_attempt, trained_attempt, with_validation_rows
from trader_jax.repairs.methods.recipes import RECIPES, Recipe, RecipeRun, recipe_run, recipe_steps
from trader_jax.repairs.methods.trader import trader
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.search import TUNED, Attempt, Candidate
from trader_jax.training.fine_tuning import MIN_STEPS, FineTuner
from trader_jax.training.plain import plain_run

ORIGINAL = "original"
ORIGINAL_KEPT = "The model was left as it is."
RECIPE_DESCRIPTIONS = {
    "distilled": "It was trained with dropout, adversarial noise and a linear model's answers, its word vectors too.",
    "adversarial": "It was trained with dropout and adversarial noise, its word vectors too.",
}
# A pre-trained network trains in rounds of one epoch, but of at most so many steps.
MAX_FINE_TUNING_STEPS = 1000
# The setting of the TRADER authors, with the noise scaled to the table.
REGULATION_THETA = "10%"
REGULATION_EPSILON = 0.2


def original(problem: Problem, logits: Logits | None = None) -> Candidate[Repair]:
    """A network that was trained here was stopped at its best step on the validation rows, which flatters it."""

    def fit() -> Attempt[Repair]:
        network = network_to_repair(problem)
        scored = network_attempt(problem, network, lambda: network, moves_thresholds=False, logits=logits)
        return Attempt(scored.metrics, lambda: keep_original(problem, Details()))

    return Candidate(ORIGINAL, ORIGINAL_KEPT, fit, 0.0 if problem.start.keeps_weights else TUNED)


def thresholds(problem: Problem, logits: Logits | None = None) -> Candidate[Repair]:
    def fit() -> Attempt[Repair]:
        network = network_to_repair(problem)
        return network_attempt(
            problem, network, lambda: train_original(problem).model, moves_thresholds=True, logits=logits
        )

    return Candidate("thresholds", "The thresholds between its classes were moved.", fit, TUNED)


def longer_training(problem: Problem) -> Candidate[Repair]:
    """Plain training of a small network, from its own weights."""

    def fit() -> Attempt[Repair]:
        run = plain_run(network_to_repair(problem), problem.data, problem.schedule, problem.schedule.steps)
        return trained_attempt(problem, RecipeRun(run), "Training for longer")

    return Candidate("longer_training", "It was trained for longer.", fit, TUNED)


def regulation(problem: Problem) -> Candidate[Repair]:
    """TRADER's method, with one setting in place of its search."""

    def fit() -> Attempt[Repair]:
        options = problem.options
        epsilon = options.regulation.epsilon or REGULATION_EPSILON * float(problem.start.table.std())
        options = dataclasses.replace(
            options,
            diagnosis=dataclasses.replace(options.diagnosis, theta=options.diagnosis.theta or REGULATION_THETA),
            regulation=dataclasses.replace(options.regulation, epsilon=epsilon),
        )
        repair = trader(dataclasses.replace(problem, options=options))
        return network_attempt(problem, repair.without_validation(), lambda: repair.model)

    description = "Its word vectors were trained against noise on the faulty dimensions of its state (TRADER)."
    return Candidate("trader", description, fit, TUNED)


def by_recipe(problem: Problem, name: str) -> Candidate[Repair]:
    fit = functools.partial(recipe_attempt, problem, RECIPES[name], recipe_steps(problem), f"Training {name}")
    return Candidate(name, RECIPE_DESCRIPTIONS[name], fit)


def recipe_attempt(problem: Problem, recipe: Recipe, steps: int, stage: str) -> Attempt[Repair]:
    return trained_attempt(problem, recipe_run(problem, recipe, problem.data.train, steps), stage)


def fine_tuning(problem: Problem, start: Callable[[], TableModel]) -> Candidate[Repair]:
    """More fine-tuning of a pre-trained network, from the weights that `start` gives."""
    return Candidate("longer_training", "It was fine-tuned further.", lambda: fine_tuning_attempt(problem, start()))


def fine_tuning_attempt(problem: Problem, start: TableModel, number: int = 0) -> Attempt[Repair]:
    """Round `number` of fine-tuning."""
    training = problem.options.training
    tuner = FineTuner(
        problem.data.link,
        training.batch_size,
        training.learning_rate,
        trains_table=True,
        progress=problem.progress,
        checkpointer=problem.checkpointer,
    )
    steps = training.steps or min(max(tuner.steps_for(1, len(problem.data.train)), MIN_STEPS), MAX_FINE_TUNING_STEPS)
    key = problem.schedule.key(f"fine-tuning {number}")
    network = tuner.fit(start, problem.data.train, steps, key, "Fine-tuning")

    def refit() -> TableModel:
        rows = with_validation_rows(problem)
        return tuner.fit(network, rows, steps, jax.random.fold_in(key, 1), "Adding the validation rows")

    train_on = None if training.steps else functools.partial(fine_tuning_attempt, problem, network, number + 1)
    return network_attempt(problem, network, refit, train_on)
