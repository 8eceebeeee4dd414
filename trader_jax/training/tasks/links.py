"""From logits to probabilities, answers and a loss: one class for a text, or any number of labels."""

import dataclasses

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Shaped
from scipy import special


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
    """Each label is present or absent by itself. Labels are rows of zeros and ones."""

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


Link = Softmax | Sigmoid
