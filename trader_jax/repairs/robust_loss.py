"""The loss under which an RNN and its table are trained together: dropout, a teacher, and adversarial regulation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.recurrent import recurrent_layers
from trader_jax.models.networks.rnn import Network
from trader_jax.models.networks.table import TableModel, Vectors, real_tokens
from trader_jax.repairs.push import Steering, pushed_loss
from trader_jax.repairs.teachers.linear import Teacher
from trader_jax.runtime import noise
from trader_jax.training.tasks.classification import cross_entropy
from trader_jax.training.tasks.links import Link, Softmax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RobustLoss:
    """Cross-entropy at a text's end and at every step, on texts with words and dimensions dropped.

    A dropped word becomes `blank`. With a `teacher`, every step also has to match its answer on that prefix. `push`
    and `steering` are those of `pushed_loss`.
    """

    blank: Float[np.ndarray, " dim"]
    word_dropout: float
    input_dropout: float
    output_dropout: float
    step_weight: float
    teacher: Teacher | None = None
    teacher_weight: float = 0.0
    push: float | None = None
    steering: Steering | None = None
    link: Link = dataclasses.field(default=Softmax(), metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        layers = recurrent_layers(model)
        assert layers is not None, "Other models take WholeTextLoss."
        real = real_tokens(batch.lengths, batch.ids.shape[1])
        present = real & (noise.uniform(key, real.shape, stream=0) >= self.word_dropout)
        offsets = jnp.where(present[..., None], model.embed(batch.ids) - self.blank, 0)
        vectors = self.blank + noise.dropout(offsets, self.input_dropout, key, stream=1)
        kept = noise.dropout(jnp.ones((len(real), layers.head.shape[0])), self.output_dropout, key, stream=2)

        # Early steps have seen little, so the label weighs on them less than on late ones.
        lengths, classes = batch.lengths[:, None], max(layers.architecture.outputs, 2)
        weights = self.step_weight * 2 * jnp.arange(1, real.shape[1] + 1) / (lengths + 1)
        targets = weights[..., None] * self.link.targets(batch.labels, classes)[:, None]
        if self.teacher is not None:
            targets += self.teacher_weight * self.link.soft_targets(self.teacher.prefix_logits(batch.ids, present))
            weights += self.teacher_weight
        targets /= jnp.maximum(weights, 1e-12)[..., None]
        weights *= real * batch.weights[:, None] / jnp.maximum(lengths, 1) / batch.weights.sum()

        def loss(layers: Network, vectors: Vectors) -> Float[Array, ""]:
            run = layers.run(vectors, batch.lengths)
            steps = layers.step_logits(run._replace(outputs=run.outputs * kept), batch.lengths)
            at_the_end = cross_entropy(layers.read_out(run.pooled * kept), batch, self.link)
            return at_the_end + jnp.sum(weights * self.link.loss(steps, targets))

        return pushed_loss(loss, layers, vectors, self.push, self.steering)
