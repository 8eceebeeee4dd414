"""Adversarially trained word vectors (Miyato, Dai and Goodfellow, 2017), the TRADER paper's third kind."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.robust_loss import RobustLoss
from trader_jax.training.compaction import PerWord
from trader_jax.training.loop import Trial
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.links import Link

PUSH = 5.0
DROPOUT = 0.5


def normalized(table: Float[Array, "words dim"], shares: Float[Array, " words"]) -> Float[Array, "words dim"]:
    """Mean 0 and variance 1 over the text's tokens. Otherwise vectors could outgrow the perturbation."""
    centred = table - shares @ table
    return centred / jnp.sqrt(shares @ centred**2 + 1e-8)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _NormalizedLoss:
    shares: PerWord
    loss: RobustLoss

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.loss(model.with_table(normalized(model.table[...], jnp.asarray(self.shares.values))), batch, key)


def _shares(corpus: Corpus, words: int) -> Float[np.ndarray, " words"]:
    return (np.bincount(corpus.tokens, minlength=words) / len(corpus.tokens)).astype(np.float32)


def adversarial_trial(
    table: Float[ArrayLike, "words dim"],
    architecture: Architecture,
    link: Link,
    rate: float,
    key: PRNGKeyArray,
    corpus: Corpus,
    steps: int,
) -> Trial:
    """Trains `table` with a throwaway LSTM, on the labels of `corpus`."""
    shape = Architecture(Cell("lstm"), architecture.dim, 64, architecture.outputs)
    model = RNNClassifier(table, init_network(shape, key, long_memory=True))
    loss = RobustLoss(np.zeros(shape.dim, np.float32), 0.0, DROPOUT, 0.0, 0.0, push=PUSH, link=link)
    objective = _NormalizedLoss(PerWord(_shares(corpus, model.words)), loss)
    return Trial(model, objective, Optimizer(rate, rate), corpus, key, steps)


def normalized_table(trained: TableModel, corpus: Corpus) -> Float[np.ndarray, "words dim"]:
    """The vectors that `adversarial_trial` has learned."""
    return np.asarray(normalized(trained.table[...], jnp.asarray(_shares(corpus, trained.words))))
