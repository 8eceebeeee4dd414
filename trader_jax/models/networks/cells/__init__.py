"""Recurrent cells as pure functions of one time step.

To add a cell, put a file in this folder with a subclass of `CellEquations` under `@CELLS.register("name")`. Only `step`
is required. `--cell=name` then trains it.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trader_jax.registry import Registry


class Activation(NamedTuple):
    """An activation function. `derivative` takes its output, so that a backward pass need not evaluate it again."""

    apply: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


ACTIVATIONS = {
    "tanh": Activation(jnp.tanh, lambda y: 1 - y * y),
    # On a CPU, tanh takes half the time of an exponential and a division.
    "sigmoid": Activation(lambda x: 0.5 * jnp.tanh(0.5 * x) + 0.5, lambda y: y * (1 - y)),
    "hard_sigmoid": Activation(jax.nn.hard_sigmoid, lambda y: ((y > 0) & (y < 1)) / 6),
    "relu": Activation(jax.nn.relu, lambda y: y > 0),
}

# `(c, h)` in an LSTM, else `(h,)`. The output `h` always comes last.
State = tuple[Float[Array, "*batch hidden"], ...]
# The gate activations of one step, which the backward pass reuses.
Gates = tuple[Float[Array, "*batch hidden"], ...]
# `x @ input_kernel + bias`, with the gates side by side.
Projected = Float[Array, "*batch gates"]

CELLS: Registry[type["CellEquations"]] = Registry(__name__)


@dataclasses.dataclass(frozen=True)
class Cell:
    """Which equations a recurrent cell follows.

    Args:
        kind: `lstm`, `gru` or `rnn`.
        activation: The activation of the new state: `tanh`, `sigmoid`, `hard_sigmoid` or `relu`.
        gate_activation: The activation of the gates, from the same list.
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
    def equations(self) -> "CellEquations":
        return CELLS[self.kind](self)

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.equations.state_names


class CellWeights(NamedTuple):
    """A cell's weights.

    Only a GRU uses `candidate`. With `reset_after` it is the bias inside the reset product (PyTorch's `b_hn`). Without,
    it is the `[hidden, hidden]` kernel of `n`, and `kernel` holds `r` and `z` only.
    """

    input_kernel: Float[Array, "dim gates"]
    bias: Float[Array, " gates"]
    kernel: Float[Array, "hidden state_gates"]
    candidate: Float[Array, "..."]

    def project(self, inputs: Float[Array, "*batch dim"]) -> Projected:
        return inputs @ self.input_kernel + self.bias


class InitialWeights(NamedTuple):
    """The untrained values of those `CellWeights` that each kind of cell initialises in its own way."""

    bias: Float[np.ndarray, " gates"]
    kernel: Float[np.ndarray, "hidden state_gates"]
    candidate: Float[np.ndarray, "..."] | None = None


class CellEquations:
    """The equations of one kind of cell.

    A cell that also defines `step_backward` trains in the faster `scan.loop_cell`. Any other runs under `lax.scan`.

    Attributes:
        gates: How many blocks of `hidden` columns the input kernel has.
        saved_gates: How many arrays `step` returns for `step_backward`.
        state_names: The parts of its state.
    """

    gates: ClassVar[int] = 1
    saved_gates: ClassVar[int] = 0
    state_names: ClassVar[tuple[str, ...]] = ("h",)

    def __init__(self, cell: Cell):
        self.cell = cell
        self.activation = ACTIVATIONS[cell.activation]
        self.gate_activation = ACTIVATIONS[cell.gate_activation]

    def step(self, weights: CellWeights, state: State, projected: Projected) -> tuple[State, Gates]:
        """Advances one token. `projected` is `weights.project(x)`."""
        raise NotImplementedError

    def step_backward(
        self, transposed: CellWeights, state: State, gates: Gates, d_state: State
    ) -> tuple[State, Projected]:
        """Returns the gradients at a step's old `state` and at `projected`, given `d_state` at its new state."""
        raise NotImplementedError

    @property
    def has_backward(self) -> bool:
        return type(self).step_backward is not CellEquations.step_backward

    def weight_gradients(
        self,
        inputs: Float[Array, "time batch dim"],
        h: Float[Array, "time batch hidden"],
        gates: Gates,
        d_projected: Float[Array, "time batch gates"],
    ) -> CellWeights:
        """Returns the weights' gradients over many steps. `h` is the state that entered each."""
        d_input_kernel, d_bias, d_kernel = summed_outer([inputs, jnp.ones_like(h[..., :1]), h], d_projected)
        return CellWeights(d_input_kernel, d_bias[0], d_kernel, jnp.zeros((), h.dtype))

    def candidate_shape(self, hidden: int) -> tuple[int, ...]:
        """The shape of the all-zero placeholder for a layer that has no `candidate`."""
        return ()

    def initial_weights(self, orthogonal: Float[np.ndarray, "hidden gates"], long_memory: bool) -> InitialWeights:
        """Returns untrained weights, given a random orthogonal block for each gate.

        The second gate, an LSTM's `f` or a GRU's `z`, starts with a positive bias, so that the state is kept.
        """
        hidden = len(orthogonal)
        bias = np.zeros(self.gates * hidden, np.float32)
        bias[hidden : 2 * hidden] = 4 if long_memory else 1
        return InitialWeights(bias, 0.3 * orthogonal if long_memory else orthogonal)


def summed_outer(
    lefts: list[Float[Array, "time batch _"]], right: Float[Array, "time batch n"]
) -> list[Float[Array, "_ n"]]:
    """The outer products of each left array's rows with the right one's, summed over time and batch, in one product.

    A left column of ones gives the sum of `right`, and so a bias's gradient.
    """
    left = jnp.moveaxis(jnp.concatenate(lefts, axis=-1), -1, 0)
    # The barrier keeps XLA from folding the transpose into the product, which on a CPU then runs on a slower kernel.
    product = jnp.tensordot(jax.lax.optimization_barrier(left), right, 2)
    return jnp.split(product, np.cumsum([each.shape[-1] for each in lefts[:-1]], dtype=int))
