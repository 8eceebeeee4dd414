"""A network of PyTorch or TensorFlow as a JAX function with a gradient, which works under `jit`, `vmap` and loops.

The forward and backward passes are host callbacks into the framework. Their arguments are `shared` (the dropout seed
and the weights) or `per_row` (word vectors, ids and lengths). A seed of 0 means evaluation mode, without dropout.
The per-row arrays become NumPy arrays. The weights and their gradients are the adapter's views of JAX's own buffers.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float

from trader_jax.models.networks.table import Ids, Lengths, Vectors
from trader_jax.models.wrap.buffers import NumpyViews
from trader_jax.models.wrap.inputs.layout import as_array
from trader_jax.models.wrap.runner import Runner
from trader_jax.models.wrap.token_trace import token_trace


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def run_on_host(
    runner: Runner, with_states: bool, weights: list[Array], vectors: Vectors, ids: Ids, lengths: Lengths, seed: Array
) -> Float[Array, "batch numbers"]:
    """Calls `Runner.forward` through a host callback. The logits have a gradient; appended hidden states do not."""
    shape = (len(ids), runner.output_width(with_states))
    callback = functools.partial(_forward, runner, with_states)
    return _call_host(callback, runner.adapter.views, [shape], [seed, *weights], [vectors, ids, lengths])[0]


def trace_on_host(runner: Runner, weights: list[Array], vectors: Vectors, ids: Ids, lengths: Lengths) -> list[Array]:
    """Calls `token_trace` through a host callback. It has no gradient."""

    def callback(shared: list[Any], per_row: list[np.ndarray]) -> list[np.ndarray]:
        return token_trace(runner, shared[1:], *per_row)

    shapes = [(*ids.shape, runner.output_width(with_states=True)), (len(ids), runner.head.columns)]
    no_dropout = jnp.zeros((), np.int32)
    shared, per_row = jax.lax.stop_gradient(([no_dropout, *weights], [vectors, ids, lengths]))
    return _call_host(callback, runner.adapter.views, shapes, shared, per_row)


def _with_residuals(runner: Runner, with_states: bool, weights: list[Any], *others: Any) -> tuple[Array, tuple]:
    values = ([weight.value for weight in weights], *(other.value for other in others))
    # Residuals cannot hold a Python bool, so the pytree's structure says whether the weights need a gradient.
    wanted = () if any(weight.perturbed for weight in weights) else None
    return run_on_host(runner, with_states, *values), (values, wanted)


def _gradients(runner: Runner, with_states: bool, residuals: tuple, cotangent: Array) -> tuple:
    (weights, vectors, ids, lengths, seed), wanted = residuals
    wrt_weights = wanted is not None
    shapes = [array.shape for array in (vectors, *(weights if wrt_weights else ()))]
    per_row = [vectors, ids, lengths, cotangent[:, : runner.head.columns]]
    callback = functools.partial(_backward, runner, wrt_weights)
    d_vectors, *others = _call_host(callback, runner.adapter.views, shapes, [seed, *weights], per_row)
    return others if wrt_weights else None, d_vectors, None, None, None


run_on_host.defvjp(_with_residuals, _gradients, symbolic_zeros=True)


def _forward(runner: Runner, with_states: bool, shared: list[Any], per_row: list[np.ndarray]) -> list[np.ndarray]:
    seed, *weights = shared
    vectors, ids, lengths = per_row
    if seed:
        return [runner.forward(weights, vectors, ids, lengths, with_states, int(seed))]
    # Batches are often filled up with repeated or empty rows, so each distinct row is run once.
    first_rows: dict[bytes, int] = {}
    texts = (ids[row, :length].tobytes() + vectors[row, :length].tobytes() for row, length in enumerate(lengths))
    first_occurrences = [first_rows.setdefault(text, row) for row, text in enumerate(texts)]
    rows, copies = np.unique(first_occurrences, return_inverse=True)
    return [runner.forward(weights, vectors[rows], ids[rows], lengths[rows], with_states, 0)[copies]]


def _backward(runner: Runner, wrt_weights: bool, shared: list[Any], per_row: list[Any]) -> list[Any]:
    vectors, ids, lengths, cotangent = per_row
    return runner.backward(shared[1:], vectors, ids, lengths, cotangent, wrt_weights, int(shared[0]))


def _call_host(
    function: Callable[[list[Any], list[np.ndarray]], list[Any]],
    views: NumpyViews,
    shapes: Sequence[tuple[int, ...]],
    shared: list[Array],
    per_row: list[Array],
) -> list[Array]:
    """Calls `function(shared, per_row)` in Python. `shared` begins with the seed, and the first result is per row."""
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    is_in_place = views.works_on(jax.default_backend())
    if not is_in_place:
        views = NumpyViews()

    def fill(context: Any, outputs: list[Any], shared: list[Any], per_row: list[Any]) -> None:
        outputs = list(map(views.view, outputs))
        with views.synchronized(outputs):
            seed, *weights = map(views.view, shared)
            rows = [as_array(views.view(array)) for array in per_row]
            for index, call_shared, call_rows in _calls([as_array(seed), *weights], rows, len(outputs) == 1):
                for output, result in zip(outputs, function(call_shared, call_rows), strict=True):
                    views.write(output[(*index, ...)], result)

    def compute(shared: list[Any], per_row: list[Any]) -> list[np.ndarray]:
        outputs = [np.zeros(_mapped_shape(shared, per_row) + shape, np.float32) for shape in shapes]
        fill(None, outputs, shared, per_row)
        return outputs

    if is_in_place:
        # On a CPU, `pure_callback` copies its arguments on XLA's threads while it holds one, and so can deadlock.
        return buffer_callback(fill, results, vmap_method="expand_dims")(shared, per_row)
    return jax.pure_callback(compute, results, shared, per_row, vmap_method="expand_dims")


def _mapped_shape(shared: list[Any], per_row: list[np.ndarray]) -> tuple[int, ...]:
    """The axes that `vmap` put in front of every array. The seed has no others."""
    return np.broadcast_shapes(*(tuple(array.shape[: shared[0].ndim]) for array in (*shared, *per_row)))


def _calls(
    shared: list[Any], per_row: list[np.ndarray], can_batch: bool
) -> Iterator[tuple[tuple[int, ...], list[Any], list[np.ndarray]]]:
    """Yields the calls for `vmap`'s axes: one large batch if all share their weights, else one for each index."""
    mapped = _mapped_shape(shared, per_row)
    axes = len(mapped)

    def at(index: tuple[int, ...], arrays: list[Any]) -> list[Any]:
        """An axis of size one serves every index."""
        return [array[(*map(operator.mod, index, array.shape), ...)] for array in arrays]

    if can_batch and not shared[0].any() and all(array.shape[:axes] == (1,) * axes for array in shared):
        whole = [np.broadcast_to(array, mapped + array.shape[axes:]) for array in per_row]
        yield (), at((0,) * axes, shared), [array.reshape(-1, *array.shape[axes + 1 :]) for array in whole]
    else:
        for index in np.ndindex(mapped):
            yield index, at(index, shared), at(index, per_row)
