"""Models that write a summary of code. The slots are the summary and the code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from trader_jax.models.networks.layers import Source, layer_norm, linear, param
from trader_jax.models.networks.rnn import Run
from trader_jax.models.networks.table import Drop, Lengths, Vectors, keep_all
from trader_jax.papers.overinterpretation.networks.system import Design, Slot, System, lstm

# Distances between tokens are told apart up to this.
REACH = 32


class Choices(NamedTuple):
    """The next word's probability comes in two shares: for writing each word, and for copying each code token."""

    written: Float[Array, "batch time written"]
    copied: Float[Array, "batch time code"] | None = None


def _softmax(scores: Array, visible: Bool[Array, "..."]) -> Array:
    return jax.nn.softmax(jnp.where(visible, scores, -1e9))


class CodeNN(System):
    """Iyer et al. (2016): an LSTM that attends to the code's embeddings.

    The table's first `written` rows are the summary's table, and the others the code's.
    """

    def __init__(self, design: Design, words: int, source: Source):
        self.architecture, dim = design, design.dim
        self.table = param(source, "table", words, dim)
        self.decoder = lstm(source, dim, dim, dim, bidirectional=False)
        self.context, self.head = (
            linear(source, "context", dim, dim, False),
            linear(source, "head", dim, design.written),
        )

    def encode(self, code: Slot, drop: Drop = keep_all) -> Slot:
        return code

    def attend(self, code: Slot, inputs: Vectors, lengths: Lengths, noise: Array | None = None) -> tuple[Run, Vectors]:
        """The decoder's run, and what it reads from the code at each step."""
        run = self.decoder.run(inputs, lengths, noise)
        weights = _softmax(jnp.einsum("tbd,bsd->bts", run.outputs, code.vectors), code.real[:, None])
        return run, (weights * code.real[:, None]) @ code.vectors

    def features(self, run: Run, context: Vectors) -> Vectors:
        return jnp.tanh(self.decoder.read_out(run.outputs).swapaxes(0, 1) + self.context(context))

    def decode(self, code: Slot, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        return drop(self.features(*self.attend(code, drop(inputs, 0), lengths)), 1)

    def choices(self, code: Slot, keep: Float[Array, "batch code"], features: Vectors) -> Choices:
        return Choices(jax.nn.softmax(self.head(features)))


class Attention(nnx.Module):
    """With `relative`, the scores have Shaw et al.'s term for the distance between two tokens."""

    def __init__(self, source: Source, dim: int, relative: bool):
        self.heads = 8 if dim % 256 == 0 else 4 if dim % 4 == 0 else 1
        self.norm = layer_norm(source, "norm", dim)
        self.query, self.key, self.value, self.merge = (linear(source, "attention", dim, dim) for _ in range(4))
        self.distances = param(source, "distances", 2 * REACH + 1, dim // self.heads) if relative else None

    def __call__(self, x: Vectors, visible: Bool[Array, "#batch #time other"], other: Vectors | None = None) -> Vectors:
        x = self.norm(x)
        over = x if other is None else other
        query, key, value = (
            each.reshape(*each.shape[:2], self.heads, -1) for each in (self.query(x), self.key(over), self.value(over))
        )
        scores = jnp.einsum("bihd,bjhd->bhij", query, key)
        if self.distances is not None:
            places = jnp.arange(x.shape[1])
            offsets = jnp.clip(places[None] - places[:, None], -REACH, REACH) + REACH
            scores += jnp.einsum("bihd,ijd->bhij", query, self.distances[...][offsets])
        weights = _softmax(scores / query.shape[-1] ** 0.5, visible[:, None])
        return self.merge(jnp.einsum("bhij,bjhd->bihd", weights, value).reshape(x.shape))


class Layer(nnx.Module):
    def __init__(self, source: Source, design: Design, decodes: bool):
        self.own = Attention(source, design.dim, relative=True)
        self.cross = Attention(source, design.dim, relative=False) if decodes else None
        self.norm = layer_norm(source, "norm", design.dim)
        self.expand = linear(source, "expand", design.dim, design.hidden)
        self.contract = linear(source, "contract", design.hidden, design.dim)

    def __call__(self, x: Vectors, visible: Array, code: Slot, drop: Drop, place: Array) -> Vectors:
        x += drop(self.own(x, visible), place)
        if self.cross is not None:
            x += drop(self.cross(x, code.real[:, None], code.vectors), place + 1)
        return x + drop(self.contract(jax.nn.relu(self.expand(self.norm(x)))), place + 2)


class CopyTransformer(System):
    """Ahmad et al. (2020): relative positions in the encoder, and a copy attention over the decoder."""

    def __init__(self, design: Design, words: int, source: Source):
        self.architecture, dim = design, design.dim
        self.table = param(source, "table", words, dim)
        self.positions = param(source, "positions", design.slots[0], dim)
        self.encoder, self.decoder = (
            jax.tree.map(
                lambda *layers: jnp.stack(layers), *(Layer(source, design, side) for _ in range(design.layers))
            )
            for side in (False, True)
        )
        self.code_norm, self.summary_norm = layer_norm(source, "norm", dim), layer_norm(source, "norm", dim)
        self.head, self.gate = linear(source, "head", dim, design.written), linear(source, "gate", 2 * dim, 1)
        self.pointer = linear(source, "pointer", dim, dim)

    def _stack(self, layers: Layer, x: Vectors, visible: Array, code: Slot, drop: Drop, first: int) -> Vectors:
        places = first + 3 * jnp.arange(self.architecture.layers)
        return jax.lax.scan(lambda x, own: (own[0](x, visible, code, drop, own[1]), None), x, (layers, places))[0]

    def encode(self, code: Slot, drop: Drop = keep_all) -> Slot:
        states = self._stack(self.encoder, drop(code.vectors, 0), code.real[:, None], code, drop, 100)
        return code._replace(vectors=self.code_norm(states))

    def decode(self, code: Slot, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        earlier = jnp.tri(inputs.shape[1], dtype=bool)[None]
        x = drop(inputs + self.positions[...][None], 1)
        return self.summary_norm(self._stack(self.decoder, x, earlier, code, drop, 200))

    def choices(self, code: Slot, keep: Float[Array, "batch code"], features: Vectors) -> Choices:
        scores = jnp.einsum("btd,bsd->bts", self.pointer(features), code.vectors) / features.shape[-1] ** 0.5
        weights = _softmax(scores, code.real[:, None])
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([features, weights @ code.vectors], axis=-1)))
        # A masked token must not be copied. Its share goes to the written words.
        copied = gate * weights * (keep * code.real)[:, None]
        return Choices(jax.nn.softmax(self.head(features)) * (1 - copied.sum(axis=-1, keepdims=True)), copied)
