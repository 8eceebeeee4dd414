"""Whether two bug reports are duplicates. Each report has three slots: its summary, description and fields."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trader_jax.models.networks.layers import WeightSource, linear, param
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Vectors, keep_all
from trader_jax.papers.overinterpretation.networks.system import SlotBatch, System, SystemConfig, lstm, normalize_l2


class _Siamese(System):
    """Encodes both reports with the same weights (`report`), and computes one logit from the two (`compare`)."""

    def report(self, summary: SlotBatch, description: SlotBatch, fields: SlotBatch) -> Float[Array, "batch features"]:
        raise NotImplementedError

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        raise NotImplementedError

    def read(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        slots = self.slots(drop(vectors, 0), ids, lengths)
        logit = self.compare(self.report(*slots[:3]), self.report(*slots[3:]), drop)
        return jnp.concatenate([jnp.zeros_like(logit), logit], axis=-1)


def _mean(*slots: SlotBatch) -> Float[Array, "batch dim"]:
    """The mean embedding of the tokens in these slots."""
    vectors = jnp.concatenate([slot.vectors for slot in slots], axis=1)
    real = jnp.concatenate([slot.real for slot in slots], axis=1)
    return pool(vectors.swapaxes(0, 1), real.T, "mean")


class DWEN(_Siamese):
    """Budhiraja et al. (2018): a dense network over the two reports' mean word vectors.

    As published it reads their concatenation. By default it reads their difference and product.
    """

    def __init__(self, config: SystemConfig, words: int, source: WeightSource):
        self.architecture = config
        self.table = param(source, "table", words, config.dim)
        # By default the pair's cosine is one more input.
        inputs = 2 * config.dim if config.published else 2 * config.dim + 1
        self.first = linear(source, "first", inputs, config.hidden)
        self.second = linear(source, "second", config.hidden, config.hidden)
        self.head = linear(source, "head", config.hidden, 1)

    def report(self, summary: SlotBatch, description: SlotBatch, fields: SlotBatch) -> Float[Array, "batch dim"]:
        mean = _mean(summary, description)
        return mean if self.architecture.published else normalize_l2(mean)

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        product = first * second
        contrast = [jnp.abs(first - second), product, 4 * product.sum(axis=-1, keepdims=True) - 2]
        pair = jnp.concatenate([first, second] if self.architecture.published else contrast, axis=-1)
        hidden = drop(jax.nn.relu(self.first(pair)), 1)
        return self.head(drop(jax.nn.relu(self.second(hidden)), 2))


class HINDBR(_Siamese):
    """Xiao et al. (2020): an LSTM over the text, a dense layer over the fields' graph vectors, Manhattan distance."""

    def __init__(self, config: SystemConfig, words: int, source: WeightSource):
        self.architecture = config
        dim = config.dim
        hidden = config.hidden
        self.table = param(source, "table", words, dim)
        self.summary = lstm(source, dim, hidden, hidden)
        self.description = lstm(source, dim, hidden, hidden)
        self.fields = linear(source, "fields", dim, hidden)
        self.scale = param(source, "scale", 3)
        self.bias = param(source, "bias", 1)

    def report(self, summary: SlotBatch, description: SlotBatch, fields: SlotBatch) -> Float[Array, "batch 3 hidden"]:
        texts = (
            self.summary(summary.vectors, summary.lengths),
            self.description(description.vectors, description.lengths),
        )
        return jnp.stack([*texts, jnp.tanh(self.fields(_mean(fields)))], axis=1)

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        distances = jnp.abs(first - second).mean(axis=-1)
        return 4 * (1 + self.bias[...][None] - 2 * distances @ self.scale[...][:, None])
