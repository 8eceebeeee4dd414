"""A cell run over tokens, in two ways that a test holds equal.

`scan_cell` is a `lax.scan`, so every JAX transformation works on it. Traces use it.

`loop_cell` is the faster one, for prediction and training. On a CPU it stops at the batch's longest text, so one
compiled width serves many lengths. Such a loop has no automatic gradient, so the backward pass is written out. It
forms the weights' gradients in large products after the loop.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Float, Int

from trader_jax.models.networks.cells import Cell, State, Weights, step, step_back, weight_gradients

# A state with a leading time axis.
States = tuple[Float[Array, "time batch hidden"], ...]
# Steps in one product for the weights' gradients: few enough to stay in a CPU's cache.
BLOCK = 8
# Steps in one turn of an accelerator's loop. Each turn costs a few kernel launches of its own.
UNROLL = 8


def scan_cell(
    cell: Cell,
    reverse: bool,
    weights: Weights,
    noise: State | None,
    inputs: Float[Array, "time batch dim"],
    lengths: Int[Array, " batch"],
) -> tuple[State, States]:
    """Returns the final state, and the `time + 1` states that stand before, between and after the tokens.

    `noise` is added to the state at every real token. States within the padding mean nothing.
    """
    on_cpu = jax.default_backend() == "cpu"

    def advance(state: State, token: Array, real: Array) -> State:
        return _where(real, step(cell, weights, _added(state, noise), weights.project(token))[0], state)

    def body(state: State, time: Array) -> tuple[State, State]:
        # The spare step at the end only records the last state, which saves copying the others to join it on.
        place = time - 1 if reverse else time
        token, real = inputs[place], (place >= 0) & (place < jnp.minimum(lengths, len(inputs)))
        if not on_cpu:
            return advance(state, token, real), state
        return jax.lax.cond(real.any(), advance, lambda state, *_: state, state, token, real), state

    start = (jnp.zeros((inputs.shape[1], len(weights.kernel)), inputs.dtype),) * len(cell.state_names)
    return jax.lax.scan(body, start, jnp.arange(len(inputs) + 1), reverse=reverse, unroll=1 if on_cpu else UNROLL)


@jax.custom_batching.custom_vmap
def _longest(lengths: Int[Array, "*batch"]) -> Int[Array, ""]:
    return lengths.max(initial=0)


# Extra steps change nothing, so under `vmap` all take one count. Separate counts would copy every buffer at every step.
_longest.def_vmap(lambda size, batched, lengths: (_longest(lengths), False))


def _extent(lengths: Int[Array, " batch"], width: int) -> tuple[Any, int]:
    """The steps to take, and the steps in a block. A GPU would wait on the host to learn a count that is not fixed."""
    if jax.default_backend() != "cpu":
        return width, width
    return jnp.minimum(_longest(lengths), width), math.gcd(width, BLOCK)


def _loop(count: Any, step: Any, start: Any) -> Any:
    return jax.lax.fori_loop(0, count, step, start, unroll=UNROLL if isinstance(count, int) else None)


def _at(tree: Any, index: Array) -> Any:
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False), tree
    )


def _put(tree: Any, values: Any, index: Array) -> Any:
    def put(leaf: Array, value: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(leaf, value, index, 0, allow_negative_indices=False)

    return jax.tree.map(put, tree, values)


def _added(state: Any, extra: Any) -> Any:
    """None counts as zero."""
    if extra is None:
        return state
    return tuple(own if more is None else own + more for own, more in zip(state, extra, strict=True))


def _where(real: Array, new: State, old: State) -> State:
    return tuple(jnp.where(real[:, None], *pair) for pair in zip(new, old, strict=True))


def _forward(
    cell: Cell, reverse: bool, weights: Weights, noise: State | None, inputs: Array, lengths: Array, keep_gates: bool
) -> tuple[State, States, Any]:
    (width, batch, _), count = inputs.shape, _extent(lengths, len(inputs))[0]

    def blank(*leading: int, blocks: int = len(cell.state_names)) -> tuple[Array, ...]:
        return (jnp.zeros((*leading, batch, len(weights.kernel)), inputs.dtype),) * blocks

    def advance(taken: Array, carry: tuple) -> tuple:
        state, history, all_gates = carry
        time = count - 1 - taken if reverse else taken
        new, gates = step(cell, weights, _added(state, noise), weights.project(_at(inputs, time)))
        state = _where(time < lengths, new, state)
        return state, _put(history, state, time + (not reverse)), _put(all_gates, gates, time) if keep_gates else None

    gates = blank(width, blocks=1 if cell.kind == "rnn" else 4) if keep_gates else None
    return _loop(count, advance, (blank(), blank(width + 1), gates))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def loop_cell(
    cell: Cell,
    reverse: bool,
    weights: Weights,
    noise: State | None,
    inputs: Float[Array, "time batch dim"],
    lengths: Int[Array, " batch"],
) -> tuple[State, States]:
    """As `scan_cell`, but it has no `jvp`."""
    return _forward(cell, reverse, weights, noise, inputs, lengths, keep_gates=False)[:2]


def _forward_and_save(cell: Cell, reverse: bool, *arguments: Any) -> tuple:
    weights, noise, inputs, lengths = custom_vjp_primal_tree_values(arguments)
    final, history, gates = _forward(cell, reverse, weights, noise, inputs, lengths, keep_gates=True)
    return (final, history), (weights, noise, inputs, lengths, history, gates)


def _backward(cell: Cell, reverse: bool, saved: tuple, cotangents: tuple) -> tuple:
    weights, noise, inputs, lengths, history, gates = saved
    d_final, d_history = ([None if isinstance(each, SymbolicZero) else each for each in some] for some in cotangents)
    (count, block), transposed = _extent(lengths, len(inputs)), jax.tree.map(jnp.transpose, weights)
    zeros = jax.tree.map(lambda states: jnp.zeros_like(states[0]), history)

    def retreat(taken: Array, carry: tuple) -> tuple:
        d_state, d_noise, d_projected = carry
        time = taken if reverse else count - 1 - taken
        d_state, real = _added(d_state, _at(d_history, time + (not reverse))), time < lengths
        entering = _added(_at(history, time + reverse), noise)
        d_old, d_input = step_back(cell, transposed, entering, _at(gates, time), _where(real, d_state, zeros))
        return _where(real, d_old, d_state), d_noise and _added(d_noise, d_old), _put(d_projected, d_input, time)

    start = (_added(zeros, d_final), noise and zeros, jnp.zeros((*inputs.shape[:2], len(weights.bias)), inputs.dtype))
    _, d_noise, d_projected = _loop(count, retreat, start)

    def part(tree: Any, first: Array) -> Any:
        return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, block), tree)

    def to_weights(number: Array, so_far: Weights) -> Weights:
        own_inputs, own_gates, d_own = part((inputs, gates, d_projected), number * block)
        h = _added(part(history, number * block + reverse), noise)[-1]
        more = weight_gradients(cell, own_inputs, h, own_gates, d_own)
        return jax.tree.map(jnp.add, so_far, more)

    def to_inputs(number: Array, so_far: Array) -> Array:
        more = part(d_projected, number * block) @ transposed.input_kernel
        return jax.lax.dynamic_update_slice_in_dim(so_far, more, number * block, 0)

    # Two loops, so that XLA drops the one whose gradient is not asked for.
    blocks = -(-count // block)
    d_weights = jax.lax.fori_loop(0, blocks, to_weights, jax.tree.map(jnp.zeros_like, weights))
    return d_weights, d_noise, jax.lax.fori_loop(0, blocks, to_inputs, jnp.zeros_like(inputs)), None


loop_cell.defvjp(_forward_and_save, _backward, symbolic_zeros=True)
