"""The vanilla (Elman) RNN: `h' = tanh(W x + U h + b)`."""

import numpy as np
from jaxtyping import Float

from trader_jax.models.networks.cells import CELLS, CellEquations, CellWeights, Gates, InitialWeights, Projected, State


@CELLS.register("rnn")
class VanillaRNN(CellEquations):
    saved_gates = 1

    def step(self, weights: CellWeights, state: State, projected: Projected) -> tuple[State, Gates]:
        (h,) = state
        new_h = self.activation.apply(projected + h @ weights.kernel)
        return (new_h,), (new_h,)

    def step_backward(
        self, transposed: CellWeights, state: State, gates: Gates, d_state: State
    ) -> tuple[State, Projected]:
        (new_h,) = gates
        (d_h,) = d_state
        d_projected = d_h * self.activation.derivative(new_h)
        return (d_projected @ transposed.kernel,), d_projected

    def initial_weights(self, orthogonal: Float[np.ndarray, "hidden gates"], long_memory: bool) -> InitialWeights:
        hidden = len(orthogonal)
        kernel = np.eye(hidden, dtype=np.float32) if long_memory else orthogonal
        return InitialWeights(np.zeros(hidden, np.float32), kernel)
