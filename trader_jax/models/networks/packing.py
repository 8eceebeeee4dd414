"""Sequence packing: a batch's tokens as one flat list without padding, for a transformer's dense layers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.batching import Packing, place_after
from trader_jax.models.networks.table import Lengths, Vectors, real_tokens

FlatTokens = Float[Array, "tokens dim"]
Heads = Float[Array, "rows heads time width"]
# An index past the end of any array, even after it is multiplied by the number of heads. It reads as zero.
_NOWHERE = 1 << 23


class Placement(NamedTuple):
    """Where the flat list's tokens lie in a padded grid. Padding and unused capacity have the index `_NOWHERE`.

    Attributes:
        to_padded: For each token of the list, its index in the flattened grid.
        to_flat: For each position of the grid, its index in the list.
    """

    to_padded: Int[Array, " tokens"]
    to_flat: Int[Array, "rows time"]

    @classmethod
    def of(cls, to_padded: Int[Array, " tokens"], rows: int, width: int) -> "Placement":
        to_flat = jnp.full(rows * width, _NOWHERE).at[to_padded].set(jnp.arange(len(to_padded)), mode="drop")
        return cls(to_padded, to_flat.reshape(rows, width))

    def of_heads(self, heads: int) -> tuple[Int[Array, "tokens heads"], Int[Array, "rows heads time"]]:
        """The same two maps, between the shapes `[tokens, heads]` and `[rows, heads, time]`."""
        width = self.to_flat.shape[1]
        head = jnp.arange(heads)
        row, offset = jnp.divmod(self.to_padded[:, None], width)
        return (row * heads + head) * width + offset, self.to_flat[:, None] * heads + head[:, None]


class TokenLayout(NamedTuple):
    """Maps between the flat list of tokens, the padded batch, and the rows in which attention runs.

    Attributes:
        lengths: The texts' numbers of tokens.
        attention_mask: Which tokens each token may attend to.
        segments: The token type ids, in the rows of attention.
        in_batch: The list's tokens in the batch. None if the list keeps the padding.
        in_attention: The list's tokens in the rows of attention, which several short texts may share.
        fits: Whether the texts fit their `Packing`.
    """

    lengths: Lengths
    attention_mask: Bool[Array, "rows 1 #time time"]
    segments: Int[Array, "rows time"]
    in_batch: Placement | None = None
    in_attention: Placement | None = None
    fits: Bool[Array, ""] | bool = True

    @classmethod
    def padded(cls, lengths: Lengths, attended: Lengths, segments: Int[Array, "batch time"]) -> "TokenLayout":
        """Each text has a row of its own, and its first `attended` tokens are attended to."""
        return cls(lengths, real_tokens(attended, segments.shape[1])[:, None, None], segments)

    @classmethod
    def packed(
        cls, lengths: Lengths, attended: Lengths, segments: Int[Array, "batch time"], packing: Packing
    ) -> "TokenLayout":
        """Leaves the padding out, and lays the texts end to end for attention. A token attends to its own text only."""
        batch, width = segments.shape
        rows = packing.rows or batch

        def place(ends: Array, length: Array) -> tuple[Array, Array]:
            starts = jnp.stack([ends[0], place_after(ends[1], length, width)])
            return starts + length, starts

        (flat_end, row_end), starts = jax.lax.scan(place, jnp.zeros(2, lengths.dtype), lengths)
        flat_starts, row_starts = starts.T
        token = jnp.arange(packing.tokens)
        text = (token[:, None] >= flat_starts).sum(axis=1) - 1
        offset = token - flat_starts[text]
        is_real = token < flat_end
        in_batch = Placement.of(jnp.where(is_real, text * width + offset, _NOWHERE), batch, width)
        in_attention = Placement.of(jnp.where(is_real, row_starts[text] + offset, _NOWHERE), rows, width)

        query_text = _gather(text, in_attention.to_flat)
        is_attended = offset < _gather(jnp.asarray(attended), text)
        key_text = _gather(jnp.where(is_attended, text + 1, 0), in_attention.to_flat) - 1
        attention_mask = query_text[:, None, :, None] == key_text[:, None, None, :]
        row_segments = _gather(segments[text, offset], in_attention.to_flat)
        fits = (flat_end <= packing.tokens) & (row_end <= rows * width)
        return cls(lengths, attention_mask, row_segments, in_batch, in_attention, fits)

    def causal(self) -> "TokenLayout":
        """The same layout, in which no token attends to a later one."""
        positions = jnp.arange(self.segments.shape[1])
        return self._replace(attention_mask=self.attention_mask & (positions <= positions[:, None]))

    def flatten(self, padded: Vectors) -> FlatTokens:
        """A batch that does not fit its packing gives NaN, and not wrong states."""
        if self.in_batch is None:
            return padded.reshape(-1, padded.shape[-1])
        return jnp.where(self.fits, _move(padded, *self.in_batch), jnp.nan)

    def flatten_ids(self, padded: Int[Array, "#batch time"]) -> Int[Array, " tokens"]:
        flat = jnp.broadcast_to(padded, (len(self.lengths), padded.shape[1])).ravel()
        return flat if self.in_batch is None else _gather(flat, self.in_batch.to_padded)

    def pad(self, flat: FlatTokens) -> Vectors:
        if self.in_batch is None:
            return flat.reshape(*self.segments.shape, -1)
        return _move(flat, self.in_batch.to_flat, self.in_batch.to_padded)

    def first(self, flat: FlatTokens) -> Float[Array, "batch dim"]:
        """Each text's first token."""
        return self.pad(flat)[:, 0] if self.in_batch is None else _gather(flat, self.in_batch.to_flat[:, 0])

    def sums(self, flat: FlatTokens) -> Float[Array, "batch dim"]:
        """The sum of each text's tokens."""
        width = self.segments.shape[1]
        if self.in_batch is None:
            return jnp.where(real_tokens(self.lengths, width)[..., None], self.pad(flat), 0).sum(axis=1)
        return jax.ops.segment_sum(flat, self.in_batch.to_padded // width, len(self.lengths))

    def repeat(self, values: Float[Array, "batch dim"]) -> FlatTokens:
        """Gives each token the value of its text."""
        return values[self.flatten_ids(jnp.indices((len(values), self.segments.shape[1]))[0])]

    def split_heads(self, flat: FlatTokens, heads: int) -> Heads:
        if self.in_attention is None:
            return flat.reshape(*self.segments.shape, heads, -1).swapaxes(1, 2)
        to_padded, to_flat = self.in_attention.of_heads(heads)
        return _move(flat.reshape(len(flat), heads, -1), to_flat, to_padded)

    def merge_heads(self, split: Heads) -> FlatTokens:
        _, heads, _, width = split.shape
        if self.in_attention is None:
            return split.swapaxes(1, 2).reshape(-1, heads * width)
        return _move(split, *self.in_attention.of_heads(heads)).reshape(-1, heads * width)


def _gather(values: Array, indices: Int[Array, "..."]) -> Array:
    return values.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)


@jax.custom_vjp
def _move(vectors: Float[Array, "... dim"], sources: Int[Array, "..."], targets: Int[Array, "..."]) -> Array:
    """Gathers vectors, each at most once. `targets` is the inverse of `sources`, so the gradient needs no scatter."""
    return _gather(vectors.reshape(-1, vectors.shape[-1]), sources)


def _move_forward(vectors: Array, sources: Array, targets: Array) -> tuple[Array, tuple[Array, Array]]:
    return _move(vectors, sources, targets), (sources, targets)


def _move_backward(indices: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, None]:
    sources, targets = indices
    return _move(cotangent, targets, sources), None, None


_move.defvjp(_move_forward, _move_backward)
