"""Models that write a summary of code. A row has two fixed-width segments ("slots"): the summary and the code."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from trader_jax.models.networks.cells import State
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


class KeysAndValues(NamedTuple):
    """What an attention layer attends to."""

    keys: Float[Array, "*batch heads time head_dim"]
    values: Float[Array, "*batch heads time head_dim"]


def _masked_softmax(scores: Array, visible: Bool[Array, "..."]) -> Array:
    return jax.nn.softmax(jnp.where(visible, scores, -1e9))


class Summarizer(System):
    """An encoder-decoder network."""

    head: nnx.Linear

    def encode(self, code: SlotBatch, drop: Drop = keep_all) -> SlotBatch:
        """The code, with the encoder's states in place of its embeddings."""
        raise NotImplementedError

    def decode(self, code: SlotBatch, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        """The decoder's features at each position, given the embeddings of the earlier words."""
        raise NotImplementedError

    def start_decoding(self, code: SlotBatch) -> tuple[Any, Any]:
        """What `decode_step` needs of the encoded code, and its first cache. The cache's first axis is the batch."""
        raise NotImplementedError

    def decode_step(self, memory: Any, cache: Any, inputs: Vectors, time: Array) -> tuple[Vectors, Any]:
        """As `decode`, for the one position `time`. Also returns the new cache."""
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
        return run, self._context(code, run.outputs)

    def _context(self, code: SlotBatch, outputs: Float[Array, "time batch dim"]) -> Vectors:
        weights = _masked_softmax(jnp.einsum("tbd,bsd->bts", outputs, code.vectors), code.real[:, None])
        return (weights * code.real[:, None]) @ code.vectors

    def features(self, outputs: Float[Array, "time batch dim"], context: Vectors) -> Vectors:
        return jnp.tanh(self.decoder.read_out(outputs).swapaxes(0, 1) + self.context(context))

    def decode(self, code: SlotBatch, inputs: Vectors, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        run, context = self.attend(code, drop(inputs, 0), lengths)
        return drop(self.features(run.outputs, context), 1)

    def start_decoding(self, code: SlotBatch) -> tuple[SlotBatch, State]:
        zeros = jnp.zeros((len(code.ids), self.architecture.dim))
        return code, (zeros, zeros)

    def decode_step(self, memory: SlotBatch, cache: State, inputs: Vectors, time: Array) -> tuple[Vectors, State]:
        cell = self.decoder.architecture.cell
        weights = self.decoder.directions[0].weights(cell)
        state, _ = cell.equations.step(weights, cache, weights.project(inputs[:, 0]))
        outputs = state[-1][None]
        return self.features(outputs, self._context(memory, outputs)), state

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

    def _split_heads(self, x: Vectors) -> Float[Array, "batch heads time head_dim"]:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def project(self, memory: Vectors) -> KeysAndValues:
        return KeysAndValues(self._split_heads(self.key(memory)), self._split_heads(self.value(memory)))

    def __call__(
        self, x: Vectors, memory: KeysAndValues, visible: Bool[Array, "#batch #time other"], first: Array | int = 0
    ) -> Vectors:
        """Attends from the normalised states `x`, which begin at the position `first`."""
        query = self._split_heads(self.query(x))
        scores = query @ memory.keys.swapaxes(2, 3)
        if self.distances is not None:
            offsets = jnp.arange(scores.shape[3])[None] - (first + jnp.arange(x.shape[1]))[:, None]
            clipped = jnp.clip(offsets, -MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
            scores += jnp.einsum("bhid,ijd->bhij", query, self.distances[...][clipped])
        weights = _masked_softmax(scores / query.shape[-1] ** 0.5, visible[:, None])
        return self.merge((weights @ memory.values).swapaxes(1, 2).reshape(x.shape))


class SummarizerLayer(nnx.Module):
    """A pre-norm Transformer layer: self-attention (`own`), cross-attention if it `decodes`, and an MLP."""

    def __init__(self, source: WeightSource, config: SystemConfig, decodes: bool):
        self.own = RelativeAttention(source, config.dim, relative=True)
        self.cross = RelativeAttention(source, config.dim, relative=False) if decodes else None
        self.norm = layer_norm(source, "norm", config.dim)
        self.expand = linear(source, "expand", config.dim, config.hidden)
        self.contract = linear(source, "contract", config.hidden, config.dim)

    def __call__(self, x: Vectors, visible: Array, code: SlotBatch, drop: Drop, stream: Array) -> Vectors:
        normalised = self.own.norm(x)
        x += drop(self.own(normalised, self.own.project(normalised), visible), stream)
        if self.cross is not None:
            x += drop(self.cross(self.cross.norm(x), self.cross.project(code.vectors), code.real[:, None]), stream + 1)
        return x + drop(self._feed_forward(x), stream + 2)

    def step(
        self, x: Vectors, cache: KeysAndValues, code: KeysAndValues, is_code: Bool[Array, "batch code"], time: Array
    ) -> tuple[Vectors, KeysAndValues]:
        """A decoder layer at the one position `time`. `cache` holds the keys and values of the earlier ones."""
        assert self.cross is not None
        normalised = self.own.norm(x)
        cache = jax.tree.map(lambda old, new: old.at[:, :, time].set(new[:, :, 0]), cache, self.own.project(normalised))
        is_written = jnp.arange(cache.keys.shape[2]) <= time
        x += self.own(normalised, cache, is_written[None, None], time)
        x += self.cross(self.cross.norm(x), code, is_code[:, None])
        return x + self._feed_forward(x), cache

    def _feed_forward(self, x: Vectors) -> Vectors:
        return self.contract(jax.nn.relu(self.expand(self.norm(x))))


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

    def _decoder_layer(self, number: int) -> SummarizerLayer:
        return jax.tree.map(lambda weights: weights[number], self.decoder)

    def start_decoding(self, code: SlotBatch) -> tuple[tuple[list[KeysAndValues], Array], list[KeysAndValues]]:
        layers = [self._decoder_layer(number) for number in range(self.architecture.layers)]
        projected = [layer.cross.project(code.vectors) for layer in layers if layer.cross is not None]
        batch, heads, _, head_dim = projected[0].keys.shape
        zeros = jnp.zeros((batch, heads, self.architecture.slots[0], head_dim))
        return (projected, code.real), [KeysAndValues(zeros, zeros)] * len(layers)

    def decode_step(
        self, memory: tuple[list[KeysAndValues], Array], cache: list[KeysAndValues], inputs: Vectors, time: Array
    ) -> tuple[Vectors, list[KeysAndValues]]:
        projected, is_code = memory
        x = inputs + self.positions[...][time][None, None]
        new_cache = []
        for number, (earlier, code) in enumerate(zip(cache, projected, strict=True)):
            x, extended = self._decoder_layer(number).step(x, earlier, code, is_code, time)
            new_cache.append(extended)
        return self.summary_norm(x), new_cache

    def next_word(self, code: SlotBatch, keep: Float[Array, "batch code"], features: Vectors) -> NextWord:
        scores = jnp.einsum("btd,bsd->bts", self.pointer(features), code.vectors) / features.shape[-1] ** 0.5
        weights = _masked_softmax(scores, code.real[:, None])
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([features, weights @ code.vectors], axis=-1)))
        # A masked token must not be copied. Its probability goes to the generated words.
        copied = gate * weights * (keep * code.real)[:, None]
        return NextWord(jax.nn.softmax(self.head(features)) * (1 - copied.sum(axis=-1, keepdims=True)), copied)
