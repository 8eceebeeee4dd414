"""A batch's tokens in one flat list, which is how a transformer's dense layers take them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from trader_jax.models.networks.table import Lengths, Vectors, real_tokens

Flat = Float[Array, "tokens dim"]


class Packing(NamedTuple):
    """The most real tokens that a batch has and, if short texts are to share rows in attention, how many rows do."""

    tokens: int
    rows: int | None = None


def place_after(end: Any, length: Any, width: int) -> Any:
    """Where a text starts in rows of `width` that are filled up to `end`. It is never split over two."""
    return end + (end % width + length > width) * (-end % width)


class Layout(NamedTuple):
    """Where each token stands in the list and in the padded batch, and what it may attend to.

    Without `sources` and `places` the list holds the padding too.
    """

    visible: Bool[Array, "batch 1 #time time"]
    segments: Int[Array, "batch time"]
    sources: Int[Array, " tokens"] | None = None
    places: Int[Array, "batch time"] | None = None

    def packed(self, lengths: Lengths, capacity: int) -> "Layout":
        """Leaves the padding out. The texts must have at most `capacity` tokens in all."""
        real = real_tokens(lengths, self.segments.shape[1])
        places = jnp.maximum(real.ravel().cumsum() - 1, 0).reshape(real.shape)
        return self._replace(sources=jnp.flatnonzero(real, size=capacity), places=places)

    def sharing(self, lengths: Lengths, rows: int) -> "Layout":
        """The same packed list, with the texts end to end in so many rows. Each token still sees only its own text."""
        assert self.sources is not None
        (batch, width), numbers = self.segments.shape, jnp.arange(len(self.sources))

        def place(end: Array, length: Array) -> tuple[Array, Array]:
            start = place_after(end, length, width)
            return start + length, start

        texts, offsets = jnp.divmod(self.sources, width)
        cells = jax.lax.scan(place, jnp.zeros((), lengths.dtype), lengths)[1][texts] + offsets
        filled = jnp.where(numbers < lengths.sum(), cells, rows * width)
        places = jnp.full(rows * width, -1).at[filled].set(numbers, mode="drop").reshape(rows, width)
        text, offset = jnp.where(places < 0, -1, texts[places]), offsets[places]
        allowed = jnp.broadcast_to(self.visible[:, 0], (batch, width, width))
        visible = (text[..., None] == text[:, None]) & allowed[text[..., None], offset[..., None], offset[:, None]]
        return Layout(visible[:, None], self.segments[text, offset], cells, jnp.maximum(places, 0))

    def flatten(self, padded: Vectors) -> Flat:
        flat = padded.reshape(self.segments.size, -1)
        return flat if self.sources is None else flat.at[self.sources].get(mode="fill")

    def pad(self, flat: Flat) -> Vectors:
        if self.places is None:
            return flat.reshape(*self.segments.shape, -1)
        # Tokens past the capacity give NaN, and not another token's state.
        return flat.at[self.places].get(mode="fill")
