"""A batch's tokens in one flat list, which is how a transformer's dense layers take them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from trader_jax.networks.table import Lengths, Vectors, real_tokens

Flat = Float[Array, "tokens dim"]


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

    def flatten(self, padded: Vectors) -> Flat:
        flat = padded.reshape(self.segments.size, -1)
        return flat if self.sources is None else flat[self.sources]

    def pad(self, flat: Flat) -> Vectors:
        if self.places is None:
            return flat.reshape(*self.segments.shape, -1)
        # Tokens past the capacity give NaN, and not another token's state.
        return flat.at[self.places].get(mode="fill")
