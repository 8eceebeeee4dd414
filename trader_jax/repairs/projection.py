"""A standardized projection of an embedding table: centred, scaled, and cut to its first principal components.

One set of learning rates then suits GloVe, word2vec and any other table, and a wide table costs no more than a narrow
one. The map is linear, so after training it is folded into the RNN's first layer. The result has the original shape and
the same outputs.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trader_jax.models.networks.rnn import Direction, Network, RNNClassifier

MAX_COMPONENTS = 64
# The mean norm of a projected vector. GloVe's 50-wide vectors are about this long.
MEAN_NORM = 4.6

Table = Float[np.ndarray, "words dim"]


class TableProjection(NamedTuple):
    """The map `(vector - centre) @ axes * scale`."""

    centre: Float[np.ndarray, " dim"]
    axes: Float[np.ndarray, "dim directions"]
    scale: float

    @classmethod
    def of(cls, table: Table, words: Int[np.ndarray, " used"]) -> "TableProjection":
        """Fits the projection to the vectors of these words."""
        centre = table[words].mean(axis=0)
        centred = table[words] - centre
        axes = np.eye(table.shape[1], dtype=np.float32)
        if table.shape[1] > MAX_COMPONENTS:
            axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :MAX_COMPONENTS]
        return cls(centre, axes, MEAN_NORM / max(float(np.linalg.norm(centred @ axes, axis=1).mean()), 1e-6))

    def apply(self, table: Table) -> Float[np.ndarray, "words directions"]:
        return (table - self.centre) @ (self.axes * self.scale)

    def undo(self, model: RNNClassifier, table: Table) -> RNNClassifier:
        """`model` on `table`'s own dimensions. Words that training did not move keep their vectors bit for bit."""
        moved = table + (np.asarray(model.table[...]) - self.apply(table)) @ (self.axes.T / self.scale)
        shape = dataclasses.replace(model.architecture, dim=table.shape[1])
        network = model.network
        directions = list(network.directions)
        for side, direction in enumerate(directions[: shape.directions]):
            kernel = (self.axes * self.scale) @ np.asarray(direction.input_kernel[...])
            candidate = None if direction.candidate is None else direction.candidate[...]
            bias = (0 if direction.bias is None else direction.bias[...]) - self.centre @ kernel
            directions[side] = Direction(kernel, bias, direction.kernel[...], candidate)
        head_bias = None if network.head_bias is None else network.head_bias[...]
        return RNNClassifier(moved, Network(shape, directions, network.head[...], head_bias))
