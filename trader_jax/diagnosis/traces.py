"""Records a model's trace: its hidden state and its logits at each token of a text."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from trader_jax.errors import UserError
from trader_jax.models.networks.table import TableModel, real_tokens


class Trace(NamedTuple):
    """`states[b, t]` holds the model's `state_blocks` side by side: in an LSTM, `[x_t, c_{t-1}, h_{t-1}]`.

    Only `real` steps count. The others are padding.
    """

    states: Float[Array, "batch time state"]
    logits: Float[Array, "batch time classes"]
    real: Bool[Array, "batch time"]
    predictions: Int[Array, " batch"]


def state_size(model: TableModel) -> int:
    """The width of the model's state at one token."""
    if not model.state_blocks:
        raise UserError("This model cannot give its states, so it has no trace to diagnose. It can be audited.")
    return sum(model.state_blocks.values())


@jax.default_matmul_precision("highest")
def trace(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Trace:
    """Runs a model, and records its state and its logits at every token.

    For an RNN this is a `lax.scan`, and it works under `jit`, `vmap`, `grad` and `jvp`.

    Args:
        model: A network that has states, such as an `RNNClassifier` or a transformer.
        ids: Token ids, padded on the right.
        lengths: The number of real tokens in each row.

    Returns:
        A `Trace` of `states`, `logits`, the mask of `real` steps, and each text's predicted class.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> model = tj.RNNClassifier(np.eye(4, dtype="float32"), network)
        >>> jax.jit(tj.trace)(model, np.array([[2, 1, 0]]), np.array([2])).states.shape
        (1, 3, 10)
    """
    state_size(model)
    steps = model.steps(model.embed(ids), ids, lengths)
    return Trace(steps.states, steps.logits, real_tokens(lengths, ids.shape[1]), steps.final.argmax(axis=-1))
