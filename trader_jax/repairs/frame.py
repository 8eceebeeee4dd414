"""Training in a standard frame of the table: centred, of one scale, and cut to its main directions.

One set of step sizes then suits GloVe, word2vec and any other table, and a wide table costs no more than a narrow one.
The frame is linear, so it folds back into the first layer: the result has the original shape and the same outputs.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trader_jax.models.networks.rnn import Direction, Network, RNNClassifier

DIRECTIONS = 64
# The mean length of a vector in the frame. GloVe's 50-wide vectors are about this long.
LENGTH = 4.6

Table = Float[np.ndarray, "words dim"]


class Frame(NamedTuple):
    centre: Float[np.ndarray, " dim"]
    axes: Float[np.ndarray, "dim directions"]
    scale: float

    @classmethod
    def of(cls, table: Table, words: Int[np.ndarray, " used"]) -> "Frame":
        centre = table[words].mean(axis=0)
        centred, axes = table[words] - centre, np.eye(table.shape[1], dtype=np.float32)
        if table.shape[1] > DIRECTIONS:
            axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :DIRECTIONS]
        return cls(centre, axes, LENGTH / max(float(np.linalg.norm(centred @ axes, axis=1).mean()), 1e-6))

    def enter(self, table: Table) -> Float[np.ndarray, "words directions"]:
        return (table - self.centre) @ (self.axes * self.scale)

    def leave(self, model: RNNClassifier, table: Table) -> RNNClassifier:
        """`model` on `table`'s own dimensions. Words that training did not move keep their vectors bit for bit."""
        moved = table + (np.asarray(model.table[...]) - self.enter(table)) @ (self.axes.T / self.scale)
        shape, network = dataclasses.replace(model.architecture, dim=table.shape[1]), model.network
        directions = list(network.directions)
        for side, own in enumerate(directions[: shape.directions]):
            kernel = (self.axes * self.scale) @ np.asarray(own.input_kernel[...])
            candidate = None if own.candidate is None else own.candidate[...]
            bias = (0 if own.bias is None else own.bias[...]) - self.centre @ kernel
            directions[side] = Direction(kernel, bias, own.kernel[...], candidate)
        head_bias = None if network.head_bias is None else network.head_bias[...]
        return RNNClassifier(moved, Network(shape, directions, network.head[...], head_bias))
