"""Adversarial regulation: a loss that is also taken after a push of the vectors in their worst direction."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from trader_jax.models.networks.table import Vectors

Steering = Float[np.ndarray, "dim directions"]


def pushed_loss(
    loss: Callable[[PyTree, Vectors], Float[Array, ""]],
    weights: PyTree,
    vectors: Vectors,
    push: float | None,
    steering: Steering | None = None,
) -> Float[Array, ""]:
    """The mean of `loss` before and after moving each text's vectors along its gradient.

    `push` is the length of the move over the whole text, and None leaves the plain loss. The matrix `steering` weighs
    the move's directions. Only first derivatives of `loss` are taken.
    """
    inputs = (weights, vectors)
    if push is None:
        return loss(*inputs)
    # The pass that finds the direction also gives the clean loss's gradient. The zero-valued product hands it on.
    fixed = jax.lax.stop_gradient(inputs)
    clean, gradients = jax.value_and_grad(loss, (0, 1))(*fixed)
    clean += optax.tree.vdot(gradients, optax.tree.sub(inputs, fixed))
    direction = _unit(gradients[1]) if steering is None else _unit(gradients[1] @ steering) @ steering.T
    return (clean + loss(weights, vectors + push * direction)) / 2


def _unit(gradient: Vectors) -> Vectors:
    """Each text's gradient at length 1. Dividing by the largest entry first keeps the squares from underflowing."""
    gradient /= jnp.abs(gradient).max(axis=(1, 2), keepdims=True) + 1e-30
    return gradient / jnp.sqrt(jnp.sum(gradient**2, axis=(1, 2), keepdims=True) + 1e-12)
