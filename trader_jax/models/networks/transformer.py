"""BERT, DistilBERT, RoBERTa, XLM-R, GPT, GPT-2 and XLNet: one stack of blocks, with a switch for each difference."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from trader_jax.data.batching import Packing
from trader_jax.models.networks.layers import WeightSource, layer_norm, linear, param, stacked
from trader_jax.models.networks.packing import FlatTokens, TokenLayout
from trader_jax.models.networks.pooling_layer import head_input, pooled_state
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Steps, TableModel, Vectors, keep_all, real_tokens
from trader_jax.models.networks.transformer_blocks import ACTIVATIONS, GPT1, Block, TransformerConfig, layer_for_scoring

# The backward pass keeps matrix products only. All else is faster to recompute than to store.
_rematerialized = functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False)


class Transformer(TableModel):
    """The blocks' weights are stacked and scanned, so compiling takes no longer for more layers."""

    kind = "transformer"
    packing: Packing | None = None

    def __init__(self, config: TransformerConfig, words: int, source: WeightSource):
        """Builds the network for a vocabulary of `words` tokens. A part that this family or head lacks is None."""
        self.architecture = config
        dim = config.dim
        self.table = param(source, "table", words, dim)
        self.positions = param(source, "positions", config.positions, dim) if config.positions else None
        self.segments = param(source, "segments", config.segments, dim) if config.segments else None
        has_norm = not config.relative and config.family != GPT1
        self.norm = layer_norm(source, "norm", dim, config.epsilon) if has_norm else None
        self.blocks = stacked(lambda own: Block(own, "{}", config), source, config.layers)

        # The head for classification or regression.
        is_language_model = config.head == "language"
        has_pooler = config.pooler and not is_language_model
        self.pooler = linear(source, "pooler", dim, dim) if has_pooler else None
        has_head = config.head not in ("language", "vector")
        has_bias = bool(config.pooling) or not config.causal
        self.head = linear(source, "head", dim, config.outputs, bias=has_bias) if has_head else None

        # The language head. Its output projection is tied to the table.
        is_masked_lm = is_language_model and not (config.causal or config.relative)
        self.transform = linear(source, "transform", dim, dim) if is_masked_lm else None
        self.transform_norm = layer_norm(source, "transform_norm", dim, config.epsilon) if is_masked_lm else None
        self.word_bias = param(source, "word_bias", words) if is_language_model and not config.causal else None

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
        """A copy in which these attributes are None."""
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
        config = self.architecture
        if self.packing and config.reads_first_token and drop is keep_all:
            first_states = self._first_states(vectors, ids, lengths)
            return self._classify(first_states[:, None], self._unpadded_lengths(ids, lengths), drop)
        x = self.encode(vectors, ids, lengths, drop)
        if config.head != "language":
            return self._classify(x, self._unpadded_lengths(ids, lengths), drop)
        return self.word_logits(x)

    def word_logits(
        self, states: Float[Array, "*batch dim"], words: Int[np.ndarray, " words"] | slice = slice(None)
    ) -> Float[Array, "*batch words"]:
        """The language head's logits, for all words or for these ids."""
        if self.transform is not None and self.transform_norm is not None:
            states = self.transform_norm(ACTIVATIONS[self.architecture.activation](self.transform(states)))
        logits = states @ self.table[...][words].T
        return logits if self.word_bias is None else logits + self.word_bias[...][words]

    @property
    def state_blocks(self) -> dict[str, int]:
        return {} if self.head is None else {"x": self.architecture.dim, "h": self.architecture.dim}

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        """For each token: its embedding `x`, its state `h` before the last layer, and the logits of its final state.

        As in an RNN, one nonlinear step lies between the state and the logits. If the final state were recorded, a
        state machine that is fitted to these states would merely copy the head.
        """
        entering, final = self._run(vectors, ids, lengths, keep_all)
        return Steps(
            jnp.concatenate([vectors, entering], axis=-1),
            self._read_out(self._features(final)),
            self._classify(final, self._unpadded_lengths(ids, lengths), keep_all),
        )

    def _unpadded_lengths(self, ids: Ids, lengths: Lengths) -> Lengths:
        """The lengths without the padding tokens at the end of each row."""
        if self.architecture.pad < 0:
            return lengths
        read = real_tokens(lengths, ids.shape[1]) & (ids != self.architecture.pad)
        return jnp.where(read, jnp.arange(ids.shape[1]) + 1, 0).max(axis=1, initial=0)

    def _segments(self, ids: Ids, lengths: Lengths, unpadded: Lengths) -> Ids:
        """The token type ids: 0 up to the separator that ends a pair's first text, and 1 after it."""
        config = self.architecture
        is_separator = ids == self.architecture.separator
        separators_before = jnp.cumsum(is_separator, axis=1) - is_separator
        # Each trailing padding token stands for a separator inside the first text: see `TransformerConfig.pad`.
        literal_separators = (lengths - unpadded)[:, None]
        segments = jnp.clip(separators_before - literal_separators, 0, 1)
        if config.relative and config.separator >= 0:
            # XLNet's closing token is a segment by itself.
            return jnp.where(jnp.arange(ids.shape[1]) == unpadded[:, None] - 1, 2, segments)
        return segments

    def embed_positions(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop
    ) -> tuple[FlatTokens, TokenLayout]:
        """Adds the position and segment embeddings. Returns the first layer's input and its layout."""
        config = self.architecture
        unpadded = self._unpadded_lengths(ids, lengths)
        segments = self._segments(ids, lengths, unpadded)
        if self.packing:
            layout = TokenLayout.packed(lengths, unpadded, segments, self.packing)
        else:
            layout = TokenLayout.padded(lengths, unpadded, segments)
        if config.causal:
            layout = layout.causal()
        x = layout.flatten(vectors)
        if self.positions is not None:
            positions = jnp.arange(ids.shape[1])[None]
            if config.first_position:
                # RoBERTa counts from just after its padding id, and skips a padding token inside a text.
                counted = ids != config.first_position - 1
                positions = jnp.cumsum(counted, axis=1) * counted + config.first_position - 1
            # Padding may reach past the last position. Real tokens never do: the tokenizer cuts them.
            x += self.positions[...][layout.flatten_ids(jnp.minimum(positions, config.positions - 1))]
        if self.segments is not None:
            x += self.segments[...][layout.flatten_ids(jnp.minimum(segments, config.segments - 1))]
        if self.norm is not None and not config.norm_first:
            x = self.norm(x)
        return drop(x, 0), layout

    def _run(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop) -> tuple[Vectors, Vectors]:
        """Each token's state as it enters the last layer, and its final state."""
        config = self.architecture
        x, layout = self.embed_positions(vectors, ids, lengths, drop)

        @_rematerialized
        def apply(
            states: tuple[FlatTokens, FlatTokens], layer: tuple[Block, Array]
        ) -> tuple[tuple[FlatTokens, FlatTokens], None]:
            _, x = states
            block, site = layer
            return (x, block(x, layout, drop, site)), None

        dropout_sites = 2 + 2 * jnp.arange(config.layers)
        (entering, x), _ = jax.lax.scan(apply, (x, x), (self.blocks, dropout_sites))
        if self.norm is not None and config.norm_first:
            x = self.norm(x)
        return layout.pad(entering), layout.pad(x)

    def _first_states(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Float[Array, "batch dim"]:
        """Each text's final state at its first token. The last layer skips all other tokens."""
        x, layout = self.embed_positions(vectors, ids, lengths, keep_all)
        last = self.architecture.layers - 1

        @_rematerialized
        def apply(x: FlatTokens, layer: Array) -> tuple[FlatTokens, None]:
            block, feed_forward = layer_for_scoring(self.blocks, layer)
            return block(x, layout, keep_all, 0, feed_forward), None

        x, _ = jax.lax.scan(apply, x, jnp.arange(last))
        block, feed_forward = layer_for_scoring(self.blocks, last)
        return block.first_states(x, layout, feed_forward)

    def _classify(self, states: Vectors, lengths: Lengths, drop: Drop) -> Float[Array, "batch outputs"]:
        pooling = self.architecture.reads
        if pooling == "first":
            pooled = states[:, 0]
        elif pooling == "last":
            pooled = states[jnp.arange(len(states)), jnp.maximum(lengths - 1, 0)]
        else:
            pooled = pool(states.swapaxes(0, 1), real_tokens(lengths, states.shape[1]).T, pooling)
        if self.architecture.pooling_layer:
            pooled = pooled_state(self.architecture, states[:, 0], pooled)
        # An empty text would otherwise be classified from its padding.
        features = jnp.where(lengths[:, None] > 0, self._features(pooled), 0)
        return self._read_out(drop(features, 1))

    def _features(self, pooled: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        """The head's input: pooled states after the pooler, the pooling layer or normalisation."""
        config = self.architecture
        if self.pooler is not None and config.pooler:
            return ACTIVATIONS[config.pooler](self.pooler(pooled))
        if config.pooling_layer:
            return head_input(config, pooled)
        if config.unit_length:
            return pooled * jax.lax.rsqrt((pooled**2).sum(axis=-1, keepdims=True) + 1e-24)
        return pooled

    def _read_out(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch outputs"]:
        return features if self.head is None else self.head(features * self.architecture.head_scale)
