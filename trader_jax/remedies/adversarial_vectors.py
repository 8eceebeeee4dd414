"""Adversarially trained word vectors (Miyato, Dai and Goodfellow, 2017), the TRADER paper's third kind."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.networks.cells import Cell
from trader_jax.networks.rnn import RNNClassifier, init_network
from trader_jax.remedies.problem import Problem
from trader_jax.remedies.robust_loss import RobustLoss
from trader_jax.training.compaction import PerWord
from trader_jax.training.corpus import Batch
from trader_jax.training.loop import Trial
from trader_jax.training.step import Optimizer

DIM = 256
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

    def __call__(self, model: RNNClassifier, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.loss(model.with_table(normalized(model.table[...], jnp.asarray(self.shares.values))), batch, key)


def adversarial_vectors(problem: Problem) -> Float[np.ndarray, "words dim"]:
    """Trains the problem's table with a throwaway LSTM, on the training split's labels."""
    shares = (np.bincount(problem.train.tokens, minlength=len(problem.table)) / len(problem.train.tokens)).astype(
        np.float32
    )
    shape = dataclasses.replace(
        problem.architecture, cell=Cell("lstm"), hidden=64, layers=1, bidirectional=False, pooling="last"
    )
    model = RNNClassifier(problem.table, init_network(shape, problem.key("vectors"), long_memory=True))
    loss = RobustLoss(np.zeros(shape.dim, np.float32), 0.0, DROPOUT, 0.0, 0.0, push=PUSH)
    steps = problem.options.steps or problem.epochs_in_steps(3, 500, 3000)
    trial = Trial(
        model,
        _NormalizedLoss(PerWord(shares), loss),
        Optimizer(problem.rate, problem.rate),
        problem.train,
        problem.key("vectors"),
        steps,
    )
    return np.asarray(
        normalized(problem.fit([trial], "Training adversarial vectors")[0].params.table[...], jnp.asarray(shares))
    )
