"""A network of PyTorch or TensorFlow as a JAX function with a gradient, which works under `jit`, `vmap` and loops."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float

from trader_jax.models.networks.table import Ids, Lengths, Vectors
from trader_jax.models.wrap.runner import Runner


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def run_outside(
    runner: Runner, watch: bool, weights: list[Array], vectors: Vectors, ids: Ids, lengths: Lengths, seed: Array
) -> Float[Array, "batch numbers"]:
    """`Runner.forward`. Only the answer has a gradient, and the states have none."""
    shape = (len(ids), runner.head.columns + watch * sum(runner.state_widths))
    callback = functools.partial(_forward, runner, watch)
    return _call_host(callback, [shape], [seed, *weights], [vectors, ids, lengths])[0]


def _with_residuals(runner: Runner, watch: bool, weights: list[Any], *others: Any) -> tuple[Array, tuple]:
    values = ([weight.value for weight in weights], *(other.value for other in others))
    # Residuals are arrays, so whether the weights need a gradient is told by their structure.
    wanted = () if any(weight.perturbed for weight in weights) else None
    return run_outside(runner, watch, *values), (values, wanted)


def _gradients(runner: Runner, watch: bool, residuals: tuple, cotangent: Array) -> tuple:
    (weights, vectors, ids, lengths, seed), wanted = residuals
    of_weights = wanted is not None
    shapes = [array.shape for array in (vectors, *(weights if of_weights else ()))]
    per_row = [vectors, ids, lengths, cotangent[:, : runner.head.columns]]
    callback = functools.partial(_backward, runner, of_weights)
    of_vectors, *others = _call_host(callback, shapes, [seed, *weights], per_row)
    return others if of_weights else None, of_vectors, None, None, None


run_outside.defvjp(_with_residuals, _gradients, symbolic_zeros=True)


def _forward(runner: Runner, watch: bool, shared: list[np.ndarray], per_row: list[np.ndarray]) -> list[np.ndarray]:
    (seed, *weights), (vectors, ids, lengths) = shared, per_row
    if seed:
        return [runner.forward(weights, vectors, ids, lengths, watch, int(seed))]
    # A search fills its batches with repeats, and a pass fills them with empty rows.
    first_rows: dict[bytes, int] = {}
    texts = (ids[row, :length].tobytes() + vectors[row, :length].tobytes() for row, length in enumerate(lengths))
    rows, copies = np.unique([first_rows.setdefault(text, row) for row, text in enumerate(texts)], return_inverse=True)
    return [runner.forward(weights, vectors[rows], ids[rows], lengths[rows], watch, 0)[copies]]


def _backward(runner: Runner, of_weights: bool, shared: list[np.ndarray], per_row: list[Any]) -> list[np.ndarray]:
    vectors, ids, lengths, cotangent = per_row
    return runner.backward(shared[1:], vectors, ids, lengths, cotangent, of_weights, int(shared[0]))


def _call_host(
    function: Callable[[list[np.ndarray], list[np.ndarray]], list[np.ndarray]],
    shapes: Sequence[tuple[int, ...]],
    shared: list[Array],
    per_row: list[Array],
) -> list[Array]:
    """Calls `function(shared, per_row)` in Python. `shared` begins with the seed, and the first result is per row."""
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]

    def fill(context: Any, outputs: list[Any], shared: list[Any], per_row: list[Any]) -> None:
        shared, per_row, outputs = ([np.asarray(array) for array in arrays] for arrays in (shared, per_row, outputs))
        for index, own_shared, own_rows in _calls(shared, per_row, can_fold=len(outputs) == 1):
            for output, result in zip(outputs, function(own_shared, own_rows), strict=True):
                output[index] = result.reshape(output[index].shape)

    def compute(shared: list[Any], per_row: list[Any]) -> list[np.ndarray]:
        outputs = [np.zeros(_mapped_shape(shared, per_row) + shape, np.float32) for shape in shapes]
        fill(None, outputs, shared, per_row)
        return outputs

    if jax.default_backend() == "cpu":
        # `pure_callback` copies its arguments on XLA's threads while it holds one of them, and so can wait for ever.
        return buffer_callback(fill, results, vmap_method="expand_dims")(shared, per_row)
    return jax.pure_callback(compute, results, shared, per_row, vmap_method="expand_dims")


def _mapped_shape(shared: list[np.ndarray], per_row: list[np.ndarray]) -> tuple[int, ...]:
    """The axes that `vmap` put in front of every array. The seed has no others."""
    return np.broadcast_shapes(*(array.shape[: shared[0].ndim] for array in (*shared, *per_row)))


def _calls(
    shared: list[np.ndarray], per_row: list[np.ndarray], can_fold: bool
) -> Iterator[tuple[Any, list[np.ndarray], list[np.ndarray]]]:
    """One call with `vmap`'s axes folded into the rows where all share their weights, else a call for each index."""
    mapped = _mapped_shape(shared, per_row)
    axes = len(mapped)

    def spread(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [np.broadcast_to(array, mapped + array.shape[axes:]) for array in arrays]

    if can_fold and not shared[0].any() and all(array.shape[:axes] == (1,) * axes for array in shared):
        folded = [array.reshape(-1, *array.shape[axes + 1 :]) for array in spread(per_row)]
        yield ..., [array[(0,) * axes] for array in shared], folded
    else:
        shared, per_row = spread(shared), spread(per_row)
        for index in np.ndindex(mapped):
            yield index, [array[index] for array in shared], [array[index] for array in per_row]
