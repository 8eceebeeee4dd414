"""TRADER's machines: affine maps from a network's state to its logits, fitted by least squares in closed form.

The oracle machine is fitted on the steps (tokens) of correctly classified texts, and the buggy machine on those of
misclassified ones.

All of it is float64: traces are ill-conditioned, and float32 products lose most of the faulty dimensions. The same
code takes NumPy arrays on the host, where nothing has to be compiled, and JAX arrays under `jit`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.diagnosis.traces import Trace
from trader_jax.errors import UserError

# Singular values below this share of the largest count as zero. Float32 traces hold only rounding there.
RANK_CUTOFF = 1e-6


class Moments(NamedTuple):
    """Sufficient statistics for least squares: the count, mean and scatter matrix of `[state, logits]` rows."""

    steps: float
    mean: Float[np.ndarray, " columns"]
    scatter: Float[np.ndarray, "columns columns"]


class Machine(NamedTuple):
    """A linear fit, `logits ≈ weights @ state + bias`. `r2` is in-sample, with each output weighted by its variance."""

    weights: Float[np.ndarray, "classes state"]
    bias: Float[np.ndarray, " classes"]
    r2: float
    steps: int
    rank: int

    @property
    def underdetermined(self) -> bool:
        """With no more steps than unknowns any data fits, and `r2` means nothing."""
        return self.steps <= self.weights.shape[1] + 1

    def classes(self, states: Float[np.ndarray | Array, "steps state"]) -> Int[np.ndarray, " steps"]:
        """The class that the machine predicts from each state."""
        logits = states @ self.weights.T + self.bias
        if not is_traced(logits):
            return logits.argmax(axis=-1)  # type: ignore[return-value]
        # JAX cannot compile a 64-bit argmax unless 64 bits are on globally. Subtracting the maximum makes float32 safe.
        gaps = (logits - logits.max(axis=-1, keepdims=True)).astype(np.float32)
        return jax.lax.argmax(gaps, gaps.ndim - 1, np.int32)  # type: ignore[return-value]


class Machines(NamedTuple):
    """The machine of the correctly classified texts, and that of the misclassified ones."""

    oracle: Machine
    buggy: Machine


def is_traced(*trees: Any) -> bool:
    """Whether these arrays are being traced by a JAX transformation, such as `jit`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def moments(states: Float[np.ndarray, "steps state"], logits: Float[np.ndarray, "steps classes"]) -> Moments:
    columns = np.concatenate([states, logits], axis=1, dtype=np.float64)
    mean = columns.sum(axis=0) / max(len(columns), 1)
    columns -= mean
    return Moments(float(len(columns)), mean, columns.T @ columns)


def _masked_moments(traces: Trace, chosen: Bool[ArrayLike, "batch time"]) -> Moments:
    """`moments` of the chosen steps, in shapes that do not depend on which those are."""
    columns = jnp.concatenate([traces.states, traces.logits], axis=-1).astype(jnp.float64)
    columns = columns.reshape(-1, columns.shape[-1])
    counted = jnp.reshape(chosen, (-1, 1))
    mean = jnp.where(counted, columns, 0).sum(axis=0) / jnp.maximum(counted.sum(), 1)
    centred = jnp.where(counted, columns - mean, 0)
    return Moments._make((counted.sum(dtype=jnp.int32), mean, centred.T @ centred))


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of all the parts' steps together."""
    steps = np.array([part.steps for part in parts])
    means = np.stack([part.mean for part in parts])
    mean = steps @ means / max(steps.sum(), 1)
    offsets = (means - mean) * np.sqrt(steps)[:, None]
    scatter = offsets.T @ offsets
    for part in parts:
        scatter += part.scatter
    return Moments(float(steps.sum()), mean, scatter)


class RunningMoments:
    """The moments of steps that come a few at a time.

    A merge costs the square of the state's size, however few steps it adds, so steps are buffered first.
    """

    def __init__(self) -> None:
        self._merged: Moments | None = None
        self._buffer: list[tuple[np.ndarray, np.ndarray]] = []
        self._buffered_steps = 0

    def add(self, states: Float[np.ndarray, "steps state"], logits: Float[np.ndarray, "steps classes"]) -> None:
        if len(states) or not (self._buffer or self._merged):
            self._buffer.append((states, logits))
            self._buffered_steps += len(states)
        if self._buffered_steps >= states.shape[1] // 2:
            self.total()

    def total(self) -> Moments:
        if self._buffer:
            states, logits = zip(*self._buffer, strict=True)
            more = moments(np.concatenate(states), np.concatenate(logits))
            self._merged = merge([self._merged, more]) if self._merged else more
            self._buffer = []
            self._buffered_steps = 0
        assert self._merged is not None
        return self._merged


def solve(data: Moments, state_size: int, ridge: float = 0.0) -> Machine:
    """The minimum-norm solution. `ridge` is in units of the states' mean variance, so it suits any table and size."""
    xp: Any = jnp if is_traced(data) else np
    gram = data.scatter[:state_size, :state_size]
    cross = data.scatter[:state_size, state_size:]
    values, vectors = xp.linalg.eigh(gram)
    kept = values > xp.maximum(values[-1], 0) * RANK_CUTOFF**2
    divisors = xp.where(kept, values + ridge * gram.trace() / state_size, xp.inf)
    weights = (vectors @ (vectors.T @ cross / divisors[:, None])).T
    bias = data.mean[state_size:] - weights @ data.mean[:state_size]
    machine = Machine(weights, bias, 0.0, data.steps, kept.sum(dtype=np.int32))  # type: ignore[arg-type]
    machine = machine._replace(r2=r_squared(machine, data))
    return machine if xp is jnp else machine._replace(steps=int(machine.steps), rank=int(machine.rank))


def r_squared(machine: Machine, data: Moments) -> float:
    """The machine's R² on the steps whose moments these are. They need not be those it was fitted on."""
    xp: Any = jnp if is_traced(data) else np
    classes, state_size = machine.weights.shape
    to_residual = xp.concatenate([machine.weights, -xp.eye(classes)], axis=1)
    spread = xp.sum((to_residual @ data.scatter) * to_residual)
    error = spread + data.steps * xp.sum((to_residual @ data.mean + machine.bias) ** 2)
    total = xp.trace(data.scatter[state_size:, state_size:])
    # Logits that never vary are fitted perfectly or not at all.
    fit = xp.where(total == 0, xp.abs(error) <= 1e-8, xp.minimum(1 - error / xp.where(total == 0, 1, total), 1))
    return xp.where(data.steps > 0, fit, xp.nan) if xp is jnp else float(fit)


def fit_machines(traces: Trace, labels: Int[ArrayLike, " batch"], *, ridge: float = 0.0) -> Machines:
    """Fits two linear maps from states to logits: one on the texts that the model gets right, one on the others.

    It works under `jit` and `vmap`, in float64, whatever JAX's own setting. Nothing can raise there, so a machine
    without a text has zero `steps` and an `r2` of NaN. Outside `jit` the fields are NumPy arrays and Python numbers.

    Args:
        traces: What `trace` gave.
        labels: Each text's true class.
        ridge: A penalty on the weights, in units of the states' mean variance. With 0, the minimum-norm solution.

    Returns:
        The `oracle` and the `buggy` machine, each with `weights`, `bias`, `r2`, `steps` and `rank`.

    Raises:
        UserError: Outside `jit`, if no text is right or none is wrong.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> model = tj.RNNClassifier(np.eye(4, dtype="float32"), network)
        >>> ids = np.random.default_rng(0).integers(4, size=(40, 6))
        >>> traces = jax.jit(tj.trace)(model, ids, np.full(40, 6))
        >>> tj.fit_machines(traces, ids[:, 0] % 2).oracle.weights.shape
        (2, 10)
    """
    size = traces.states.shape[-1]
    if is_traced(traces, labels, ridge):
        right = (traces.predictions == jnp.asarray(labels))[:, None]
        with jax.enable_x64(True):
            oracle = solve(_masked_moments(traces, traces.real & right), size, ridge)
            buggy = solve(_masked_moments(traces, traces.real & ~right), size, ridge)
        return Machines(oracle, buggy)
    states, logits, real, predictions = map(np.asarray, traces)
    right = (predictions == np.asarray(labels))[:, None]
    machines = []
    for steps, kind in ((real & right, "correctly classified"), (real & ~right, "misclassified")):
        if not steps.any():
            raise UserError(f"There is no {kind} text to fit a machine on.")
        machines.append(solve(moments(states[steps], logits[steps]), size, ridge))
    return Machines(*machines)
