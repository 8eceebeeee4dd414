"""Finds the steps at which TRADER's two machines disagree, and scores each state dimension's part in that.

Both machines are linear maps from a state to logits. The oracle machine is fitted on correctly classified texts, and
the buggy machine on misclassified ones. A step (token) diverges where they predict different classes, and the faulty
dimensions are those with the highest scores.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.config.repair import parse_theta
from trader_jax.diagnosis.machines import Machines, highest_precision, is_traced
from trader_jax.diagnosis.traces import Trace


class Divergence(NamedTuple):
    """A score for each state dimension, and the steps that diverged."""

    scores: Float[np.ndarray, " state"]
    diverged: Bool[np.ndarray, "batch time"]


def contributions(
    machines: Machines,
    states: Float[np.ndarray | Array, "steps state"],
    aggregation: str,
    counts: Int[ArrayLike, " steps"] = 1,
) -> tuple[Float[np.ndarray, " state"], Bool[np.ndarray, " steps"]]:
    """Each dimension's total contribution to the diverged steps, and a mask of those steps.

    A step contributes `(W_oracle[o] - W_buggy[b]) * state`, where `o` and `b` are the classes that the two machines
    predict, as many times as `counts` says. The aggregation `steps` sums absolute values, and `sum` signed ones.
    """
    if aggregation not in ("steps", "sum"):
        raise ValueError(f"The aggregation is 'steps' or 'sum', not {aggregation!r}.")
    oracle = machines.oracle.classes(states)
    buggy = machines.buggy.classes(states)
    diverged = oracle != buggy
    # Under `jit` shapes are fixed, so the other steps stay in and get a weight of zero.
    selected = slice(None) if is_traced(diverged) else diverged
    terms = (machines.oracle.weights[oracle[selected]] - machines.buggy.weights[buggy[selected]]) * states[selected]
    return (diverged * counts)[selected] @ (abs(terms) if aggregation == "steps" else terms), diverged


def divergence(
    machines: Machines, traces: Trace, labels: Int[ArrayLike, " batch"], *, aggregation: str = "steps"
) -> Divergence:
    """Finds the steps of misclassified texts where the two machines disagree, and scores each dimension's part in it.

    It works under `jit` and `vmap`, in float64 except on a TPU. Outside `jit` it gives NumPy arrays.

    Args:
        machines: What `fit_machines` gave.
        traces: What `trace` gave.
        labels: Each text's true class.
        aggregation: `steps` takes the absolute value at each step, as TRADER's authors ran it. `sum` takes it last, as
            in their Algorithm 1.

    Returns:
        `scores`, one for each dimension of the state, and `diverged`, a mask of the steps.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> model = tj.RNNClassifier(np.eye(4, dtype="float32"), network)
        >>> ids = np.random.default_rng(0).integers(4, size=(40, 6))
        >>> traces, labels = jax.jit(tj.trace)(model, ids, np.full(40, 6)), ids[:, 0] % 2
        >>> scores, diverged = tj.divergence(tj.fit_machines(traces, labels), traces, labels)
        >>> scores.shape, diverged.shape
        ((10,), (40, 6))
    """
    if is_traced(machines, traces, labels):
        counted = traces.real & (traces.predictions != jnp.asarray(labels))[:, None]
        with highest_precision():
            flat = jnp.where(counted[..., None], traces.states, 0).astype(float).reshape(counted.size, -1)
            total, flat_diverged = contributions(
                jax.tree.map(jnp.asarray, machines), flat, aggregation, counted.ravel()
            )
            return Divergence(abs(total), flat_diverged.reshape(counted.shape) & counted)
    machines = jax.device_get(machines)
    states, _, real, predictions = map(np.asarray, traces)
    steps = real & (predictions != np.asarray(labels))[:, None]
    diverged = np.zeros_like(steps)
    total, diverged[steps] = contributions(machines, states[steps].astype(np.float64), aggregation)
    return Divergence(np.abs(total), diverged)


def faulty_dimensions(scores: Float[ArrayLike, " state"], theta: float | str = "10%") -> Bool[np.ndarray, " state"]:
    """Marks the dimensions of the state whose divergence score is above a threshold.

    Args:
        scores: The scores that `divergence` gave.
        theta: A value, `mean` for the mean score, or a top share such as `10%`.

    Returns:
        A mask of the faulty dimensions.

    Example:
        >>> import trader_jax as tj
        >>> tj.faulty_dimensions([1.0, 9.0, 0.0, 5.0], "50%").tolist()
        [False, True, False, True]
    """
    scores = np.asarray(scores)
    kind, value = parse_theta(theta)
    if kind == "top":
        faulty = np.zeros(len(scores), bool)
        faulty[np.argsort(-scores, kind="stable")[: max(1, round(value * len(scores)))]] = True
        return faulty & (scores > 0)
    return scores > (scores.mean() if kind == "mean" else value)
