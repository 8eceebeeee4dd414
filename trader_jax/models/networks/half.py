"""Mixed precision: dense layers that multiply in bfloat16 and accumulate in float32."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Module = TypeVar("Module", bound=nnx.Module)


def with_half_products(network: Module) -> Module:
    """A copy whose dense layers round their operands to bfloat16. Its weights and all else stay in float32."""
    return _with_product(network, _half_dot_general)


def with_full_products(network: Module) -> Module:
    """Undoes `with_half_products`."""
    return _with_product(network, jax.lax.dot_general)


def _with_product(network: Module, dot_general: Any) -> Module:
    copy = jax.tree.map(lambda leaf: leaf, network)
    for _, layer in nnx.iter_graph(copy):
        if isinstance(layer, nnx.Linear):
            layer.dot_general = dot_general
    return copy


def _half_dot_general(inputs: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _matmul(inputs.reshape(-1, len(kernel)), kernel).reshape(*inputs.shape[:-1], -1)


def _to_bfloat16(matrix: Float[Array, "rows columns"], transposed: bool = False) -> Array:
    half = matrix.astype(jnp.bfloat16)
    # Transposed as integers, so that XLA cannot fold the transpose into the product and lose its fast kernel.
    return half.view(jnp.uint16).T.view(jnp.bfloat16) if transposed else half


_dot = functools.partial(jnp.dot, precision="default", preferred_element_type=jnp.float32)


@jax.custom_vjp
def _matmul(inputs: Float[Array, "rows inner"], kernel: Float[Array, "inner columns"]) -> Array:
    return _dot(_to_bfloat16(inputs), _to_bfloat16(kernel))


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _matmul(inputs, kernel), (_to_bfloat16(inputs, transposed=True), _to_bfloat16(kernel, transposed=True))


def _backward(transposed: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    return _dot(_to_bfloat16(cotangent), transposed[1]), _dot(transposed[0], _to_bfloat16(cotangent))


_matmul.defvjp(_forward, _backward)
