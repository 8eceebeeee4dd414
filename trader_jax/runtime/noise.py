"""Random arrays for use inside a training step.

Each value is a hash of the key and of its own index. A text therefore gets the same noise under any padding and on any
number of devices. On a CPU this is also much faster than `jax.random`, which would dominate a small model's step.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

_GOLDEN_RATIO = 0x9E3779B9


def _mix(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], stream: int | Array) -> Float[Array, "*shape"]:
    """Values strictly between 0 and 1. Different `stream` numbers give independent draws from one key."""
    words = jax.random.key_data(key)
    bits = _mix(_mix(words[0] + jnp.uint32(stream)) ^ words[-1])
    for size in shape:
        bits = _mix(bits[..., None] + jnp.arange(1, size + 1, dtype=jnp.uint32) * jnp.uint32(_GOLDEN_RATIO))
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def normal(key: PRNGKeyArray, shape: tuple[int, ...], stream: int) -> Float[Array, "*shape"]:
    return 2**0.5 * jax.lax.erf_inv(2 * uniform(key, shape, stream) - 1)


def dropout(
    values: Float[Array, "*shape"], rate: float, key: PRNGKeyArray, stream: int | Array
) -> Float[Array, "*shape"]:
    return jnp.where(uniform(key, values.shape, stream) >= rate, values / (1 - rate), 0)
