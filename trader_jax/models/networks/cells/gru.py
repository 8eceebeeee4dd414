"""The GRU, with its gates in PyTorch's order: reset `r`, update `z`, new `n`.

With `Cell.reset_after`, `n = tanh(x_n + r * (h @ U_n + b_hn))`. Without, `n = tanh(x_n + (r * h) @ U_n)`.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trader_jax.models.networks.cells import (
    CELLS,
    CellEquations,
    CellWeights,
    Gates,
    InitialWeights,
    Projected,
    State,
    summed_outer,
)


@CELLS.register("gru")
class GRU(CellEquations):
    gates = 3
    # `r`, `z`, `n`, and the factor that `r` multiplies.
    saved_gates = 4

    def step(self, weights: CellWeights, state: State, projected: Projected) -> tuple[State, Gates]:
        (h,) = state
        x_r, x_z, x_n = jnp.split(projected, 3, axis=-1)
        recurrent = jnp.split(h @ weights.kernel, 3 if self.cell.reset_after else 2, axis=-1)
        r = self.gate_activation.apply(x_r + recurrent[0])
        z = self.gate_activation.apply(x_z + recurrent[1])
        if self.cell.reset_after:
            reset_input = recurrent[2] + weights.candidate
            h_n = r * reset_input
        else:
            reset_input = h
            h_n = (r * h) @ weights.candidate
        n = self.activation.apply(x_n + h_n)
        return (z * h + (1 - z) * n,), (r, z, n, reset_input)

    def step_backward(
        self, transposed: CellWeights, state: State, gates: Gates, d_state: State
    ) -> tuple[State, Projected]:
        (h,) = state
        (d_h,) = d_state
        r, z, n, reset_input = gates
        d_n = d_h * (1 - z) * self.activation.derivative(n)
        d_reset_product = d_n if self.cell.reset_after else d_n @ transposed.candidate
        d_r = d_reset_product * reset_input * self.gate_activation.derivative(r)
        d_z = d_h * (h - n) * self.gate_activation.derivative(z)
        d_projected = jnp.concatenate([d_r, d_z, d_n], axis=-1)
        d_old_h = d_h * z + self._d_recurrent(r, d_projected) @ transposed.kernel
        if not self.cell.reset_after:
            d_old_h = d_old_h + d_reset_product * r
        return (d_old_h,), d_projected

    def weight_gradients(
        self,
        inputs: Float[Array, "time batch dim"],
        h: Float[Array, "time batch hidden"],
        gates: Gates,
        d_projected: Float[Array, "time batch gates"],
    ) -> CellWeights:
        r = gates[0]
        hidden = h.shape[-1]
        ones = jnp.ones_like(h[..., :1])
        d_input_kernel, d_bias = summed_outer([inputs, ones], d_projected)
        d_kernel, d_state_bias = summed_outer([h, ones], self._d_recurrent(r, d_projected))
        if self.cell.reset_after:
            d_candidate = d_state_bias[0, -hidden:]
        else:
            (d_candidate,) = summed_outer([r * h], d_projected[..., -hidden:])
        return CellWeights(d_input_kernel, d_bias[0], d_kernel, d_candidate)

    def _d_recurrent(self, r: Float[Array, "*batch hidden"], d_projected: Projected) -> Array:
        """The gradient at `h @ kernel`."""
        d_r_and_z, d_n = jnp.split(d_projected, [2 * r.shape[-1]], axis=-1)
        if self.cell.reset_after:
            return jnp.concatenate([d_r_and_z, d_n * r], axis=-1)
        return d_r_and_z

    def candidate_shape(self, hidden: int) -> tuple[int, ...]:
        return (hidden,)

    def initial_weights(self, orthogonal: Float[np.ndarray, "hidden gates"], long_memory: bool) -> InitialWeights:
        bias, kernel, _ = super().initial_weights(orthogonal, long_memory)
        hidden = len(kernel)
        if self.cell.reset_after:
            return InitialWeights(bias, kernel, np.zeros(hidden, np.float32))
        return InitialWeights(bias, kernel[:, : 2 * hidden], kernel[:, 2 * hidden :])
