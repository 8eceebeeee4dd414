"""The loss for a model that answers only for whole texts: it is shown crops and thinned copies in place of steps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import TableModel, Vectors, real_tokens
from trader_jax.repairs.push import Steering, pushed_loss
from trader_jax.repairs.teachers.linear import Teacher
from trader_jax.runtime import noise
from trader_jax.training.tasks.links import Link

# The first of the noise streams that go to the model's own dropout.
LAYER_STREAMS = 16


def kept_tokens(batch: Batch, key: PRNGKeyArray, crop_share: float, word_dropout: float) -> Bool[Array, "batch time"]:
    """Crops a share of the texts to a run of words, and drops some of the others. Special tokens and one word stay."""
    words = batch.word_numbers()
    count = words.max(axis=1, keepdims=True) + 1
    cropped, size, place = (noise.uniform(key, count.shape, stream) for stream in range(3))
    size = jnp.where(cropped < crop_share, jnp.ceil(size * count), count)
    first = jnp.floor(place * (count - size + 1))
    inside = (words >= first) & (words < first + size)
    # The pieces of a word share its draw.
    draws = jnp.take_along_axis(noise.uniform(key, words.shape, stream=3), jnp.maximum(words, 0), axis=1)
    luckiest = jnp.where(inside, draws, 0).max(axis=1, keepdims=True)
    kept = inside & (draws >= jnp.minimum(word_dropout, luckiest))
    return real_tokens(batch.lengths, words.shape[1]) & (kept | (words < 0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WholeTextLoss:
    """Cross-entropy on damaged copies of the texts, with the label and with a `teacher`'s answer on the copy.

    The label counts by the share of the text that is left. `input_dropout` moves values to those of `blank`, and
    `layer_dropout` goes to the model's own layers. `push` and `steering` are those of `pushed_loss`.
    """

    link: Link = dataclasses.field(metadata={"static": True})
    blank: Float[np.ndarray, " dim"]
    crop_share: float = 0.0
    word_dropout: float = 0.0
    input_dropout: float = 0.0
    layer_dropout: float = 0.0
    teacher: Teacher | None = None
    teacher_weight: float = 0.0
    push: float | None = None
    steering: Steering | None = None

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        kept = kept_tokens(batch, key, self.crop_share, self.word_dropout)
        lengths = kept.sum(axis=1, dtype=jnp.int32)
        real = real_tokens(lengths, kept.shape[1])
        ids = real * jnp.take_along_axis(batch.ids, jnp.argsort(~kept, axis=1, stable=True), axis=1)
        vectors = self.blank + noise.dropout(model.embed(ids) - self.blank, self.input_dropout, key, stream=4)
        rows = batch.weights / jnp.maximum(batch.weights.sum(), 1)

        def drop(values: Array, place: int | Array) -> Array:
            return noise.dropout(values, self.layer_dropout, key, stream=LAYER_STREAMS + place)

        def loss(model: TableModel, vectors: Vectors) -> Float[Array, ""]:
            logits = model.read(vectors, ids, lengths, drop)
            losses = self.link.loss(logits, self.link.targets(batch.labels, logits.shape[-1]))
            losses *= lengths / jnp.maximum(batch.lengths, 1)
            if self.teacher is not None:
                answers = self.link.soft_targets(self.teacher.text_logits(ids, real))
                losses += self.teacher_weight * self.link.loss(logits, answers)
            return jnp.sum(rows * losses)

        return pushed_loss(loss, model, vectors, self.push, self.steering)
