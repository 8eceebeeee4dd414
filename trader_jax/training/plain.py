"""Plain training of a classifier: cross-entropy, with the embedding table frozen."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Array, Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.models.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.training.loop import TrainingRun
from trader_jax.training.schedule import Schedule
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.losses import CrossEntropy, LinkFunction
from trader_jax.training.trainer import SOFTMAX

Table = Float[np.ndarray | Array, "words dim"]

# The decay of the weights' moving average. It smooths the last steps when early stopping is not possible.
WEIGHT_AVERAGING = 0.99


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingData:
    """The tokenized rows that a classifier may see before it is tested.

    Attributes:
        train: The rows to learn from.
        validation: The rows for model selection.
        link: Softmax for one class a text, or sigmoid for several labels.
    """

    train: Corpus
    validation: Corpus
    link: LinkFunction = SOFTMAX

    @functools.cached_property
    def all_rows(self) -> Corpus:
        return self.train + self.validation

    @property
    def lengths(self) -> Int[np.ndarray, " texts"]:
        return np.concatenate([self.train.lengths, self.validation.lengths])


def plain_run(network: TableModel, data: TrainingData, schedule: Schedule, steps: int, member: str = "") -> TrainingRun:
    """Plain training of a network. Each `member` of an ensemble sees the rows in another order."""
    optimizer = Optimizer(schedule.learning_rate, averaging=WEIGHT_AVERAGING)
    key = schedule.key("training" + member)
    return TrainingRun(network, CrossEntropy(data.link), optimizer, data.train, key, steps)


def new_rnn_run(
    architecture: Architecture, table: Table, data: TrainingData, schedule: Schedule, steps: int, member: str = ""
) -> TrainingRun:
    """Plain training of a new RNN. Each `member` of an ensemble also starts from other weights."""
    network = RNNClassifier(table, init_network(architecture, schedule.key("weights" + member)))
    return plain_run(network, data, schedule, steps, member)
