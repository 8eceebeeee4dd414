"""Dense layers that multiply in bfloat16 and add in float32, for processors and cards that have such instructions."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Module = TypeVar("Module", bound=nnx.Module)


def with_half_products(network: Module) -> Module:
    """A copy whose dense layers round their factors. Its weights, and all else that it computes, stay in float32."""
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
    return _product(inputs.reshape(-1, len(kernel)), kernel).reshape(*inputs.shape[:-1], -1)


def _rounded(matrix: Float[Array, "rows columns"], transposed: bool = False) -> Array:
    half = matrix.astype(jnp.bfloat16)
    # Moved as plain bits, so that the compiler cannot fold the move into the product, and lose its fast kernel.
    return half.view(jnp.uint16).T.view(jnp.bfloat16) if transposed else half


_dot = functools.partial(jnp.dot, precision="default", preferred_element_type=jnp.float32)


@jax.custom_vjp
def _product(inputs: Float[Array, "rows inner"], kernel: Float[Array, "inner columns"]) -> Array:
    return _dot(_rounded(inputs), _rounded(kernel))


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _product(inputs, kernel), (_rounded(inputs, transposed=True), _rounded(kernel, transposed=True))


def _backward(transposed: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    return _dot(_rounded(slope), transposed[1]), _dot(transposed[0], _rounded(slope))


_product.defvjp(_forward, _backward)
