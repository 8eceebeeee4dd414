"""The methods that `auto` chooses from, and their controls."""

from trader_jax.data.corpus import Corpus
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.attempts import Recipe, attempt
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem

# With fewer validation rows, a choice on them is mostly noise.
RELIABLE_VALIDATION = 500

RECIPES = {
    "distilled": Recipe(push=True, teacher=True),
    "adversarial": Recipe(push=True),
    "regularized": Recipe(),
    "distilled_plain": Recipe(teacher=True),
    "distilled_faulty": Recipe(push=True, teacher=True, steering="faulty"),
    "distilled_random": Recipe(push=True, teacher=True, steering="random"),
    "table_only": Recipe(push=True, table_only=True),
}


def recipe_steps(problem: Problem) -> int:
    return problem.steps if problem.pretrained else problem.options.steps or problem.epochs_in_steps(6, 600, 4000)


def train_recipe(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, stage: str) -> TableModel:
    trial, finish = attempt(problem, recipe, corpus, steps)
    return finish(problem.fit([trial], stage)[0].params)


def finish_recipe(
    problem: Problem, recipe: Recipe, details: Details, steps: int, trained: TableModel | None = None
) -> Repair:
    """The recipe's final model, after as many epochs as `steps` are on the training rows. `trained` is of those."""

    def chosen() -> TableModel:
        return train_recipe(problem, recipe, problem.train, steps, "Training") if trained is None else trained

    def refit() -> TableModel:
        rows = problem.all_rows
        return train_recipe(problem, recipe, rows, problem.scaled_steps(steps, rows), "Refitting")

    return problem.finish(details, chosen, refit)


def follow(problem: Problem, recipe: Recipe) -> Repair:
    """One recipe as a method. A large validation split chooses its number of steps."""
    steps = recipe_steps(problem)
    if len(problem.validation) < RELIABLE_VALIDATION:
        return finish_recipe(problem, recipe, Details(steps=steps), steps)
    trial, finish = attempt(problem, recipe, problem.train, steps)
    (best,) = problem.fit([trial], "Training", validate=True)
    return finish_recipe(problem, recipe, Details(steps=best.step), best.step, finish(best.params))
