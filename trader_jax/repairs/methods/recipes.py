"""Recipes: training of the network and its table together, with dropout, distillation and adversarial perturbations.

`--method=auto` chooses among some of them, and the others are their ablations. `recipe_run` sets one up for a new
RNN, for a small trained network, or for a pre-trained one.

The "table" is the embedding table. The "teacher" is a linear model, whose logits for each word are also written
("injected") into some of the table's dimensions.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.rnn import RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import diagnose_problem, network_to_repair
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.methods.trader import NO_STATES
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.projection import MEAN_NORM, Table, TableProjection
from trader_jax.repairs.retraining import final_repair
from trader_jax.training.loop import TrainingRun
from trader_jax.training.losses.adversarial import DirectionWeights
from trader_jax.training.losses.robust import RobustLoss
from trader_jax.training.losses.token_teacher import TokenTeacher, fit_token_teacher
from trader_jax.training.losses.whole_text import WholeTextLoss
from trader_jax.training.plain import WEIGHT_AVERAGING
from trader_jax.training.step import Objective, Optimizer
from trader_jax.training.trainer import class_count

# With fewer validation rows than this, a choice on them is mostly noise.
RELIABLE_VALIDATION_ROWS = 500

# These five are documented in `RobustLoss` and `WholeTextLoss`.
WORD_DROPOUT = 0.1
OUTPUT_DROPOUT = 0.1
STEP_WEIGHT = 0.7
CROP_SHARE = 0.5
TEACHER_WEIGHT = 2.0
# The standard deviation of the teacher's logits where they are injected into a new RNN's projected table.
INJECTED_DEVIATION = 0.7
# The same for a trained network's table, as a multiple of that table's standard deviation.
RELATIVE_INJECTED_DEVIATION = 1.4
# A trained vector is shrunk half way to the mean vector if its word occurs this often, and less if more often.
SHRINKAGE_COUNT = 2

# The usual epsilon of 0.35 made a small BERT forget its task.
PRETRAINED_EPSILON = 0.1
PRETRAINED_TEACHER_WEIGHT = 1.0
# As a multiple of the table's standard deviation.
PRETRAINED_TABLE_RATE = 0.02


class Recipe(NamedTuple):
    """Which regularizers a method uses. A pre-trained network has its own values for the last five.

    Attributes:
        adversarial: Whether to train on adversarially perturbed word vectors too.
        distillation: Whether to match the answers of a linear teacher too.
        weighted_dimensions: Weights the perturbation's dimensions by the diagnosis's scores (`faulty`), or by the same
            scores shuffled (`random`).
        table_only: Whether all weights but the embedding table are frozen.
        word_dropout: The share of words to drop.
        input_dropout: The share of the word vectors' dimensions to drop.
        adversarial_epsilon: The norm of a text's perturbation, as a multiple of the word vectors' mean norm.
        table_rate_factor: The table's learning rate, as a multiple of the plain one times the table's deviation.
        network_rate_factor: The learning rate of the other weights, as a multiple of the plain one.
    """

    adversarial: bool = False
    distillation: bool = False
    weighted_dimensions: Literal["faulty", "random"] | None = None
    table_only: bool = False
    word_dropout: float = WORD_DROPOUT
    input_dropout: float = 0.25
    adversarial_epsilon: float = 0.35
    table_rate_factor: float = 7.0
    network_rate_factor: float = 3.0


RECIPES = {
    "distilled": Recipe(adversarial=True, distillation=True),
    "adversarial": Recipe(adversarial=True),
    "regularized": Recipe(),
    "distilled_plain": Recipe(distillation=True),
    "distilled_faulty": Recipe(adversarial=True, distillation=True, weighted_dimensions="faulty"),
    "distilled_random": Recipe(adversarial=True, distillation=True, weighted_dimensions="random"),
    "table_only": Recipe(adversarial=True, table_only=True),
}


def follow_recipe(problem: Problem, recipe: Recipe) -> Repair:
    """One recipe as a repair method. If there are enough validation rows, they choose its number of steps."""
    steps = recipe_steps(problem)
    if len(problem.data.validation) < RELIABLE_VALIDATION_ROWS:
        return finish_recipe(problem, recipe, Details(steps=steps), steps)
    run, to_network = recipe_run(problem, recipe, problem.data.train, steps)
    (best,) = problem.trainer.fit([run], keep_best=True)
    return finish_recipe(problem, recipe, Details(steps=best.step), best.step, to_network(best.params))


for _name, _recipe in RECIPES.items():
    METHODS.add(_name, functools.partial(follow_recipe, recipe=_recipe))


def recipe_steps(problem: Problem) -> int:
    return problem.schedule.steps_or_epochs(6, at_least=600, at_most=4000)


def train_recipe(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, stage: str) -> TableModel:
    """The network after the last of these steps."""
    run, to_network = recipe_run(problem, recipe, corpus, steps)
    return to_network(problem.trainer.fit([run], stage)[0].params)


def finish_recipe(
    problem: Problem, recipe: Recipe, details: Details, steps: int, trained: TableModel | None = None
) -> Repair:
    """The recipe's final model. `trained` is its network after `steps` on the training rows, if that exists already."""

    def on_training_rows() -> TableModel:
        return train_recipe(problem, recipe, problem.data.train, steps, "Training") if trained is None else trained

    def refit() -> TableModel:
        rows = problem.data.all_rows
        return train_recipe(problem, recipe, rows, problem.schedule.scaled_steps(steps, rows), "Refitting")

    return final_repair(problem, details, on_training_rows, refit)


class RecipeRun(NamedTuple):
    """A training run, and the function that turns its trained weights into a network of the user's architecture."""

    run: TrainingRun
    to_network: Callable[[Any], TableModel] = lambda network: network


def recipe_run(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table | None = None) -> RecipeRun:
    """Sets a recipe up to train on `corpus`, from `table` or else from the problem's own. It sees no other labels."""
    table = np.asarray(problem.start.table if table is None else table)
    if problem.start.pretrained:
        return _fine_tuning_run(problem, recipe, corpus, steps, table)
    if problem.start.keeps_weights or recipe.table_only:
        return _continued_run(problem, recipe, corpus, steps, table)
    return _from_scratch_run(problem, recipe, corpus, steps, table)


def _from_scratch_run(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> RecipeRun:
    """Trains a new RNN on a standardized projection of the table."""
    words = corpus.used_ids()
    teacher = _teacher(problem, recipe, corpus, table)
    projection = TableProjection.of(table, words)
    projected = _inject_logits(projection.apply(table), teacher, words, INJECTED_DEVIATION)
    architecture = dataclasses.replace(problem.start.rnn_architecture, dim=projected.shape[1])
    network = RNNClassifier(projected, init_network(architecture, problem.schedule.key("weights"), long_memory=True))
    scale = _TableScale(np.zeros(architecture.dim, np.float32), MEAN_NORM)
    loss = _loss(problem, recipe, teacher, scale, _direction_weights(problem, recipe, projection.axes))
    run = TrainingRun(
        network, loss, _optimizer(problem, recipe, scale), corpus, problem.schedule.key("training"), steps
    )
    return RecipeRun(run, functools.partial(projection.undo, table=table))


def _continued_run(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> RecipeRun:
    """Continues training a small network, which may have memorized its training rows."""
    scale = _TableScale.of(table, corpus)
    # The vectors encode the training labels. A teacher that read them would overfit, so it gets zeros in their place.
    teacher = _teacher(problem, recipe, corpus, np.zeros_like(table[:, :1]))
    initial_table = table if teacher is None else _shrink_and_inject(table, teacher, corpus, scale)
    network = network_to_repair(problem).with_table(initial_table)
    loss = _loss(problem, recipe, teacher, scale, _direction_weights(problem, recipe, np.eye(table.shape[1])))
    optimizer = _optimizer(problem, recipe, scale)
    return RecipeRun(TrainingRun(network, loss, optimizer, corpus, problem.schedule.key("training"), steps))


def _fine_tuning_run(problem: Problem, recipe: Recipe, corpus: Corpus, steps: int, table: Table) -> RecipeRun:
    """Fine-tunes a pre-trained network with a decaying rate, without crops or injected logits."""
    scale = _TableScale.of(table, corpus)
    loss = WholeTextLoss(
        problem.data.link,
        scale.mean,
        word_dropout=WORD_DROPOUT,
        layer_dropout=OUTPUT_DROPOUT,
        teacher=_teacher(problem, recipe, corpus, table),
        teacher_weight=PRETRAINED_TEACHER_WEIGHT,
        adversarial_epsilon=PRETRAINED_EPSILON * scale.mean_norm if recipe.adversarial else None,
        direction_weights=_direction_weights(problem, recipe, np.eye(table.shape[1])),
    )
    network_rate = None if recipe.table_only else problem.schedule.learning_rate
    table_rate = problem.options.training.learning_rate or PRETRAINED_TABLE_RATE * scale.deviation
    optimizer = Optimizer(network_rate, table_rate, decay_steps=steps)
    network = network_to_repair(problem)
    return RecipeRun(TrainingRun(network, loss, optimizer, corpus, problem.schedule.key("training"), steps))


class _TableScale(NamedTuple):
    """The mean of the vectors in use, and their mean distance from it. Epsilon and the table's rate scale with it."""

    mean: Float[np.ndarray, " dim"]
    mean_norm: float

    @classmethod
    def of(cls, table: Table, corpus: Corpus) -> "_TableScale":
        used = table[corpus.used_ids()]
        mean = used.mean(axis=0)
        return cls(mean, float(np.linalg.norm(used - mean, axis=1).mean()))

    @property
    def deviation(self) -> float:
        return self.mean_norm / len(self.mean) ** 0.5


def _teacher(problem: Problem, recipe: Recipe, corpus: Corpus, table: Table) -> TokenTeacher | None:
    if not recipe.distillation:
        return None
    architecture = problem.start.architecture
    classes = class_count(network_to_repair(problem)) if architecture is None else max(architecture.outputs, 2)
    return fit_token_teacher(corpus, table, classes)


def _optimizer(problem: Problem, recipe: Recipe, scale: _TableScale) -> Optimizer:
    rate = problem.schedule.learning_rate
    network_rate = None if recipe.table_only else recipe.network_rate_factor * rate
    return Optimizer(network_rate, recipe.table_rate_factor * rate * scale.deviation, WEIGHT_AVERAGING)


def _loss(
    problem: Problem,
    recipe: Recipe,
    teacher: TokenTeacher | None,
    scale: _TableScale,
    direction_weights: DirectionWeights | None,
) -> Objective:
    """An RNN gets a target after every token. Any other network gets cropped texts instead."""
    shared: dict[str, Any] = {
        "link": problem.data.link,
        "mean_vector": scale.mean,
        "word_dropout": recipe.word_dropout,
        "input_dropout": recipe.input_dropout,
        "teacher": teacher,
        "teacher_weight": TEACHER_WEIGHT,
        "adversarial_epsilon": recipe.adversarial_epsilon * scale.mean_norm if recipe.adversarial else None,
        "direction_weights": direction_weights,
    }
    if problem.start.is_rnn:
        return RobustLoss(step_weight=STEP_WEIGHT, output_dropout=OUTPUT_DROPOUT, **shared)
    return WholeTextLoss(crop_share=CROP_SHARE, layer_dropout=OUTPUT_DROPOUT, **shared)


def _inject_logits(
    table: Table, teacher: TokenTeacher | None, words: Int[np.ndarray, " used"], deviation: float
) -> Table:
    """Overwrites the table's last dimensions with the teacher's logits for each word, if they fit in a quarter of it.

    The teacher has logits for words outside the training texts too, so this carries its knowledge over to them.
    """
    if teacher is None:
        return table
    logits = teacher.logits.values
    classes = logits.shape[1]
    if classes > table.shape[1] // 4:
        return table
    scaled = logits * deviation / max(float(logits[words].std()), 1e-12)
    return np.concatenate([table[:, :-classes], scaled], axis=1)


def _shrink_and_inject(table: Table, teacher: TokenTeacher, corpus: Corpus, scale: _TableScale) -> Table:
    """Shrinks the vectors of rare words, which are mostly still random, to the mean. Then injects the logits."""
    counts = corpus.token_counts().astype(np.float32)
    counts = np.pad(counts, (0, len(table) - len(counts)))[:, None]
    offsets = (table - scale.mean) * counts / (counts + SHRINKAGE_COUNT)
    deviation = RELATIVE_INJECTED_DEVIATION * scale.deviation
    result = scale.mean + _inject_logits(offsets, teacher, corpus.used_ids(), deviation)
    # Row 0 is commonly the padding, which a model may rely on.
    result[0] = table[0]
    return result


def _direction_weights(
    problem: Problem, recipe: Recipe, axes: Float[np.ndarray, "dim directions"]
) -> DirectionWeights | None:
    """The axes, weighted by the diagnosis's scores of the input dimensions. The weights' mean square is 1."""
    if recipe.weighted_dimensions is None:
        return None
    diagnosis = diagnose_problem(problem)
    if diagnosis is None:
        raise UserError(f"{NO_STATES} to weight this method's dimensions by. Use --method=distilled.")
    scores = diagnosis.scores[: len(axes)]
    if recipe.weighted_dimensions == "random":
        scores = problem.schedule.random("steering").permutation(scores)
    weights = scores / np.sqrt(np.mean(scores**2)) if scores.any() else np.ones_like(scores)
    return (axes.T * weights).astype(np.float32)
