"""The LSTM, with its gates in PyTorch's order: input `i`, forget `f`, cell `g`, output `o`."""

import jax.numpy as jnp

from trader_jax.models.networks.cells import CELLS, CellEquations, CellWeights, Gates, Projected, State


@CELLS.register("lstm")
class LSTM(CellEquations):
    gates = 4
    saved_gates = 4
    state_names = ("c", "h")

    def step(self, weights: CellWeights, state: State, projected: Projected) -> tuple[State, Gates]:
        c, h = state
        x_i, x_f, x_g, x_o = jnp.split(projected, 4, axis=-1)
        h_i, h_f, h_g, h_o = jnp.split(h @ weights.kernel, 4, axis=-1)
        i = self.gate_activation.apply(x_i + h_i)
        f = self.gate_activation.apply(x_f + h_f)
        o = self.gate_activation.apply(x_o + h_o)
        g = self.activation.apply(x_g + h_g)
        new_c = f * c + i * g
        new_h = o * self.activation.apply(new_c)
        return (new_c, new_h), (i, f, g, o)

    def step_backward(
        self, transposed: CellWeights, state: State, gates: Gates, d_state: State
    ) -> tuple[State, Projected]:
        c, _ = state
        i, f, g, o = gates
        d_c, d_h = d_state
        activated_c = self.activation.apply(f * c + i * g)
        d_c = d_c + d_h * o * self.activation.derivative(activated_c)
        d_i = d_c * g * self.gate_activation.derivative(i)
        d_f = d_c * c * self.gate_activation.derivative(f)
        d_g = d_c * i * self.activation.derivative(g)
        d_o = d_h * activated_c * self.gate_activation.derivative(o)
        d_projected = jnp.concatenate([d_i, d_f, d_g, d_o], axis=-1)
        return (d_c * f, d_projected @ transposed.kernel), d_projected
