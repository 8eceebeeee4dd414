"""Runs a recurrent cell over a batch of texts, in two equivalent ways.
`scan_cell` is a `lax.scan`, so every JAX transformation works on it. It is used to record per-token states.

`loop_cell` is faster, and serves prediction and training. On a CPU it stops at the batch's longest text, so one
compiled width serves many lengths. JAX cannot differentiate a loop of dynamic length, so backpropagation through time
is written out. Only the state's gradient is taken step by step. Those of the weights and inputs are larger products,
one for each block of steps.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Float, Int

from trader_jax.models.networks.cells import Cell, CellWeights, Gates, Projected, State

# A state with a leading time axis.
States = tuple[Float[Array, "time batch hidden"], ...]
# `scan_cell` or `loop_cell`.
Scan = Callable[..., tuple[State, States]]
# Steps in one product for the weights' gradients: few enough to stay in a CPU's cache.
BLOCK = 8
# Unrolled steps on an accelerator, where each iteration of a loop costs a few kernel launches.
UNROLL = 8
# XLA's CPU kernel works on this many columns of a product at a time, and is slow on a remainder.
COLUMNS = 64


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


def _span(tree: Any, first: Array, steps: int) -> Any:
    """Each leaf's entries at consecutive time steps."""
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, steps, allow_negative_indices=False), tree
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


class _Gradients(NamedTuple):
    """The gradients at the arguments of `loop_cell`, as far as they are summed. None for one that is not asked for."""

    weights: CellWeights | None
    noise: State | None
    inputs: Float[Array, "time batch dim"] | None


def _forward_and_save(cell: Cell, reverse: bool, *arguments: Any) -> tuple:
    weights, noise, inputs, lengths = custom_vjp_primal_tree_values(arguments)
    final, history, gates = _forward(cell, reverse, weights, noise, inputs, lengths, keep_gates=True)

    def zeros_if_needed(argument: Any) -> Any:
        if not any(leaf.perturbed for leaf in jax.tree.leaves(argument)):
            return None
        return jax.tree.map(lambda leaf: jnp.zeros_like(leaf.value), argument)

    totals = _Gradients(*map(zeros_if_needed, arguments[:3]))
    return (final, history), (weights, noise, inputs, lengths, history, gates, totals)


def _backward(cell: Cell, reverse: bool, saved: tuple, cotangents: tuple) -> tuple:
    weights, noise, inputs, lengths, history, gates, totals = saved
    d_final, d_history = map(_none_for_zeros, cotangents)
    count, block = _extent(lengths, len(inputs))
    blocks = -(-count // block)
    transposed = jax.tree.map(jnp.transpose, weights)
    zeros = jax.tree.map(lambda states: jnp.zeros_like(states[0]), history)

    def step_backward(time: Array, d_state: State) -> tuple[State, State, Projected]:
        d_state = _added(d_state, _at(d_history, time + (not reverse)))
        real = time < lengths
        old_state = _added(_at(history, time + reverse), noise)
        d_old, d_projected = cell.equations.step_backward(
            transposed, old_state, _at(gates, time), _where(real, d_state, zeros)
        )
        return _where(real, d_old, d_state), d_old, d_projected

    def block_backward(number: Array, carry: tuple[State, _Gradients]) -> tuple[State, _Gradients]:
        d_state, (d_weights, d_noise, d_inputs) = carry
        first = block * (number if reverse else blocks - 1 - number)
        steps = block if isinstance(count, int) else jnp.minimum(count - first, block)

        def advance(iteration: Array, carry: tuple) -> tuple:
            d_state, d_noise, d_block = carry
            place = iteration if reverse else steps - 1 - iteration
            d_state, d_old, d_projected = step_backward(first + place, d_state)
            return d_state, d_noise and _added(d_noise, d_old), _put(d_block, d_projected, place)

        d_block = jnp.zeros((block, inputs.shape[1], len(weights.bias)), inputs.dtype)
        d_state, d_noise, d_block = _loop(steps, advance, (d_state, d_noise, d_block))
        if d_weights is not None:
            block_inputs, block_gates = _span((inputs, gates), first, block)
            h = _added(_span(history, first + reverse, block), noise)[-1]
            more = cell.equations.weight_gradients(block_inputs, h, block_gates, d_block)
            d_weights = jax.tree.map(jnp.add, d_weights, more)
        if d_inputs is not None:
            d_inputs = jax.lax.dynamic_update_slice_in_dim(d_inputs, _input_gradients(transposed, d_block), first, 0)
        return d_state, _Gradients(d_weights, d_noise, d_inputs)

    _, totals = jax.lax.fori_loop(0, blocks, block_backward, (_added(zeros, d_final), totals))
    return *totals, None


def _none_for_zeros(cotangents: tuple) -> list[Array | None]:
    return [None if isinstance(cotangent, SymbolicZero) else cotangent for cotangent in cotangents]


def _input_gradients(transposed: CellWeights, d_projected: Projected) -> Float[Array, "*batch dim"]:
    dim = transposed.input_kernel.shape[1]
    kernel = jnp.pad(transposed.input_kernel, ((0, 0), (0, -dim % COLUMNS)))
    return jax.lax.optimization_barrier(d_projected @ kernel)[..., :dim]


loop_cell.defvjp(_forward_and_save, _backward, symbolic_zeros=True)
