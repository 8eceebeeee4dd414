"""The loss that trains an RNN and its embedding table with dropout, distillation and adversarial perturbations."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.rnn import Network, recurrent_layers
from trader_jax.models.networks.table import TableModel, Vectors, real_tokens
from trader_jax.runtime import noise
from trader_jax.training.losses.adversarial import DirectionWeights, adversarial_loss
from trader_jax.training.losses.token_teacher import TokenTeacher
from trader_jax.training.tasks.losses import LinkFunction, Softmax, cross_entropy


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RobustLoss:
    """Cross-entropy after the last token and after every other token, on texts with words and dimensions dropped.

    Attributes:
        mean_vector: What dropped words and dimensions are replaced with.
        word_dropout: The share of tokens to drop.
        input_dropout: The share of the word vectors' dimensions to drop.
        output_dropout: The share of the hidden state's dimensions to drop before the head.
        step_weight: The weight of the label's loss after every token, beside 1 for the loss at the end.
        teacher: A linear model whose answer for each prefix of the text is a second target.
        teacher_weight: The weight of that target.
        adversarial_epsilon: See `adversarial_loss`.
        direction_weights: See `adversarial_loss`.
    """

    mean_vector: Float[np.ndarray, " dim"]
    word_dropout: float
    input_dropout: float
    output_dropout: float
    step_weight: float
    teacher: TokenTeacher | None = None
    teacher_weight: float = 0.0
    adversarial_epsilon: float | None = None
    direction_weights: DirectionWeights | None = None
    link: LinkFunction = dataclasses.field(default=Softmax(), metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        layers = recurrent_layers(model)
        assert layers is not None, "Other models take WholeTextLoss."
        real = real_tokens(batch.lengths, batch.ids.shape[1])
        present = real & (noise.uniform(key, real.shape, stream=0) >= self.word_dropout)
        offsets = jnp.where(present[..., None], model.embed(batch.ids) - self.mean_vector, 0)
        vectors = self.mean_vector + noise.dropout(offsets, self.input_dropout, key, stream=1)
        output_mask = noise.dropout(jnp.ones((len(real), layers.head.shape[0])), self.output_dropout, key, stream=2)

        # Early steps have seen little, so the label weighs on them less than on late ones.
        lengths = batch.lengths[:, None]
        classes = max(layers.architecture.outputs, 2)
        weights = self.step_weight * 2 * jnp.arange(1, real.shape[1] + 1) / (lengths + 1)
        targets = weights[..., None] * self.link.targets(batch.labels, classes)[:, None]
        if self.teacher is not None:
            targets += self.teacher_weight * self.link.soft_targets(self.teacher.prefix_logits(batch.ids, present))
            weights += self.teacher_weight
        targets /= jnp.maximum(weights, 1e-12)[..., None]
        weights *= real * batch.weights[:, None] / jnp.maximum(lengths, 1) / batch.weights.sum()

        def loss(layers: Network, vectors: Vectors) -> Float[Array, ""]:
            run = layers.run(vectors, batch.lengths)
            steps = layers.step_logits(run._replace(outputs=run.outputs * output_mask), batch.lengths)
            at_the_end = cross_entropy(layers.read_out(run.pooled * output_mask), batch, self.link)
            return at_the_end + jnp.sum(weights * self.link.loss(steps, targets))

        return adversarial_loss(loss, layers, vectors, self.adversarial_epsilon, self.direction_weights)
