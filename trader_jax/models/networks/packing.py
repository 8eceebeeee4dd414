"""Sequence packing: a batch's tokens as one flat list without padding, for a transformer's dense layers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.batching import place_after
from trader_jax.models.networks.table import Lengths, Vectors, real_tokens

FlatTokens = Float[Array, "tokens dim"]


class TokenLayout(NamedTuple):
    """Maps between the flat list of tokens and the padded batch, and holds the attention mask.
    Attributes:
        attention_mask: Which tokens each token may attend to.
        segments: The token type ids.
        to_padded: For each token of the list, its index in the flattened batch. None if the list keeps the padding.
        to_flat: For each position of the batch, its index in the list. None if the list keeps the padding.
    """

    attention_mask: Bool[Array, "batch 1 #time time"]
    segments: Int[Array, "batch time"]
    to_padded: Int[Array, " tokens"] | None = None
    to_flat: Int[Array, "batch time"] | None = None

    def packed(self, lengths: Lengths, capacity: int) -> "TokenLayout":
        """Leaves the padding out. The texts must have at most `capacity` tokens in all."""
        real = real_tokens(lengths, self.segments.shape[1])
        to_flat = jnp.maximum(real.ravel().cumsum() - 1, 0).reshape(real.shape)
        return self._replace(to_padded=jnp.flatnonzero(real, size=capacity), to_flat=to_flat)

    def with_shared_rows(self, lengths: Lengths, rows: int) -> "TokenLayout":
        """Lays the texts end to end in so many rows for attention. Each token still attends to its own text only."""
        assert self.to_padded is not None
        batch, width = self.segments.shape
        flat_indices = jnp.arange(len(self.to_padded))

        def place(end: Array, length: Array) -> tuple[Array, Array]:
            start = place_after(end, length, width)
            return start + length, start

        texts, offsets = jnp.divmod(self.to_padded, width)
        _, starts = jax.lax.scan(place, jnp.zeros((), lengths.dtype), lengths)
        to_padded = starts[texts] + offsets
        # Unused capacity points past the end, and is dropped.
        targets = jnp.where(flat_indices < lengths.sum(), to_padded, rows * width)
        to_flat = jnp.full(rows * width, -1).at[targets].set(flat_indices, mode="drop").reshape(rows, width)
        text = jnp.where(to_flat < 0, -1, texts[to_flat])
        offset = offsets[to_flat]
        allowed = jnp.broadcast_to(self.attention_mask[:, 0], (batch, width, width))
        same_text = text[..., None] == text[:, None]
        attention_mask = same_text & allowed[text[..., None], offset[..., None], offset[:, None]]
        return TokenLayout(attention_mask[:, None], self.segments[text, offset], to_padded, jnp.maximum(to_flat, 0))

    def flatten(self, padded: Vectors) -> FlatTokens:
        flat = padded.reshape(self.segments.size, -1)
        return flat if self.to_padded is None else flat.at[self.to_padded].get(mode="fill")

    def pad(self, flat: FlatTokens) -> Vectors:
        if self.to_flat is None:
            return flat.reshape(*self.segments.shape, -1)
        # Tokens past the capacity give NaN, and not another token's state.
        return flat.at[self.to_flat].get(mode="fill")
