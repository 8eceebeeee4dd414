"""The loss under which table and network are trained together: dropout, a teacher, and adversarial regulation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.networks.rnn import Network, RNNClassifier
from trader_jax.networks.table import Vectors, real_tokens
from trader_jax.tasks.classification import cross_entropy
from trader_jax.teachers.linear import Teacher
from trader_jax.training import noise
from trader_jax.training.corpus import Batch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RobustLoss:
    """Cross-entropy at a text's end and at every step, on texts with words and dimensions dropped.

    A dropped word becomes `blank`. With a `teacher`, every step also has to match its answer on that prefix. With
    `push`, half the loss is taken after moving the text's vectors that far along the loss's gradient (L2, over the
    whole text), and the matrix `steering` weighs the directions of that move.
    """

    blank: Float[np.ndarray, " dim"]
    word_dropout: float
    input_dropout: float
    output_dropout: float
    step_weight: float
    teacher: Teacher | None = None
    teacher_weight: float = 0.0
    push: float | None = None
    steering: Float[np.ndarray, "dim directions"] | None = None

    def __call__(self, model: RNNClassifier, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        real = real_tokens(batch.lengths, batch.ids.shape[1])
        present = real & (noise.uniform(key, real.shape, stream=0) >= self.word_dropout)
        offsets = jnp.where(present[..., None], model.embed(batch.ids) - self.blank, 0)
        vectors = self.blank + noise.dropout(offsets, self.input_dropout, key, stream=1)
        kept = noise.dropout(jnp.ones((len(real), model.network.head.shape[0])), self.output_dropout, key, stream=2)

        # Early steps have seen little, so the label weighs on them less than on late ones.
        lengths, classes = batch.lengths[:, None], max(model.architecture.outputs, 2)
        ramp = 2 * jnp.arange(1, real.shape[1] + 1) / (lengths + 1)
        targets = self.step_weight * ramp[..., None] * jax.nn.one_hot(batch.labels, classes)[:, None]
        if self.teacher is not None:
            targets += self.teacher_weight * jax.nn.softmax(self.teacher.prefix_logits(batch.ids, present))
        targets *= (real * batch.weights[:, None] / jnp.maximum(lengths, 1) / batch.weights.sum())[..., None]

        def loss(network: Network, vectors: Vectors) -> Float[Array, ""]:
            run = network.run(vectors, batch.lengths)
            steps = network.step_logits(run._replace(outputs=run.outputs * kept), batch.lengths)
            return cross_entropy(network.read_out(run.pooled * kept), batch) - jnp.sum(
                targets * jax.nn.log_softmax(steps)
            )

        inputs = (model.network, vectors)
        if self.push is None:
            return loss(*inputs)
        # The pass that finds the direction also gives the clean loss's gradient. The zero-valued product hands it on.
        fixed = jax.lax.stop_gradient(inputs)
        clean, gradients = jax.value_and_grad(loss, (0, 1))(*fixed)
        clean += optax.tree.vdot(gradients, optax.tree.sub(inputs, fixed))
        if self.steering is None:
            direction = _unit(gradients[1])
        else:
            direction = _unit(gradients[1] @ self.steering) @ self.steering.T
        return (clean + loss(model.network, vectors + self.push * direction)) / 2


def _unit(gradient: Vectors) -> Vectors:
    """Each text's gradient at length 1. Dividing by the largest entry first keeps the squares from underflowing."""
    gradient /= jnp.abs(gradient).max(axis=(1, 2), keepdims=True) + 1e-30
    return gradient / jnp.sqrt(jnp.sum(gradient**2, axis=(1, 2), keepdims=True) + 1e-12)
