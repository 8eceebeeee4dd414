"""Runs a recurrent cell over a batch of texts, in two ways that a test holds equal.
`scan_cell` is a `lax.scan`, so every JAX transformation works on it. Traces use it.

`loop_cell` is faster, and serves prediction and training. On a CPU it stops at the batch's longest text, so one
compiled width serves many lengths. JAX cannot differentiate a loop of dynamic length, so backpropagation through time
is written out. The weights' gradients are computed in large matrix products after the loop.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Float, Int

from trader_jax.models.networks.cells import Cell, CellWeights, Gates, State, summed_outer

# A state with a leading time axis.
States = tuple[Float[Array, "time batch hidden"], ...]
# Steps in one product for the weights' gradients: few enough to stay in a CPU's cache.
BLOCK = 8
# Unrolled steps on an accelerator, where each iteration of a loop costs a few kernel launches.
UNROLL = 8


def scan_cell(
    cell: Cell,
    reverse: bool,
    weights: CellWeights,
    noise: State | None,
    inputs: Float[Array, "time batch dim"],
    lengths: Int[Array, " batch"],
) -> tuple[State, States]:
    """Returns the final state, and the `time + 1` states that stand before, between and after the tokens.

    `noise` is added to the state at every real token. States within the padding mean nothing.
    """
    on_cpu = jax.default_backend() == "cpu"

    def advance(state: State, token: Array, real: Array) -> State:
        new_state, _ = cell.equations.step(weights, _added(state, noise), weights.project(token))
        return _where(real, new_state, state)

    def body(state: State, time: Array) -> tuple[State, State]:
        # One extra step records the final state, which avoids a concatenation that would copy all states.
        place = time - 1 if reverse else time
        token = inputs[place]
        real = (place >= 0) & (place < jnp.minimum(lengths, len(inputs)))
        if not on_cpu:
            return advance(state, token, real), state
        return jax.lax.cond(real.any(), advance, lambda state, *_: state, state, token, real), state

    start = (jnp.zeros((inputs.shape[1], len(weights.kernel)), inputs.dtype),) * len(cell.state_names)
    return jax.lax.scan(body, start, jnp.arange(len(inputs) + 1), reverse=reverse, unroll=1 if on_cpu else UNROLL)


@jax.custom_batching.custom_vmap
def _longest(lengths: Int[Array, "*batch"]) -> Int[Array, ""]:
    return lengths.max(initial=0)


# Extra steps change nothing, so under `vmap` all rows share one step count. Separate counts would copy every buffer at
# every step.
_longest.def_vmap(lambda size, batched, lengths: (_longest(lengths), False))


def _extent(lengths: Int[Array, " batch"], width: int) -> tuple[Any, int]:
    """The number of steps and the block size. Both are static on an accelerator, to avoid a host round trip."""
    if jax.default_backend() != "cpu":
        return width, width
    return jnp.minimum(_longest(lengths), width), math.gcd(width, BLOCK)


def _loop(count: Any, step: Any, start: Any) -> Any:
    return jax.lax.fori_loop(0, count, step, start, unroll=UNROLL if isinstance(count, int) else None)


def _at(tree: Any, index: Array) -> Any:
    """Each leaf's entry at one time step."""
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False), tree
    )


def _put(tree: Any, values: Any, index: Array) -> Any:
    """Overwrites each leaf's entry at one time step."""

    def put(leaf: Array, value: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(leaf, value, index, 0, allow_negative_indices=False)

    return jax.tree.map(put, tree, values)


def _added(state: Any, extra: Any) -> Any:
    """Adds two states part by part. None counts as zero."""
    if extra is None:
        return state
    return tuple(own if more is None else own + more for own, more in zip(state, extra, strict=True))


def _where(real: Array, new: State, old: State) -> State:
    """The new state for rows that have a real token at this step, and the old one for padding."""
    return tuple(jnp.where(real[:, None], *pair) for pair in zip(new, old, strict=True))


def _forward(
    cell: Cell,
    reverse: bool,
    weights: CellWeights,
    noise: State | None,
    inputs: Array,
    lengths: Array,
    keep_gates: bool,
) -> tuple[State, States, Gates | None]:
    """Returns the final state, the states at all steps and, for a backward pass, the gates at all steps."""
    width, batch, _ = inputs.shape
    count, _ = _extent(lengths, width)

    def zeros(*leading: int, parts: int = len(cell.state_names)) -> tuple[Array, ...]:
        return (jnp.zeros((*leading, batch, len(weights.kernel)), inputs.dtype),) * parts

    def advance(iteration: Array, carry: tuple) -> tuple:
        state, history, all_gates = carry
        time = count - 1 - iteration if reverse else iteration
        new_state, gates = cell.equations.step(weights, _added(state, noise), weights.project(_at(inputs, time)))
        state = _where(time < lengths, new_state, state)
        history = _put(history, state, time + (not reverse))
        if keep_gates:
            all_gates = _put(all_gates, gates, time)
        return state, history, all_gates

    gates = zeros(width, parts=cell.equations.saved_gates) if keep_gates else None
    return _loop(count, advance, (zeros(), zeros(width + 1), gates))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def loop_cell(
    cell: Cell,
    reverse: bool,
    weights: CellWeights,
    noise: State | None,
    inputs: Float[Array, "time batch dim"],
    lengths: Int[Array, " batch"],
) -> tuple[State, States]:
    """Computes the same as `scan_cell`, faster. It supports reverse-mode differentiation only."""
    return _forward(cell, reverse, weights, noise, inputs, lengths, keep_gates=False)[:2]


def _forward_and_save(cell: Cell, reverse: bool, *arguments: Any) -> tuple:
    weights, noise, inputs, lengths = custom_vjp_primal_tree_values(arguments)
    final, history, gates = _forward(cell, reverse, weights, noise, inputs, lengths, keep_gates=True)
    return (final, history), (weights, noise, inputs, lengths, history, gates)


def _backward(cell: Cell, reverse: bool, saved: tuple, cotangents: tuple) -> tuple:
    weights, noise, inputs, lengths, history, gates = saved
    d_final, d_history = map(_none_for_zeros, cotangents)
    count, block = _extent(lengths, len(inputs))
    transposed = jax.tree.map(jnp.transpose, weights)
    zeros = jax.tree.map(lambda states: jnp.zeros_like(states[0]), history)

    def step_backward(iteration: Array, carry: tuple) -> tuple:
        d_state, d_noise, d_projected = carry
        time = iteration if reverse else count - 1 - iteration
        d_state = _added(d_state, _at(d_history, time + (not reverse)))
        real = time < lengths
        old_state = _added(_at(history, time + reverse), noise)
        d_old, d_step = cell.equations.step_backward(
            transposed, old_state, _at(gates, time), _where(real, d_state, zeros)
        )
        if d_noise is not None:
            d_noise = _added(d_noise, d_old)
        return _where(real, d_old, d_state), d_noise, _put(d_projected, d_step, time)

    d_noise = None if noise is None else zeros
    d_projected = jnp.zeros((*inputs.shape[:2], len(weights.bias)), inputs.dtype)
    _, d_noise, d_projected = _loop(count, step_backward, (_added(zeros, d_final), d_noise, d_projected))

    def time_block(tree: Any, first: Array) -> Any:
        return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, block), tree)

    def add_weight_gradients(number: Array, total: CellWeights) -> CellWeights:
        block_inputs, block_gates, d_block = time_block((inputs, gates, d_projected), number * block)
        h = _added(time_block(history, number * block + reverse), noise)[-1]
        more = _weight_gradients(cell, block_inputs, h, block_gates, d_block)
        return jax.tree.map(jnp.add, total, more)

    def add_input_gradients(number: Array, total: Array) -> Array:
        more = time_block(d_projected, number * block) @ transposed.input_kernel
        return jax.lax.dynamic_update_slice_in_dim(total, more, number * block, 0)

    # Two loops, so that XLA drops the one whose gradient is not asked for.
    blocks = -(-count // block)
    d_weights = jax.lax.fori_loop(0, blocks, add_weight_gradients, jax.tree.map(jnp.zeros_like, weights))
    return d_weights, d_noise, jax.lax.fori_loop(0, blocks, add_input_gradients, jnp.zeros_like(inputs)), None


def _none_for_zeros(cotangents: tuple) -> list[Array | None]:
    return [None if isinstance(cotangent, SymbolicZero) else cotangent for cotangent in cotangents]


def _weight_gradients(
    cell: Cell,
    inputs: Float[Array, "time batch dim"],
    h: Float[Array, "time batch hidden"],
    gates: Gates,
    d_projected: Float[Array, "time batch gates"],
) -> CellWeights:
    """The weights' gradients over many steps at once. `h` is the state that entered each."""
    # A column of ones gives the bias's gradient in the same product.
    with_ones = jnp.concatenate([inputs, jnp.ones_like(inputs[..., :1])], axis=-1)
    d_projection = summed_outer(with_ones, d_projected)
    d_kernel, d_candidate = cell.equations.recurrent_gradients(h, gates, d_projected)
    return CellWeights(d_projection[:-1], d_projection[-1], d_kernel, d_candidate)


loop_cell.defvjp(_forward_and_save, _backward, symbolic_zeros=True)
