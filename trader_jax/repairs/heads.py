"""Changes to a trained model's last layer: a temperature that calibrates it, and offsets that move its thresholds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from scipy import optimize, special

from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer

Logits = Float[np.ndarray, "texts classes"]
Classes = Int[np.ndarray, " texts"]

# Offsets undo the classes' sizes by one of these powers.
POWERS = (0, 0.25, 0.5, 0.75, 1)
RAISES, RAISE = 60, 0.1


def adjusted(network: TableModel, scale: float, offsets: Float[np.ndarray, " classes"]) -> TableModel | None:
    """A copy whose logits are `scale * logits + offsets`. None if its last layer is not known, or has no bias."""
    copy = jax.tree.map(lambda leaf: leaf, network)
    if isinstance(copy, RNNClassifier):
        layer, names = copy.network, ("head", "head_bias")
    elif isinstance(copy, Transformer) and copy.head is not None:
        layer, names = copy.head, ("kernel", "bias")  # type: ignore[assignment]
    else:
        return None
    kernel, bias = (getattr(layer, name) for name in names)
    if bias is None and offsets.any():
        return None
    setattr(layer, names[0], nnx.Param(scale * kernel[...]))
    if bias is not None:
        # A single logit `z` counts as `[0, z]`.
        shift = np.diff(offsets) if bias.shape == (1,) else offsets
        setattr(layer, names[1], nnx.Param(scale * bias[...] + jnp.asarray(shift, bias.dtype)))
    return copy


def calibrating_scale(logits: Logits, labels: Classes) -> float:
    """One over the temperature under which the labels are likeliest."""

    def loss(log_scale: float) -> float:
        return -special.log_softmax(np.exp(log_scale) * logits, axis=1)[np.arange(len(labels)), labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 1), method="bounded").x))


def best_offsets(
    logits: Logits, labels: Classes, sizes: Int[np.ndarray, " classes"], score: Callable[[Classes], float]
) -> Float[np.ndarray, " classes"]:
    """The offsets whose answers score best: those that undo the classes' `sizes`, or that then help the worst class."""
    tried = [-power * np.log(np.maximum(sizes, 1) / sizes.max()) for power in POWERS]

    def merit(offsets: np.ndarray) -> float:
        return score((logits + offsets).argmax(axis=1))

    offsets, present = max(tried, key=merit), np.bincount(labels, minlength=len(sizes))
    for _ in range(RAISES):
        hits = np.bincount(labels, (logits + offsets).argmax(axis=1) == labels, len(sizes))
        worst = np.where(present > 0, hits / np.maximum(present, 1), 2).argmin()
        tried.append(offsets := offsets + RAISE * (np.arange(len(sizes)) == worst))
    return max(tried, key=merit)
