"""The loss of a classifier."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.networks.table import TableModel
from trader_jax.tasks.masked import Seen
from trader_jax.training.corpus import Batch


def cross_entropy(logits: Float[Array, "batch classes"], batch: Batch) -> Float[Array, ""]:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return (losses * batch.weights).sum() / jnp.maximum(batch.weights.sum(), 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """The plain objective."""

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return cross_entropy(model(batch.ids, batch.lengths), batch)


def class_loss(model: TableModel, batch: Batch, seen: Seen) -> Float[Array, ""]:
    return cross_entropy(model.read(seen.vectors, batch.ids, batch.lengths, seen.drop), batch)
