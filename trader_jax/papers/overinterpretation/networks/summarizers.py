"""Models that write a summary of code. The slots are the summary and the code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from trader_jax.models.networks.layers import WeightSource, layer_norm, linear, param
from trader_jax.models.networks.rnn import RNNOutput
from trader_jax.models.networks.table import Drop, Lengths, Vectors, keep_all
from trader_jax.papers.overinterpretation.networks.system import SlotBatch, System, SystemConfig, lstm

# Relative positions are clipped to this distance.
MAX_DISTANCE = 32


class NextWord(NamedTuple):
    """The next word's distribution: the probability of generating each word, and of copying each code token."""

    generated: Float[Array, "batch time words"]
    copied: Float[Array, "batch time code"] | None = None


def _masked_softmax(scores: Array, visible: Bool[Array, "..."]) -> Array:
    return jax.nn.softmax(jnp.where(visible, scores, -1e9))


class Summarizer(System):
    """An encoder-decoder network."""

    def encode(self, code: SlotBatch, drop: Drop = keep_all) -> SlotBatch:
        """The code, with the encoder's states in place of its embeddings."""
        raise NotImplementedError

    def decode(self, code: SlotBatch, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        """The decoder's features at each position, given the embeddings of the earlier words."""
        raise NotImplementedError

    def next_word(self, code: SlotBatch, keep: Float[Array, "batch code"], features: Vectors) -> NextWord:
        """The next word's distribution. Code tokens whose `keep` is 0 cannot be copied."""
        raise NotImplementedError


class CodeNN(Summarizer):
    """Iyer et al. (2016): an LSTM that attends to the code's embeddings.

    The first `architecture.written` rows of the table embed summary words, and the others embed code words.
    """

    def __init__(self, config: SystemConfig, words: int, source: WeightSource):
        self.architecture = config
        dim = config.dim
        self.table = param(source, "table", words, dim)
        self.decoder = lstm(source, dim, dim, dim, bidirectional=False)
        self.context = linear(source, "context", dim, dim, False)
        self.head = linear(source, "head", dim, config.written)

    def encode(self, code: SlotBatch, drop: Drop = keep_all) -> SlotBatch:
        return code

    def attend(
        self, code: SlotBatch, inputs: Vectors, lengths: Lengths, noise: Array | None = None
    ) -> tuple[RNNOutput, Vectors]:
        """The LSTM's states, and the attention's context vector at each step."""
        run = self.decoder.run(inputs, lengths, noise)
        weights = _masked_softmax(jnp.einsum("tbd,bsd->bts", run.outputs, code.vectors), code.real[:, None])
        return run, (weights * code.real[:, None]) @ code.vectors

    def features(self, run: RNNOutput, context: Vectors) -> Vectors:
        return jnp.tanh(self.decoder.read_out(run.outputs).swapaxes(0, 1) + self.context(context))

    def decode(self, code: SlotBatch, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        return drop(self.features(*self.attend(code, drop(inputs, 0), lengths)), 1)

    def next_word(self, code: SlotBatch, keep: Float[Array, "batch code"], features: Vectors) -> NextWord:
        return NextWord(jax.nn.softmax(self.head(features)))


class RelativeAttention(nnx.Module):
    """Multi-head attention. With `relative`, the scores have Shaw et al.'s term for the distance between two tokens."""

    def __init__(self, source: WeightSource, dim: int, relative: bool):
        if dim % 256 == 0:
            self.heads = 8
        else:
            self.heads = 4 if dim % 4 == 0 else 1
        self.norm = layer_norm(source, "norm", dim)
        self.query, self.key, self.value, self.merge = (linear(source, "attention", dim, dim) for _ in range(4))
        self.distances = param(source, "distances", 2 * MAX_DISTANCE + 1, dim // self.heads) if relative else None

    def __call__(self, x: Vectors, visible: Bool[Array, "#batch #time other"], other: Vectors | None = None) -> Vectors:
        x = self.norm(x)
        memory = x if other is None else other
        projections = (self.query(x), self.key(memory), self.value(memory))
        query, key, value = (array.reshape(*array.shape[:2], self.heads, -1) for array in projections)
        scores = jnp.einsum("bihd,bjhd->bhij", query, key)
        if self.distances is not None:
            positions = jnp.arange(x.shape[1])
            offsets = jnp.clip(positions[None] - positions[:, None], -MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
            scores += jnp.einsum("bihd,ijd->bhij", query, self.distances[...][offsets])
        weights = _masked_softmax(scores / query.shape[-1] ** 0.5, visible[:, None])
        return self.merge(jnp.einsum("bhij,bjhd->bihd", weights, value).reshape(x.shape))


class SummarizerLayer(nnx.Module):
    """A pre-norm Transformer layer: self-attention (`own`), cross-attention if it `decodes`, and an MLP."""

    def __init__(self, source: WeightSource, config: SystemConfig, decodes: bool):
        self.own = RelativeAttention(source, config.dim, relative=True)
        self.cross = RelativeAttention(source, config.dim, relative=False) if decodes else None
        self.norm = layer_norm(source, "norm", config.dim)
        self.expand = linear(source, "expand", config.dim, config.hidden)
        self.contract = linear(source, "contract", config.hidden, config.dim)

    def __call__(self, x: Vectors, visible: Array, code: SlotBatch, drop: Drop, stream: Array) -> Vectors:
        x += drop(self.own(x, visible), stream)
        if self.cross is not None:
            x += drop(self.cross(x, code.real[:, None], code.vectors), stream + 1)
        return x + drop(self.contract(jax.nn.relu(self.expand(self.norm(x)))), stream + 2)


def _stacked_layers(source: WeightSource, config: SystemConfig, decodes: bool) -> SummarizerLayer:
    """All layers' weights, stacked along a first axis for `lax.scan`."""
    layers = [SummarizerLayer(source, config, decodes) for _ in range(config.layers)]
    return jax.tree.map(lambda *weights: jnp.stack(weights), *layers)


class CopyTransformer(Summarizer):
    """Ahmad et al. (2020): relative positions in the encoder, and a copy attention over the decoder."""

    def __init__(self, config: SystemConfig, words: int, source: WeightSource):
        self.architecture = config
        dim = config.dim
        self.table = param(source, "table", words, dim)
        self.positions = param(source, "positions", config.slots[0], dim)
        self.encoder = _stacked_layers(source, config, decodes=False)
        self.decoder = _stacked_layers(source, config, decodes=True)
        self.code_norm = layer_norm(source, "norm", dim)
        self.summary_norm = layer_norm(source, "norm", dim)
        self.head = linear(source, "head", dim, config.written)
        self.gate = linear(source, "gate", 2 * dim, 1)
        self.pointer = linear(source, "pointer", dim, dim)

    def _run_layers(
        self, layers: SummarizerLayer, x: Vectors, visible: Array, code: SlotBatch, drop: Drop, first_stream: int
    ) -> Vectors:
        def step(x: Vectors, scanned: tuple[SummarizerLayer, Array]) -> tuple[Vectors, None]:
            layer, stream = scanned
            return layer(x, visible, code, drop, stream), None

        # Each layer draws three dropout masks, each from a random stream of its own.
        streams = first_stream + 3 * jnp.arange(self.architecture.layers)
        return jax.lax.scan(step, x, (layers, streams))[0]

    def encode(self, code: SlotBatch, drop: Drop = keep_all) -> SlotBatch:
        states = self._run_layers(self.encoder, drop(code.vectors, 0), code.real[:, None], code, drop, 100)
        return code._replace(vectors=self.code_norm(states))

    def decode(self, code: SlotBatch, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        causal = jnp.tri(inputs.shape[1], dtype=bool)[None]
        x = drop(inputs + self.positions[...][None], 1)
        return self.summary_norm(self._run_layers(self.decoder, x, causal, code, drop, 200))

    def next_word(self, code: SlotBatch, keep: Float[Array, "batch code"], features: Vectors) -> NextWord:
        scores = jnp.einsum("btd,bsd->bts", self.pointer(features), code.vectors) / features.shape[-1] ** 0.5
        weights = _masked_softmax(scores, code.real[:, None])
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([features, weights @ code.vectors], axis=-1)))
        # A masked token must not be copied. Its probability goes to the generated words.
        copied = gate * weights * (keep * code.real)[:, None]
        return NextWord(jax.nn.softmax(self.head(features)) * (1 - copied.sum(axis=-1, keepdims=True)), copied)
