"""TRADER's machines: affine maps from a network's state to its logits, fitted by least squares in closed form.

The oracle machine is fitted on the steps (tokens) of correctly classified texts, and the buggy machine on those of
misclassified ones.

Traces are ill-conditioned, and their products in float32 lose most of the faulty dimensions. The normal equations are
therefore in float64. On a TPU, which has none, the jitted fit factorises the traces themselves (QR) in float32.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.diagnosis.moments import Moments, moments
from trader_jax.diagnosis.traces import Trace
from trader_jax.errors import UserError

# Singular values below this share of the largest count as zero. Float32 traces hold only rounding there.
RANK_CUTOFF = 1e-6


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


def has_float64() -> bool:
    return jax.default_backend() != "tpu"


@contextlib.contextmanager
def highest_precision() -> Iterator[None]:
    """Makes `float` the widest type that the device has, and its products exact."""
    with jax.enable_x64(has_float64()), jax.default_matmul_precision("highest"):
        yield


def solve(data: Moments, state_size: int, ridge: float = 0.0) -> Machine:
    """The minimum-norm solution. `ridge` is in units of the states' mean variance, so it suits any table and size."""
    if not np.isfinite(data.scatter).all():
        raise UserError("The model's states are not all finite, so it cannot be diagnosed. Its weights may hold NaN.")
    # The moments are in float64, so beside a TPU they are solved on the host.
    least_squares = _jitted_least_squares if has_float64() else _least_squares
    with highest_precision():
        weights, bias, r2, steps, rank = jax.device_get(least_squares(data, state_size, float(ridge)))
    return Machine(weights, bias, float(r2), int(steps), int(rank))


def _least_squares(data: Moments, state_size: int, ridge: float) -> Machine:
    """Solves the normal equations in closed form. It takes NumPy arrays, or JAX arrays under `jit`."""
    xp: Any = jnp if is_traced(data) else np
    variances, directions = xp.linalg.eigh(data.scatter[:state_size, :state_size])
    return _machine(data, variances, directions, directions.T @ data.scatter[:state_size, state_size:], ridge)


_jitted_least_squares = jax.jit(_least_squares, static_argnames="state_size")


def _machine(
    data: Moments,
    variances: Float[Any, " state"],
    directions: Float[Any, "state state"],
    covariances: Float[Any, "state classes"],
    ridge: float,
) -> Machine:
    """The solution, given the states' principal directions, and the scatter along each and with the logits."""
    xp: Any = jnp if is_traced(data) else np
    state_size = len(directions)
    kept = variances > xp.maximum(variances.max(), 0) * RANK_CUTOFF**2
    divisors = xp.where(kept, variances + ridge * variances.mean(), xp.inf)
    weights = (directions @ (covariances / divisors[:, None])).T
    bias = data.mean[state_size:] - weights @ data.mean[:state_size]
    machine = Machine(weights, bias, 0.0, data.steps, kept.sum(dtype=np.int32))  # type: ignore[arg-type]
    return machine._replace(r2=r_squared(machine, data))


def _fit_chosen(traces: Trace, chosen: Bool[ArrayLike, "batch time"], ridge: float) -> Machine:
    """The machine of the chosen steps, in shapes that do not depend on which those are."""
    size = traces.states.shape[-1]
    columns = jnp.concatenate([traces.states, traces.logits], axis=-1).astype(float)
    columns = columns.reshape(-1, columns.shape[-1])
    counted = jnp.reshape(chosen, (-1, 1))
    steps = counted.sum(dtype=jnp.int32)
    mean = jnp.where(counted, columns, 0).sum(axis=0) / jnp.maximum(steps, 1)
    centred = jnp.where(counted, columns - mean, 0)
    if has_float64():
        return _least_squares(Moments._make((steps, mean, centred.T @ centred)), size, ridge)

    # A column of ones comes first, to take up what rounding left of the mean.
    columns = jnp.concatenate([counted.astype(float), centred], axis=1)
    factor = jnp.linalg.qr(jnp.pad(columns, ((0, max(columns.shape[1] - len(columns), 0)), (0, 0))), mode="r")[1:, 1:]
    left, values, directions = jnp.linalg.svd(factor[:size, :size])
    data = Moments._make((steps, mean, factor.T @ factor))
    machine = _machine(data, values**2, directions.T, values[:, None] * (left.T @ factor[:size, size:]), ridge)
    # Large weights would amplify the rounding of the scatter matrix, so the residuals are taken from its factor.
    error = jnp.sum((factor[:, :size] @ machine.weights.T - factor[:, size:]) ** 2)
    return machine._replace(r2=_explained(error, data, size))


def r_squared(machine: Machine, data: Moments) -> float:
    """The machine's R² on the steps whose moments these are. They need not be those it was fitted on."""
    xp: Any = jnp if is_traced(data) else np
    classes, state_size = machine.weights.shape
    to_residual = xp.concatenate([machine.weights, -xp.eye(classes)], axis=1)
    spread = xp.sum((to_residual @ data.scatter) * to_residual)
    error = spread + data.steps * xp.sum((to_residual @ data.mean + machine.bias) ** 2)
    return _explained(error, data, state_size)


def _explained(error: Any, data: Moments, state_size: int) -> float:
    """The share of the logits' variance that is not in this sum of squared residuals."""
    xp: Any = jnp if is_traced(data) else np
    total = xp.trace(data.scatter[state_size:, state_size:])
    # Logits that never vary are fitted perfectly or not at all.
    fit = xp.where(total == 0, xp.abs(error) <= 1e-8, xp.minimum(1 - error / xp.where(total == 0, 1, total), 1))
    return xp.where(data.steps > 0, fit, xp.nan) if xp is jnp else float(fit)


def fit_machines(traces: Trace, labels: Int[ArrayLike, " batch"], *, ridge: float = 0.0) -> Machines:
    """Fits two linear maps from states to logits: one on the texts that the model gets right, one on the others.

    It works under `jit` and `vmap`, in float64 whatever JAX's own setting, and on a TPU by QR in float32. Nothing can
    raise there, so a machine without a text has zero `steps` and an `r2` of NaN. Outside `jit` the fields are NumPy
    arrays and Python numbers.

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
        with highest_precision():
            oracle = _fit_chosen(traces, traces.real & right, ridge)
            buggy = _fit_chosen(traces, traces.real & ~right, ridge)
        return Machines(oracle, buggy)
    states, logits, real, predictions = map(np.asarray, traces)
    right = (predictions == np.asarray(labels))[:, None]
    machines = []
    for steps, kind in ((real & right, "correctly classified"), (real & ~right, "misclassified")):
        if not steps.any():
            raise UserError(f"There is no {kind} text to fit a machine on.")
        machines.append(solve(moments(states[steps], logits[steps]), size, ridge))
    return Machines(*machines)
