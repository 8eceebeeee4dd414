"""State traces: what a model held, and what it would have answered, at each token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from trader_jax.networks.rnn import RNNClassifier
from trader_jax.networks.table import real_tokens


class Trace(NamedTuple):
    """`states[b, t]` is `[x_t, c_{t-1}, h_{t-1}]`, in the order of `Architecture.blocks`. Only `real` steps count."""

    states: Float[Array, "batch time state"]
    logits: Float[Array, "batch time classes"]
    real: Bool[Array, "batch time"]
    predictions: Int[Array, " batch"]


@jax.default_matmul_precision("highest")
def trace(model: RNNClassifier, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Trace:
    """Runs the model on texts padded on the right, and records every step."""
    vectors = model.embed(ids)
    run = model.network.run(vectors, lengths)
    states = jnp.concatenate([vectors, *(block.swapaxes(0, 1) for block in run.entering)], axis=-1)
    predictions = model.network.read_out(run.pooled).argmax(axis=-1)
    return Trace(states, model.network.step_logits(run, lengths), real_tokens(lengths, ids.shape[1]), predictions)
