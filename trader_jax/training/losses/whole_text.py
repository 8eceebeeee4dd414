"""The counterpart of `RobustLoss` for networks that give no answer after each token. They train on cropped texts."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import TableModel, Vectors, real_tokens
from trader_jax.runtime import noise
from trader_jax.training.losses.adversarial import DirectionWeights, adversarial_loss
from trader_jax.training.losses.token_teacher import TokenTeacher
from trader_jax.training.tasks.losses import LinkFunction

# The first of the noise streams that go to the model's own dropout.
LAYER_STREAMS = 16


def kept_tokens(batch: Batch, key: PRNGKeyArray, crop_share: float, word_dropout: float) -> Bool[Array, "batch time"]:
    """Which tokens are left after cropping some texts and dropping words. Special tokens and one word always stay."""
    words = batch.word_numbers()
    count = words.max(axis=1, keepdims=True) + 1
    cropped, size, place = (noise.uniform(key, count.shape, stream) for stream in range(3))
    size = jnp.where(cropped < crop_share, jnp.ceil(size * count), count)
    first = jnp.floor(place * (count - size + 1))
    inside = (words >= first) & (words < first + size)
    # The pieces of a word share its draw.
    draws = jnp.take_along_axis(noise.uniform(key, words.shape, stream=3), jnp.maximum(words, 0), axis=1)
    # The word with the highest draw is never dropped, so that no text becomes empty.
    highest_draw = jnp.where(inside, draws, 0).max(axis=1, keepdims=True)
    kept = inside & (draws >= jnp.minimum(word_dropout, highest_draw))
    return real_tokens(batch.lengths, words.shape[1]) & (kept | (words < 0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WholeTextLoss:
    """Cross-entropy on texts that are cropped and have words dropped. The label counts by the share that is left.

    Attributes:
        link: Softmax for one class a text, or sigmoid for several labels.
        mean_vector: What dropped dimensions are replaced with.
        crop_share: The share of texts to crop.
        word_dropout: The share of words to remove.
        input_dropout: The share of the word vectors' dimensions to drop.
        layer_dropout: The dropout rate inside the network.
        teacher: A linear model whose answer for the shortened text is a second target.
        teacher_weight: The weight of that target.
        adversarial_epsilon: See `adversarial_loss`.
        direction_weights: See `adversarial_loss`.
    """

    link: LinkFunction = dataclasses.field(metadata={"static": True})
    mean_vector: Float[np.ndarray, " dim"]
    crop_share: float = 0.0
    word_dropout: float = 0.0
    input_dropout: float = 0.0
    layer_dropout: float = 0.0
    teacher: TokenTeacher | None = None
    teacher_weight: float = 0.0
    adversarial_epsilon: float | None = None
    direction_weights: DirectionWeights | None = None

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        kept = kept_tokens(batch, key, self.crop_share, self.word_dropout)
        lengths = kept.sum(axis=1, dtype=jnp.int32)
        real = real_tokens(lengths, kept.shape[1])
        ids = real * jnp.take_along_axis(batch.ids, jnp.argsort(~kept, axis=1, stable=True), axis=1)
        vectors = self.mean_vector + noise.dropout(
            model.embed(ids) - self.mean_vector, self.input_dropout, key, stream=4
        )
        row_weights = batch.weights / jnp.maximum(batch.weights.sum(), 1)

        def drop(values: Array, place: int | Array) -> Array:
            return noise.dropout(values, self.layer_dropout, key, stream=LAYER_STREAMS + place)

        def loss(model: TableModel, vectors: Vectors) -> Float[Array, ""]:
            logits = model.read(vectors, ids, lengths, drop)
            losses = self.link.loss(logits, self.link.targets(batch.labels, logits.shape[-1]))
            losses *= lengths / jnp.maximum(batch.lengths, 1)
            if self.teacher is not None:
                answers = self.link.soft_targets(self.teacher.text_logits(ids, real))
                losses += self.teacher_weight * self.link.loss(logits, answers)
            return jnp.sum(row_weights * losses)

        return adversarial_loss(loss, model, vectors, self.adversarial_epsilon, self.direction_weights)
