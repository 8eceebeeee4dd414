"""The loss of a classifier, for one class a text or any number of labels."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import TableModel
from trader_jax.training.tasks.links import Link, Sigmoid, Softmax
from trader_jax.training.tasks.masked import Seen


def link_for(batch: Batch) -> Link:
    """A row of labels for each text means multi-label."""
    return Sigmoid() if batch.labels.ndim == 2 else Softmax()


def cross_entropy(logits: Float[Array, "batch classes"], batch: Batch, link: Link | None = None) -> Float[Array, ""]:
    """The mean loss of a batch. By default, the shape of its labels tells the `link`."""
    link = link or link_for(batch)
    losses = link.loss(logits, link.targets(batch.labels, logits.shape[-1]))
    return (losses * batch.weights).sum() / jnp.maximum(batch.weights.sum(), 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """The plain objective."""

    link: Link | None = dataclasses.field(default=None, metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return cross_entropy(model(batch.ids, batch.lengths), batch, self.link)


def class_loss(model: TableModel, batch: Batch, seen: Seen) -> Float[Array, ""]:
    return cross_entropy(model.read(seen.vectors, batch.ids, batch.lengths, seen.drop), batch)
