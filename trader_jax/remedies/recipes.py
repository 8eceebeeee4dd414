"""Methods that train table and network together, and their controls. docs/methods.md says what each part is worth."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from trader_jax.networks.rnn import RNNClassifier, init_network
from trader_jax.remedies.frame import LENGTH, Frame
from trader_jax.remedies.problem import AVERAGING, Problem, Repair
from trader_jax.remedies.robust_loss import RobustLoss
from trader_jax.teachers.linear import Teacher, fit_teacher
from trader_jax.training.corpus import Corpus
from trader_jax.training.loop import Trial
from trader_jax.training.step import Optimizer

# Times the plain learning rate.
NETWORK_SPEED = 3.0
TABLE_SPEED = 7.0
WORD_DROPOUT = 0.1
INPUT_DROPOUT = 0.25
OUTPUT_DROPOUT = 0.1
STEP_WEIGHT = 0.7
TEACHER_WEIGHT = 2.0
PUSH = 0.35
# The deviation of the teacher's logits where they are written into the table.
HINT_DEVIATION = 0.7
# With fewer validation rows, a choice on them is mostly noise.
RELIABLE_VALIDATION = 500


class Recipe(NamedTuple):
    """`push` is in mean lengths of a vector. `steering` weighs it by the `faulty` scores, or by `random` ones."""

    push: float | None = None
    teacher_weight: float = 0.0
    steering: str | None = None


RECIPES = {
    "distilled": Recipe(push=PUSH, teacher_weight=TEACHER_WEIGHT),
    "adversarial": Recipe(push=PUSH),
    "regularized": Recipe(),
    "distilled_plain": Recipe(teacher_weight=TEACHER_WEIGHT),
    "distilled_faulty": Recipe(push=PUSH, teacher_weight=TEACHER_WEIGHT, steering="faulty"),
    "distilled_random": Recipe(push=PUSH, teacher_weight=TEACHER_WEIGHT, steering="random"),
}


class Attempt(NamedTuple):
    """A trial, and the way from its parameters to a model of the problem's own shape."""

    trial: Trial
    finish: Callable[[RNNClassifier], RNNClassifier] = lambda model: model


def recipe_steps(problem: Problem) -> int:
    return problem.options.steps or problem.epochs_in_steps(6, 600, 4000)


def attempt(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int) -> Attempt:
    """Sets a recipe up on `corpus`. No other row's label reaches it."""
    table, words = np.asarray(problem.table), corpus.used_ids()
    teacher = fit_teacher(corpus, table, max(problem.architecture.outputs, 2)) if recipe.teacher_weight else None
    if problem.continues:
        start, axes, speed = problem.model, np.eye(table.shape[1], dtype=np.float32), 0.5
        blank = table[words].mean(axis=0)
        length = float(np.linalg.norm(table[words] - blank, axis=1).mean())
    else:
        frame = Frame.of(table, words)
        framed, axes, speed, length = frame.enter(table), frame.axes, 1.0, LENGTH
        blank = np.zeros(framed.shape[1], np.float32)
        shape = dataclasses.replace(problem.architecture, dim=len(blank))
        start = RNNClassifier(
            _hinted(framed, teacher, words), init_network(shape, problem.key("weights"), long_memory=True)
        )

    push = None if recipe.push is None else recipe.push * length
    steering = None if recipe.steering is None else axes.T * _emphasis(problem, recipe.steering)
    loss = RobustLoss(
        blank, WORD_DROPOUT, INPUT_DROPOUT, OUTPUT_DROPOUT, STEP_WEIGHT, teacher, recipe.teacher_weight, push, steering
    )
    rate = speed * problem.rate
    optimizer = Optimizer(NETWORK_SPEED * rate, TABLE_SPEED * rate * length / len(blank) ** 0.5, AVERAGING)
    trial = Trial(start, loss, optimizer, corpus, problem.key("training"), steps)
    return Attempt(trial) if problem.continues else Attempt(trial, functools.partial(frame.leave, table=table))


def _hinted(framed: np.ndarray, teacher: Teacher | None, words: np.ndarray) -> np.ndarray:
    """Writes the teacher's logits over the last dimensions. Unseen words so get their neighbours' leaning."""
    if teacher is None or (logits := teacher.logits.values).shape[1] > framed.shape[1] // 4:
        return framed
    hints = logits * HINT_DEVIATION / max(float(logits[words].std()), 1e-12)
    return np.concatenate([framed[:, : -hints.shape[1]], hints], axis=1)


def _emphasis(problem: Problem, steering: str) -> np.ndarray:
    """The diagnosis's scores of the input dimensions, in order or shuffled, scaled to a mean square of 1."""
    scores = problem.diagnosis.scores[: problem.architecture.dim]
    if steering == "random":
        scores = np.random.default_rng(np.asarray(jax.random.key_data(problem.key("steering")))).permutation(scores)
    return (scores / np.sqrt(np.mean(scores**2)) if scores.any() else np.ones_like(scores)).astype(np.float32)


def train_recipe(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, stage: str) -> RNNClassifier:
    trial, finish = attempt(problem, recipe, corpus, steps)
    return finish(problem.fit([trial], stage)[0].params)


def refit(problem: Problem, recipe: Recipe, steps: int) -> RNNClassifier:
    """Trains on training and validation rows, for as many epochs as `steps` are on the training rows."""
    return train_recipe(problem, recipe, problem.all_rows, problem.scaled_steps(steps, problem.all_rows), "Refitting")


def follow(problem: Problem, recipe: Recipe) -> Repair:
    """One recipe as a method. A large validation split chooses its number of steps."""
    steps = recipe_steps(problem)
    if len(problem.validation) < RELIABLE_VALIDATION:
        without_validation = functools.partial(train_recipe, problem, recipe, problem.train, steps, "Training")
        return Repair(refit(problem, recipe, steps), {"steps": steps}, without_validation)
    trial, finish = attempt(problem, recipe, problem.train, steps)
    (best,) = problem.fit([trial], "Training", validate=True)
    return Repair(refit(problem, recipe, best.step), {"steps": best.step}, lambda: finish(best.params))
