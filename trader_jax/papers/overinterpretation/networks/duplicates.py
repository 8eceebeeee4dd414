"""Whether two bug reports are duplicates. Each report has three slots: its summary, description and fields."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trader_jax.models.networks.layers import Source, linear, param
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Vectors, keep_all
from trader_jax.papers.overinterpretation.networks.system import Design, Slot, System, lstm, unit


class _Siamese(System):
    def report(self, summary: Slot, description: Slot, fields: Slot) -> Float[Array, "batch features"]:
        raise NotImplementedError

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        raise NotImplementedError

    def read(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        slots = self.slots(drop(vectors, 0), ids, lengths)
        logit = self.compare(self.report(*slots[:3]), self.report(*slots[3:]), drop)
        return jnp.concatenate([jnp.zeros_like(logit), logit], axis=-1)


def _mean(*slots: Slot) -> Float[Array, "batch dim"]:
    vectors, real = (jnp.concatenate(each, axis=1) for each in zip(*((s.vectors, s.real) for s in slots), strict=True))
    return pool(vectors.swapaxes(0, 1), real.T, "mean")


class DWEN(_Siamese):
    """Budhiraja et al. (2018): a dense network over the two reports' mean word vectors.

    As published it reads them side by side. By default it reads their difference and product.
    """

    def __init__(self, design: Design, words: int, source: Source):
        self.architecture = design
        self.table = param(source, "table", words, design.dim)
        self.first = linear(source, "first", 2 * design.dim + (not design.published), design.hidden)
        self.second = linear(source, "second", design.hidden, design.hidden)
        self.head = linear(source, "head", design.hidden, 1)

    def report(self, summary: Slot, description: Slot, fields: Slot) -> Float[Array, "batch dim"]:
        mean = _mean(summary, description)
        return mean if self.architecture.published else unit(mean)

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        product = first * second
        contrast = [jnp.abs(first - second), product, 4 * product.sum(axis=-1, keepdims=True) - 2]
        pair = jnp.concatenate([first, second] if self.architecture.published else contrast, axis=-1)
        return self.head(drop(jax.nn.relu(self.second(drop(jax.nn.relu(self.first(pair)), 1))), 2))


class HINDBR(_Siamese):
    """Xiao et al. (2020): an LSTM over the text, a dense layer over the fields' graph vectors, Manhattan distance."""

    def __init__(self, design: Design, words: int, source: Source):
        self.architecture, (dim, hidden) = design, (design.dim, design.hidden)
        self.table = param(source, "table", words, dim)
        self.summary, self.description = lstm(source, dim, hidden, hidden), lstm(source, dim, hidden, hidden)
        self.fields = linear(source, "fields", dim, hidden)
        self.scale, self.bias = param(source, "scale", 3), param(source, "bias", 1)

    def report(self, summary: Slot, description: Slot, fields: Slot) -> Float[Array, "batch 3 hidden"]:
        texts = (
            self.summary(summary.vectors, summary.lengths),
            self.description(description.vectors, description.lengths),
        )
        return jnp.stack([*texts, jnp.tanh(self.fields(_mean(fields)))], axis=1)

    def compare(self, first: Array, second: Array, drop: Drop) -> Float[Array, "batch 1"]:
        distances = jnp.abs(first - second).mean(axis=-1)
        return 4 * (1 + self.bias[...][None] - 2 * distances @ self.scale[...][:, None])
