"""BERT, DistilBERT, RoBERTa, XLM-R, GPT, GPT-2 and XLNet: one stack of blocks, with a switch for each difference."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from trader_jax.models.networks.layers import Source, layer_norm, linear, param
from trader_jax.models.networks.packing import Flat, Layout, Packing
from trader_jax.models.networks.pooling_layer import head_input, pooled_state
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Steps, TableModel, Vectors, keep_all, real_tokens
from trader_jax.models.networks.transformer_blocks import ACTIVATIONS, GPT1, Block, TransformerConfig

# For the backward pass, all else is quicker to work out again than to store.
_keeping_only_products = functools.partial(
    jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False
)


class Transformer(TableModel):
    """The blocks' weights are stacked and scanned, so compiling takes no longer for more layers."""

    kind = "transformer"
    packing: Packing | None = None

    def __init__(self, plan: TransformerConfig, words: int, source: Source):
        self.architecture = plan
        self.table = param(source, "table", words, plan.dim)
        self.positions = param(source, "positions", plan.positions, plan.dim) if plan.positions else None
        self.segments = param(source, "segments", plan.segments, plan.dim) if plan.segments else None
        self.norm = None if plan.relative or plan.family == GPT1 else layer_norm(source, "norm", plan.dim, plan.epsilon)
        blocks = [Block(source, f"{layer}", plan) for layer in range(plan.layers)]
        self.blocks = jax.tree.map(lambda *layers: jnp.stack(layers), *blocks)

        language, masked = plan.head == "language", not (plan.causal or plan.relative)
        self.pooler = linear(source, "pooler", plan.dim, plan.dim) if plan.pooler and not language else None
        headless, biased = language or plan.head == "vector", bool(plan.pooling) or not plan.causal
        self.head = None if headless else linear(source, "head", plan.dim, plan.outputs, bias=biased)
        self.transform = linear(source, "transform", plan.dim, plan.dim) if language and masked else None
        self.transform_norm = (
            layer_norm(source, "transform_norm", plan.dim, plan.epsilon) if language and masked else None
        )
        self.word_bias = param(source, "word_bias", words) if language and not plan.causal else None

    @property
    def task_name(self) -> str | None:
        return "regressor" if self.architecture.head == "regression" else None

    def packed(self, packing: Packing) -> "Transformer":
        copy = self.without()
        copy.packing = nnx.static(packing)
        return copy

    def body(self) -> "Transformer":
        """A copy that can only `encode`: it has neither table nor head."""
        return self.without("table", "pooler", "head", "transform", "transform_norm", "word_bias")

    def without(self, *parts: str) -> "Transformer":
        copy = jax.tree.map(lambda leaf: leaf, self)
        for name in parts:
            setattr(copy, name, None)
        return copy

    def with_body(self, other: "Transformer") -> "Transformer":
        """A copy with this model's head, and all else from `other`."""
        model, other = jax.tree.map(lambda leaf: leaf, (self, other))
        for name in ("table", "positions", "segments", "norm", "blocks"):
            setattr(model, name, getattr(other, name))
        return model

    def encode(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all) -> Vectors:
        """Each token's final state."""
        return self._run(vectors, ids, lengths, drop)[1]

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch outputs"]:
        """A text's logits, regression values or sentence vector; with a language head, `[batch, time, words]`."""
        plan = self.architecture
        reads_first = plan.head != "language" and plan.reads == "first" and not (plan.causal or plan.relative)
        if self.packing and reads_first and drop is keep_all:
            return self._answer(self._first_states(vectors, ids, lengths)[:, None], self._unpadded(ids, lengths), drop)
        x = self.encode(vectors, ids, lengths, drop)
        if plan.head != "language":
            return self._answer(x, self._unpadded(ids, lengths), drop)
        if self.transform is not None and self.transform_norm is not None:
            x = self.transform_norm(ACTIVATIONS[plan.activation](self.transform(x)))
        return x @ self.table[...].T + (0 if self.word_bias is None else self.word_bias[...])

    @property
    def state_blocks(self) -> dict[str, int]:
        return {} if self.head is None else {"x": self.architecture.dim, "h": self.architecture.dim}

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        """The trace: each token's vector `x` and its state `h` before the last layer, and the head on its final state.

        As in an RNN, one nonlinear step lies between the state and the logits. With the final state in the trace, both
        machines would merely copy the head.
        """
        entering, final = self._run(vectors, ids, lengths, keep_all)
        return Steps(
            jnp.concatenate([vectors, entering], axis=-1),
            self._read_out(self._features(final)),
            self._answer(final, self._unpadded(ids, lengths), keep_all),
        )

    def _unpadded(self, ids: Ids, lengths: Lengths) -> Lengths:
        """The lengths without the padding tokens at the end of each row."""
        if self.architecture.pad < 0:
            return lengths
        read = real_tokens(lengths, ids.shape[1]) & (ids != self.architecture.pad)
        return jnp.where(read, jnp.arange(ids.shape[1]) + 1, 0).max(axis=1, initial=0)

    def _segments(self, ids: Ids, lengths: Lengths, unpadded: Lengths) -> Ids:
        plan, ends = self.architecture, ids == self.architecture.separator
        segments = jnp.clip(jnp.cumsum(ends, axis=1) - ends - (lengths - unpadded)[:, None], 0, 1)
        if plan.relative and plan.separator >= 0:
            # XLNet's closing token is a segment by itself.
            return jnp.where(jnp.arange(ids.shape[1]) == unpadded[:, None] - 1, 2, segments)
        return segments

    def _enter(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop) -> tuple[Flat, Layout]:
        """What the first layer is given."""
        plan, places, unpadded = self.architecture, jnp.arange(ids.shape[1]), self._unpadded(ids, lengths)
        segments = self._segments(ids, lengths, unpadded)
        visible = real_tokens(unpadded, ids.shape[1])[:, None, None] & (
            places <= places[:, None] if plan.causal else True
        )
        x = vectors
        if self.positions is not None:
            if plan.first_position:
                # RoBERTa counts from just after its padding id, and skips a padding token inside a text.
                counted = ids != plan.first_position - 1
                places = jnp.cumsum(counted, axis=1) * counted + plan.first_position - 1
            # Padding may reach past the last position. Real tokens never do: the tokenizer cuts them.
            x += self.positions[...][jnp.minimum(places, plan.positions - 1)]
        if self.segments is not None:
            x += self.segments[...][jnp.minimum(segments, plan.segments - 1)]
        layout = Layout(visible, segments)
        layout = layout.packed(lengths, self.packing.tokens) if self.packing else layout
        x = layout.flatten(x)
        return drop(x if self.norm is None or plan.norm_first else self.norm(x), 0), layout

    def _run(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop) -> tuple[Vectors, Vectors]:
        """Each token's state as it enters the last layer, and its final state."""
        plan, (x, layout) = self.architecture, self._enter(vectors, ids, lengths, drop)
        attending = layout.sharing(lengths, self.packing.rows) if self.packing and self.packing.rows else layout

        @_keeping_only_products
        def apply(states: tuple[Flat, Flat], layer: tuple[Block, Array]) -> tuple[tuple[Flat, Flat], None]:
            (_, x), (block, place) = states, layer
            return (x, block(x, attending, drop, place)), None

        entering, x = jax.lax.scan(apply, (x, x), (self.blocks, 2 + 2 * jnp.arange(plan.layers)))[0]
        return layout.pad(entering), layout.pad(self.norm(x) if self.norm is not None and plan.norm_first else x)

    def _first_states(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Float[Array, "batch dim"]:
        (x, layout), last = self._enter(vectors, ids, lengths, keep_all), self.architecture.layers - 1

        def block(layer: Array | int) -> Block:
            return jax.tree.map(lambda stack: stack[layer], self.blocks)

        @_keeping_only_products
        def apply(x: Flat, layer: Array) -> tuple[Flat, None]:
            return block(layer)(x, layout, keep_all, 0), None

        return block(last).first_states(jax.lax.scan(apply, x, jnp.arange(last))[0], layout)

    def _answer(self, states: Vectors, lengths: Lengths, drop: Drop) -> Float[Array, "batch outputs"]:
        pooling = self.architecture.reads
        if pooling == "first":
            pooled = states[:, 0]
        elif pooling == "last":
            pooled = states[jnp.arange(len(states)), jnp.maximum(lengths - 1, 0)]
        else:
            pooled = pool(states.swapaxes(0, 1), real_tokens(lengths, states.shape[1]).T, pooling)
        if self.architecture.pooling_layer:
            pooled = pooled_state(self.architecture, states[:, 0], pooled)
        # An empty text would otherwise be read off its padding.
        return self._read_out(drop(jnp.where(lengths[:, None] > 0, self._features(pooled), 0), 1))

    def _features(self, pooled: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        plan = self.architecture
        if self.pooler is not None and plan.pooler:
            return ACTIVATIONS[plan.pooler](self.pooler(pooled))
        if plan.pooling_layer:
            return head_input(plan, pooled)
        if plan.unit_length:
            return pooled * jax.lax.rsqrt((pooled**2).sum(axis=-1, keepdims=True) + 1e-24)
        return pooled

    def _read_out(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch outputs"]:
        return features if self.head is None else self.head(features * self.architecture.head_scale)
