"""A classifier's link function (softmax or sigmoid) and its cross-entropy loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped
from scipy import special

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import TableModel
from trader_jax.training.tasks.masked import MaskedInput


@dataclasses.dataclass(frozen=True)
class Softmax:
    """One class for each text. Labels are class numbers, or a teacher's probabilities."""

    def targets(self, labels: Shaped[Array, "batch *classes"], classes: int) -> Float[Array, "batch classes"]:
        return labels if labels.ndim == 2 else jax.nn.one_hot(labels, classes)

    def soft_targets(self, logits: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
        return jax.nn.softmax(logits)

    def loss(
        self, logits: Float[Array, "*batch classes"], targets: Float[Array, "*batch classes"]
    ) -> Float[Array, "*batch"]:
        return optax.softmax_cross_entropy(logits, targets)

    def probabilities(self, logits: Float[np.ndarray, "texts classes"]) -> Float[np.ndarray, "texts classes"]:
        return special.softmax(logits, axis=-1)


@dataclasses.dataclass(frozen=True)
class Sigmoid:
    """Any number of labels for each text, each decided independently. Labels are rows of zeros and ones."""

    def targets(self, labels: Int[Array, "batch classes"], classes: int) -> Float[Array, "batch classes"]:
        return labels.astype(np.float32)

    def soft_targets(self, logits: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
        return jax.nn.sigmoid(logits)

    def loss(
        self, logits: Float[Array, "*batch classes"], targets: Float[Array, "*batch classes"]
    ) -> Float[Array, "*batch"]:
        return optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=-1)

    def probabilities(self, logits: Float[np.ndarray, "texts classes"]) -> Float[np.ndarray, "texts classes"]:
        return special.expit(logits)


LinkFunction = Softmax | Sigmoid


def link_for(batch: Batch) -> LinkFunction:
    """Sigmoid if the batch has a row of labels for each text, and otherwise softmax."""
    return Sigmoid() if batch.labels.ndim == 2 else Softmax()


def cross_entropy(
    logits: Float[Array, "batch classes"], batch: Batch, link: LinkFunction | None = None
) -> Float[Array, ""]:
    """The weighted mean loss of a batch. By default, `link` is inferred from the shape of the labels."""
    link = link or link_for(batch)
    losses = link.loss(logits, link.targets(batch.labels, logits.shape[-1]))
    return (losses * batch.weights).sum() / jnp.maximum(batch.weights.sum(), 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """The training objective without masking, dropout or penalties."""

    link: LinkFunction | None = dataclasses.field(default=None, metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return cross_entropy(model(batch.ids, batch.lengths), batch, self.link)


def class_loss(model: TableModel, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    """The `Task.loss` of classification."""
    return cross_entropy(model.read(inputs.vectors, batch.ids, batch.lengths, inputs.drop), batch)
