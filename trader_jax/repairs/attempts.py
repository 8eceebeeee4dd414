"""A recipe, set up for training: on a new RNN, on a small given model, or on a pre-trained one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.rnn import RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.frame import LENGTH, Frame, Table
from trader_jax.repairs.problem import AVERAGING, Problem
from trader_jax.repairs.push import Steering
from trader_jax.repairs.robust_loss import RobustLoss
from trader_jax.repairs.teachers.linear import Teacher, fit_teacher
from trader_jax.repairs.trader import NO_STATES
from trader_jax.repairs.whole_text_loss import WholeTextLoss
from trader_jax.training.fitting import class_count
from trader_jax.training.loop import Trial
from trader_jax.training.step import Objective, Optimizer

# Times the plain learning rate.
NETWORK_SPEED = 3.0
TABLE_SPEED = 7.0
WORD_DROPOUT = 0.1
INPUT_DROPOUT = 0.25
OUTPUT_DROPOUT = 0.1
STEP_WEIGHT = 0.7
CROP_SHARE = 0.5
TEACHER_WEIGHT = 2.0
# In mean lengths of a vector.
PUSH = 0.35
# The deviation of the teacher's logits where they are written into a new RNN's frame.
HINT_DEVIATION = 0.7
# The same in a given table, in units of that table's deviation.
GIVEN_HINT_DEVIATION = 1.4
# A given vector keeps half of its offset from the mean when its word occurs so often.
HALF_TRUST = 2
# A push of 0.35 made a small BERT forget its task.
PRETRAINED_PUSH = 0.1
PRETRAINED_TEACHER_WEIGHT = 1.0
# In units of the table's deviation.
PRETRAINED_TABLE_RATE = 0.02


class Recipe(NamedTuple):
    """The parts that a method uses. `steering` weighs the push by the `faulty` scores, or by `random` ones.

    The numbers are for a model that is not pre-trained.
    """

    push: bool = False
    teacher: bool = False
    steering: str | None = None
    table_only: bool = False
    word_dropout: float = WORD_DROPOUT
    input_dropout: float = INPUT_DROPOUT
    push_length: float = PUSH
    table_speed: float = TABLE_SPEED


class Attempt(NamedTuple):
    """A trial, and the way from its parameters to a model of the problem's own shape."""

    trial: Trial
    finish: Callable[[Any], TableModel] = lambda model: model


def attempt(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, vectors: Table | None = None) -> Attempt:
    """Sets a recipe up on `corpus`. No other row's label reaches it, unless through `vectors`."""
    table = np.asarray(problem.vectors if vectors is None else vectors)
    if problem.pretrained:
        return _gently(problem, recipe, corpus, steps, table)
    if problem.continues or recipe.table_only:
        return _from_own_weights(problem, recipe, corpus, steps, table)
    return _afresh(problem, recipe, corpus, steps, table)


def _afresh(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> Attempt:
    """A new RNN, trained in the table's standard frame."""
    words, teacher = corpus.used_ids(), _teacher(problem, recipe, corpus, table)
    frame = Frame.of(table, words)
    framed = _hinted(frame.enter(table), teacher, words, HINT_DEVIATION)
    shape = dataclasses.replace(problem.rnn_shape, dim=framed.shape[1])
    start = RNNClassifier(framed, init_network(shape, problem.key("weights"), long_memory=True))
    spread = _Spread(np.zeros(shape.dim, np.float32), LENGTH)
    loss = _robust_loss(problem, recipe, teacher, spread, _steering(problem, recipe, frame.axes))
    trial = Trial(start, loss, _optimizer(problem, recipe, spread), corpus, problem.key("training"), steps)
    return Attempt(trial, functools.partial(frame.leave, table=table))


def _from_own_weights(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> Attempt:
    """A small model that has been fitted, and may know its training rows by heart."""
    spread = _Spread.of(table, corpus)
    # A teacher that read these vectors would take the labels from them, and learn nothing that holds for new texts.
    teacher = _teacher(problem, recipe, corpus, np.zeros_like(table[:, :1]))
    start = table if teacher is None else _reseeded(table, teacher, corpus, spread)
    loss = _robust_loss(problem, recipe, teacher, spread, _steering(problem, recipe, np.eye(table.shape[1])))
    optimizer = _optimizer(problem, recipe, spread)
    return Attempt(Trial(problem.model.with_table(start), loss, optimizer, corpus, problem.key("training"), steps))


def _gently(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> Attempt:
    """A pre-trained model, which must not forget what it knows: small falling rates, whole texts and no hints."""
    spread = _Spread.of(table, corpus)
    loss = WholeTextLoss(
        problem.link,
        spread.centre,
        word_dropout=WORD_DROPOUT,
        layer_dropout=OUTPUT_DROPOUT,
        teacher=_teacher(problem, recipe, corpus, table),
        teacher_weight=PRETRAINED_TEACHER_WEIGHT,
        push=PRETRAINED_PUSH * spread.length if recipe.push else None,
        steering=_steering(problem, recipe, np.eye(table.shape[1])),
    )
    rate = None if recipe.table_only else problem.rate
    table_rate = problem.options.learning_rate or PRETRAINED_TABLE_RATE * spread.deviation
    optimizer = Optimizer(rate, table_rate, decay_steps=steps)
    return Attempt(Trial(problem.model, loss, optimizer, corpus, problem.key("training"), steps))


class _Spread(NamedTuple):
    """The mean of the vectors in use, and their mean distance from it. Pushes and step sizes are scaled by that."""

    centre: Float[np.ndarray, " dim"]
    length: float

    @classmethod
    def of(cls, table: Table, corpus: Corpus) -> "_Spread":
        used = table[corpus.used_ids()]
        return cls(used.mean(axis=0), float(np.linalg.norm(used - used.mean(axis=0), axis=1).mean()))

    @property
    def deviation(self) -> float:
        return self.length / len(self.centre) ** 0.5


def _teacher(problem: Problem, recipe: Recipe, corpus: Corpus, table: Table) -> Teacher | None:
    classes = class_count(problem.model) if problem.architecture is None else max(problem.architecture.outputs, 2)
    return fit_teacher(corpus, table, classes, problem.link) if recipe.teacher else None


def _optimizer(problem: Problem, recipe: Recipe, spread: _Spread) -> Optimizer:
    network_rate = None if recipe.table_only else NETWORK_SPEED * problem.rate
    return Optimizer(network_rate, recipe.table_speed * problem.rate * spread.deviation, AVERAGING)


def _robust_loss(
    problem: Problem, recipe: Recipe, teacher: Teacher | None, spread: _Spread, steering: Steering | None
) -> Objective:
    """An RNN is taught at every step. Any other model is shown crops instead."""
    shared: dict[str, Any] = {
        "link": problem.link,
        "blank": spread.centre,
        "word_dropout": recipe.word_dropout,
        "input_dropout": recipe.input_dropout,
        "teacher": teacher,
        "teacher_weight": TEACHER_WEIGHT,
        "push": recipe.push_length * spread.length if recipe.push else None,
        "steering": steering,
    }
    if problem.architecture is None:
        return WholeTextLoss(crop_share=CROP_SHARE, layer_dropout=OUTPUT_DROPOUT, **shared)
    return RobustLoss(step_weight=STEP_WEIGHT, output_dropout=OUTPUT_DROPOUT, **shared)


def _hinted(table: Table, teacher: Teacher | None, words: Int[np.ndarray, " used"], deviation: float) -> Table:
    """Writes the teacher's logits over the last dimensions. Unseen words so get their neighbours' leaning."""
    if teacher is None or (logits := teacher.logits.values).shape[1] > table.shape[1] // 4:
        return table
    hints = logits * deviation / max(float(logits[words].std()), 1e-12)
    return np.concatenate([table[:, : -hints.shape[1]], hints], axis=1)


def _reseeded(table: Table, teacher: Teacher, corpus: Corpus, spread: _Spread) -> Table:
    """The table with hints, and with rare words drawn to the mean: their vectors are mostly still random."""
    counts = corpus.token_counts().astype(np.float32)
    counts = np.pad(counts, (0, len(table) - len(counts)))[:, None]
    offsets = (table - spread.centre) * counts / (counts + HALF_TRUST)
    reseeded = spread.centre + _hinted(offsets, teacher, corpus.used_ids(), GIVEN_HINT_DEVIATION * spread.deviation)
    # Row 0 is commonly the padding, which a model may rely on.
    reseeded[0] = table[0]
    return reseeded


def _steering(problem: Problem, recipe: Recipe, axes: Float[np.ndarray, "dim directions"]) -> Steering | None:
    """The axes, weighed by the diagnosis's scores of the inputs: in order or shuffled, and of mean square 1."""
    if recipe.steering is None:
        return None
    if problem.diagnosis is None:
        raise UserError(f"{NO_STATES} to steer this method by. Use --method=distilled.")
    scores = problem.diagnosis.scores[: len(axes)]
    if recipe.steering == "random":
        scores = problem.random("steering").permutation(scores)
    emphasis = scores / np.sqrt(np.mean(scores**2)) if scores.any() else np.ones_like(scores)
    return (axes.T * emphasis).astype(np.float32)
