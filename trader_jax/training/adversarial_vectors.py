"""Adversarially trained word vectors (Miyato, Dai and Goodfellow, 2017), for `--vectors=adversarial`."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.training.compaction import PerWord
from trader_jax.training.loop import TrainingRun
from trader_jax.training.losses.robust import RobustLoss
from trader_jax.training.schedule import Schedule
from trader_jax.training.step import Optimizer
from trader_jax.training.trainer import Trainer

ADVERSARIAL_EPSILON = 5.0
INPUT_DROPOUT = 0.5
HIDDEN_UNITS = 64


def train_adversarial_tables(
    table: Float[ArrayLike, "words dim"], outputs: int, corpora: Sequence[Corpus], schedule: Schedule, trainer: Trainer
) -> list[Float[np.ndarray, "words dim"]]:
    """Trains one copy of `table` on the labels of each corpus, with an LSTM of `outputs` logits that is thrown away."""
    steps = schedule.steps_or_epochs(3, at_least=500, at_most=3000)
    key = schedule.key("vectors")
    architecture = Architecture(Cell("lstm"), schedule.width, HIDDEN_UNITS, outputs)
    network = RNNClassifier(table, init_network(architecture, key, long_memory=True))
    loss = RobustLoss(
        mean_vector=np.zeros(architecture.dim, np.float32),
        word_dropout=0.0,
        input_dropout=INPUT_DROPOUT,
        output_dropout=0.0,
        step_weight=0.0,
        adversarial_epsilon=ADVERSARIAL_EPSILON,
        link=trainer.link,
    )
    optimizer = Optimizer(schedule.learning_rate, schedule.learning_rate)
    frequencies = [_word_frequencies(corpus, network.words) for corpus in corpora]
    runs = []
    for corpus, shares in zip(corpora, frequencies, strict=True):
        objective = _NormalizedLoss(PerWord(shares), loss)
        runs.append(TrainingRun(network, objective, optimizer, corpus, key, schedule.scaled_steps(steps, corpus)))
    results = trainer.fit(runs, "Training adversarial vectors")
    return [
        np.asarray(_normalized(result.params.table[...], jnp.asarray(shares)))
        for result, shares in zip(results, frequencies, strict=True)
    ]


def _normalized(table: Float[Array, "words dim"], shares: Float[Array, " words"]) -> Float[Array, "words dim"]:
    """Mean 0 and variance 1 over the text's tokens. Otherwise vectors could outgrow the perturbation."""
    centred = table - shares @ table
    return centred / jnp.sqrt(shares @ centred**2 + 1e-8)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _NormalizedLoss:
    shares: PerWord
    loss: RobustLoss

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.loss(model.with_table(_normalized(model.table[...], jnp.asarray(self.shares.values))), batch, key)


def _word_frequencies(corpus: Corpus, words: int) -> Float[np.ndarray, " words"]:
    return (np.bincount(corpus.tokens, minlength=words) / len(corpus.tokens)).astype(np.float32)
