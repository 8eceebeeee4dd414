"""Adversarial training on word vectors (Miyato, Dai and Goodfellow, 2017)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from trader_jax.models.networks.table import Vectors

DirectionWeights = Float[np.ndarray, "dim directions"]


def adversarial_loss(
    loss: Callable[[PyTree, Vectors], Float[Array, ""]],
    weights: PyTree,
    vectors: Vectors,
    epsilon: float | None,
    direction_weights: DirectionWeights | None = None,
) -> Float[Array, ""]:
    """The mean of `loss` on the clean vectors, and on vectors that are perturbed along its gradient.

    Only first derivatives of `loss` are taken.

    Args:
        loss: A function of the network's weights and of a batch's word vectors.
        weights: The network's weights.
        vectors: The clean word vectors.
        epsilon: The L2 norm of the perturbation of one whole text. None gives the clean loss alone.
        direction_weights: A matrix whose columns are the directions that may be perturbed, scaled by their weight.
    """
    inputs = (weights, vectors)
    if epsilon is None:
        return loss(*inputs)
    # The pass that finds the direction also gives the clean loss's gradient. Adding a product whose value is
    # zero passes that gradient to the caller, and saves a third backward pass.
    fixed = jax.lax.stop_gradient(inputs)
    clean, gradients = jax.value_and_grad(loss, (0, 1))(*fixed)
    clean += optax.tree.vdot(gradients, optax.tree.sub(inputs, fixed))
    if direction_weights is None:
        direction = _unit_length(gradients[1])
    else:
        direction = _unit_length(gradients[1] @ direction_weights) @ direction_weights.T
    return (clean + loss(weights, vectors + epsilon * direction)) / 2


def _unit_length(gradient: Vectors) -> Vectors:
    """Each text's gradient at length 1. Dividing by the largest entry first keeps the squares from underflowing."""
    gradient /= jnp.abs(gradient).max(axis=(1, 2), keepdims=True) + 1e-30
    return gradient / jnp.sqrt(jnp.sum(gradient**2, axis=(1, 2), keepdims=True) + 1e-12)
