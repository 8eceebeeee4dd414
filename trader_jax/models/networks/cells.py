"""Vanilla RNN, LSTM and GRU as pure steps. Gates stand in PyTorch's order: i, f, g, o and r, z, n."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Activation(NamedTuple):
    """`slope` takes the function's output, so a backward pass need not evaluate the function again."""

    apply: Callable[[Array], Array]
    slope: Callable[[Array], Array]


ACTIVATIONS = {
    "tanh": Activation(jnp.tanh, lambda y: 1 - y * y),
    # On a CPU, tanh takes half the time of an exponential and a division.
    "sigmoid": Activation(lambda x: 0.5 * jnp.tanh(0.5 * x) + 0.5, lambda y: y * (1 - y)),
    "hard_sigmoid": Activation(jax.nn.hard_sigmoid, lambda y: ((y > 0) & (y < 1)) / 6),
    "relu": Activation(jax.nn.relu, lambda y: y > 0),
}
GATES = {"rnn": 1, "lstm": 4, "gru": 3}

# `(c, h)` in an LSTM, else `(h,)`.
State = tuple[Float[Array, "*batch hidden"], ...]
# What a step works out on its way: the opened gates, and in a GRU what the reset gate multiplies.
Gates = tuple[Float[Array, "*batch hidden"], ...]


@dataclasses.dataclass(frozen=True)
class Cell:
    """Which equations a recurrent cell follows.

    Args:
        kind: `lstm`, `gru` or `rnn`.
        activation: What squashes the new state: `tanh`, `sigmoid`, `hard_sigmoid` or `relu`.
        gate_activation: What opens the gates, from the same list.
        reset_after: Apply a GRU's reset gate after the product with `h`, as PyTorch does.

    Example:
        >>> import trader_jax as tj
        >>> tj.Cell("lstm").state_names
        ('c', 'h')
    """

    kind: str = "lstm"
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    reset_after: bool = True

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("c", "h") if self.kind == "lstm" else ("h",)


class Weights(NamedTuple):
    """A cell's weights.

    `candidate` belongs to GRUs. With `reset_after` it is the bias inside the reset product. Without, it is the
    candidate's `[hidden, hidden]` kernel, and `kernel` holds the two gates only.
    """

    input_kernel: Float[Array, "dim gates"]
    bias: Float[Array, " gates"]
    kernel: Float[Array, "hidden state_gates"]
    candidate: Float[Array, "..."]

    def project(self, inputs: Float[Array, "*batch dim"]) -> Float[Array, "*batch gates"]:
        return inputs @ self.input_kernel + self.bias


def step(cell: Cell, weights: Weights, state: State, from_input: Float[Array, "*batch gates"]) -> tuple[State, Gates]:
    """Advances one token. `from_input` is `weights.project(x)`."""
    squash, opening = ACTIVATIONS[cell.activation].apply, ACTIVATIONS[cell.gate_activation].apply
    h = state[-1]
    from_state = h @ weights.kernel
    if cell.kind == "rnn":
        new = squash(from_input + from_state)
        return (new,), (new,)
    inputs, states = (jnp.split(each, each.shape[-1] // h.shape[-1], axis=-1) for each in (from_input, from_state))
    if cell.kind == "lstm":
        write, keep, show = (opening(inputs[gate] + states[gate]) for gate in (0, 1, 3))
        new = squash(inputs[2] + states[2])
        c = keep * state[0] + write * new
        return (c, show * squash(c)), (write, keep, new, show)

    reset, keep = (opening(inputs[gate] + states[gate]) for gate in (0, 1))
    recalled = states[2] + weights.candidate if cell.reset_after else h
    new = squash(inputs[2] + (reset * recalled if cell.reset_after else (reset * h) @ weights.candidate))
    return (keep * h + (1 - keep) * new,), (reset, keep, new, recalled)


def step_back(
    cell: Cell, transposed: Weights, state: State, gates: Gates, d_state: State
) -> tuple[State, Float[Array, "*batch gates"]]:
    """From the gradient at a step's new state, the gradients at its old state and at `from_input`."""
    squash, opening = ACTIVATIONS[cell.activation], ACTIVATIONS[cell.gate_activation].slope
    d_h = d_state[-1]
    if cell.kind == "rnn":
        d_input = d_h * squash.slope(gates[0])
        return (d_input @ transposed.kernel,), d_input
    if cell.kind == "lstm":
        write, keep, new, show = gates
        shown = squash.apply(keep * state[0] + write * new)
        d_c = d_state[0] + d_h * show * squash.slope(shown)
        d_write, d_keep = d_c * new * opening(write), d_c * state[0] * opening(keep)
        d_input = jnp.concatenate([d_write, d_keep, d_c * write * squash.slope(new), d_h * shown * opening(show)], -1)
        return (d_c * keep, d_input @ transposed.kernel), d_input

    reset, keep, new, recalled = gates
    d_new = d_h * (1 - keep) * squash.slope(new)
    d_reset_product = d_new if cell.reset_after else d_new @ transposed.candidate
    d_reset, d_keep = d_reset_product * recalled * opening(reset), d_h * (state[0] - new) * opening(keep)
    d_input = jnp.concatenate([d_reset, d_keep, d_new], axis=-1)
    d_old = d_h * keep + _d_from_state(cell, gates, d_input) @ transposed.kernel
    return (d_old if cell.reset_after else d_old + d_reset_product * reset,), d_input


def _d_from_state(cell: Cell, gates: Gates, d_input: Float[Array, "*batch gates"]) -> Array:
    if cell.kind != "gru":
        return d_input
    d_gates, d_new = jnp.split(d_input, [2 * gates[0].shape[-1]], axis=-1)
    return jnp.concatenate([d_gates, d_new * gates[0]], axis=-1) if cell.reset_after else d_gates


def weight_gradients(
    cell: Cell,
    inputs: Float[Array, "time batch dim"],
    h: Float[Array, "time batch hidden"],
    gates: Gates,
    d_input: Float[Array, "time batch gates"],
) -> Weights:
    """The weights' gradients over many steps at once. `h` is the state that entered each."""

    def summed_outer(left: Array, right: Array) -> Array:
        # The barrier keeps XLA from folding the transpose into the product, which on a CPU then runs at half speed.
        return jnp.tensordot(jax.lax.optimization_barrier(jnp.moveaxis(left, -1, 0)), right, 2)

    d_new, d_candidate = d_input[..., -h.shape[-1] :], jnp.zeros((), h.dtype)
    if cell.kind == "gru":
        d_candidate = (d_new * gates[0]).sum((0, 1)) if cell.reset_after else summed_outer(gates[0] * h, d_new)
    d_projection = summed_outer(jnp.concatenate([inputs, jnp.ones_like(inputs[..., :1])], axis=-1), d_input)
    d_kernel = summed_outer(h, _d_from_state(cell, gates, d_input))
    return Weights(d_projection[:-1], d_projection[-1], d_kernel, d_candidate)
