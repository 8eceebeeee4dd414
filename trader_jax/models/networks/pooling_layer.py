"""A sentence encoder's pooling under a new head, in a form that BERT's own layers can compute.

The classifiers of transformers read the first token alone. One more layer, whose attention is uniform and whose
feed-forward network is zero, adds the mean of all tokens to that token. Here the layer and the pooler after it are
computed in closed form, and have no weights to train. `pooling_weights` writes them out for an export.
"""

import jax
import numpy as np
from jaxtyping import Array, Float

from trader_jax.models.networks.transformer_blocks import ACTIVATIONS, TransformerConfig

# The mean's weight beside the first token, which the residual connection keeps. It is small enough for float16.
MEAN_WEIGHT = 64.0
# For each activation of a pooler, a scale and shift that bring normalised states to where it is nearly linear.
_POOLER_INPUT = {"tanh": (0.25, 0.0), "relu": (1.0, 4.0)}


def pooled_state(
    config: TransformerConfig, first: Float[Array, "batch dim"], pooled: Float[Array, "batch dim"]
) -> Float[Array, "batch dim"]:
    """The first token's state after the layer's attention, before it is normalised."""
    return first + _attention_weight(config) * pooled


def head_input(config: TransformerConfig, state: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """The layer's two normalisations and the pooler. The result has a variance near one, so a new head learns fast."""
    scale, shift = _POOLER_INPUT[config.pooler_activation]
    for _ in range(2):
        state = jax.nn.standardize(state, variance=state.var(axis=-1, keepdims=True), epsilon=config.epsilon)
    return (ACTIVATIONS[config.pooler_activation](scale * state + shift) - shift) / scale


def pooling_weights(
    config: TransformerConfig, head_kernel: Float[np.ndarray, "dim outputs"], head_bias: Float[np.ndarray, " outputs"]
) -> dict[str, np.ndarray]:
    """The non-zero weights of the added layer, the pooler and the head, by their names in a `WeightSource`."""
    scale, shift = _POOLER_INPUT[config.pooler_activation]
    identity = np.eye(config.dim, dtype=np.float32)
    ones = np.ones(config.dim, np.float32)
    return {
        f"{config.layers}.value.kernel": _attention_weight(config) ** 0.5 * identity,
        f"{config.layers}.merge.kernel": _attention_weight(config) ** 0.5 * identity,
        f"{config.layers}.attention_norm.scale": ones,
        f"{config.layers}.feed_norm.scale": ones,
        "pooler.kernel": scale * identity,
        "pooler.bias": shift * ones,
        "head.kernel": head_kernel / scale,
        "head.bias": head_bias - shift / scale * head_kernel.sum(axis=0),
    }


def _attention_weight(config: TransformerConfig) -> float:
    return MEAN_WEIGHT if config.pooling == "mean" else 0.0
