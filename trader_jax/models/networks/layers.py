"""Flax's stock layers, filled with weights from a checkpoint or any other source."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import ArrayLike

# Gives a weight from its name and shape. Kernels are `[inputs, outputs]`.
WeightSource = Callable[[str, tuple[int, ...]], ArrayLike]
Module = TypeVar("Module", bound=nnx.Module)


def param(source: WeightSource, name: str, *shape: int) -> nnx.Param:
    return nnx.Param(jnp.asarray(source(name, shape)))


def stacked(build: Callable[[WeightSource], Module], source: WeightSource, count: int) -> Module:
    """One module with the weights of `count` layers on a first axis. `{}` in a weight's name is the layer's number."""

    def stacked_source(name: str, shape: tuple[int, ...]) -> ArrayLike:
        layers: list[Any] = [source(name.format(layer), shape) for layer in range(count)]
        # JAX would compile a program for each shape.
        return np.stack(layers) if isinstance(layers[0], np.ndarray) else jnp.stack(layers)

    return build(stacked_source)


def linear(source: WeightSource, name: str, inputs: int, outputs: int, bias: bool = True) -> nnx.Linear:
    layer = _uninitialised(nnx.Linear, inputs, outputs, use_bias=bias)
    layer.kernel = param(source, f"{name}.kernel", inputs, outputs)
    if bias:
        layer.bias = param(source, f"{name}.bias", outputs)
    return layer


def layer_norm(source: WeightSource, name: str, dim: int, epsilon: float = 1e-5) -> nnx.LayerNorm:
    # The fast variance loses digits on GPT-2's large activations.
    layer = _uninitialised(nnx.LayerNorm, dim, epsilon=epsilon, use_fast_variance=False)
    layer.scale = param(source, f"{name}.scale", dim)
    layer.bias = param(source, f"{name}.bias", dim)
    return layer


def _uninitialised(layer_class: Callable[..., nnx.Module], *sizes: int, **settings: float) -> Any:
    return jax.tree.map(lambda leaf: leaf, _abstract_layer(layer_class, *sizes, **settings))


@functools.cache
def _abstract_layer(layer_class: Callable[..., nnx.Module], *sizes: int, **settings: float) -> nnx.Module:
    """A layer with shapes in place of weights, so that no initialiser is compiled or run."""
    return jax.eval_shape(lambda: layer_class(*sizes, **settings, rngs=nnx.Rngs(0)))
