"""The recurrent classifier: an embedding table, stacked layers in one or two directions, pooling and a linear head."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from trader_jax.config.training import ShapeOptions
from trader_jax.models.networks.architecture import Architecture
from trader_jax.models.networks.cells import GATES, Cell, State, Weights, step
from trader_jax.models.networks.scan import States, loop_cell, scan_cell
from trader_jax.models.networks.table import Drop, Ids, Lengths, Steps, TableModel, Vectors, keep_all, real_tokens


def architecture_of(config: ShapeOptions, dim: int, classes: int) -> Architecture:
    return Architecture(
        Cell(config.cell), dim, config.hidden, classes, config.layers, config.bidirectional, config.pooling
    )


class Run(NamedTuple):
    """A network's pass over a batch. `entering` has one array for each state block after the input."""

    pooled: Float[Array, "batch features"]
    outputs: Float[Array, "time batch features"]
    entering: States


def pool(
    values: Float[Array, "time batch dim"], real: Bool[Array, "time batch"], how: str
) -> Float[Array, "batch dim"]:
    """The `mean` or `max` over real tokens, and zero where there is none."""
    count = real.sum(axis=0)[:, None]
    if how == "mean":
        return jnp.where(real[..., None], values, 0).sum(axis=0) / jnp.maximum(count, 1)
    return jnp.where(count > 0, jnp.where(real[..., None], values, jnp.finfo(values.dtype).min).max(axis=0), 0)


def _optional(weights: ArrayLike | None) -> nnx.Param | None:
    return None if weights is None else nnx.Param(jnp.asarray(weights))


class Direction(nnx.Module):
    """One direction of one layer."""

    def __init__(
        self, input_kernel: ArrayLike, bias: ArrayLike | None, kernel: ArrayLike, candidate: ArrayLike | None = None
    ):
        self.input_kernel = nnx.Param(jnp.asarray(input_kernel))
        self.bias = _optional(bias)
        self.kernel = nnx.Param(jnp.asarray(kernel))
        self.candidate = _optional(candidate)

    def weights(self, cell: Cell) -> Weights:
        """A bias that the layer was built without counts as zero."""
        input_kernel, kernel = self.input_kernel[...], self.kernel[...]
        bias = jnp.zeros_like(input_kernel[0]) if self.bias is None else self.bias[...]
        blank = jnp.zeros(len(kernel) if cell.kind == "gru" else (), kernel.dtype)
        return Weights(input_kernel, bias, kernel, blank if self.candidate is None else self.candidate[...])


class Network(nnx.Module):
    """All of a classifier but its table. `directions` runs layer by layer, forward before reverse."""

    def __init__(
        self, architecture: Architecture, directions: list[Direction], head: ArrayLike, head_bias: ArrayLike | None
    ):
        self.architecture = architecture
        self.directions = nnx.List(directions)
        self.head = nnx.Param(jnp.asarray(head))
        self.head_bias = _optional(head_bias)

    def __call__(
        self, vectors: Float[Array, "batch time dim"], lengths: Int[Array, " batch"]
    ) -> Float[Array, "batch classes"]:
        return self.read_out(self.run(vectors, lengths).pooled)

    def run(
        self,
        vectors: Float[Array, "batch time dim"],
        lengths: Int[Array, " batch"],
        state_noise: Float[Array, "batch recurrent_state"] | None = None,
        scan: Callable[..., tuple[State, States]] = loop_cell,
    ) -> Run:
        """Runs the layers. `state_noise` spans the blocks after the input, and is added at every step."""
        shape = self.architecture
        real = real_tokens(lengths, vectors.shape[1]).T
        noises: list[State | None] = [None] * len(self.directions)
        if state_noise is not None:
            blocks = iter(jnp.split(state_noise, np.cumsum(list(shape.blocks.values())[1:-1], dtype=int), axis=-1))
            noises = [tuple(next(blocks) for _ in shape.cell.state_names) for _ in self.directions]

        outputs, entering = vectors.swapaxes(0, 1), []
        for first in range(0, len(self.directions), shape.directions):
            inputs, sides, finals = outputs, [], []
            for side in range(shape.directions):
                weights = self.directions[first + side].weights(shape.cell)
                final, states = scan(shape.cell, bool(side), weights, noises[first + side], inputs, lengths)
                sides.append(states[-1][:-1] if side else states[-1][1:])
                finals.append(final[-1])
                entering += [block[1:] if side else block[:-1] for block in states]
            outputs = jnp.concatenate(sides, axis=-1)
            if shape.unmasked_padding and first == 0:
                outputs, places = _padded(shape, outputs, lengths)
                lengths = jnp.full_like(lengths, shape.padded_to)
                real = jnp.ones(outputs.shape[:2], bool)
        pooled = jnp.concatenate(finals, axis=-1) if shape.pooling == "last" else pool(outputs, real, shape.pooling)
        if shape.unmasked_padding:
            # A trace has the real tokens alone.
            masked = shape.directions * len(shape.cell.state_names)
            entering[masked:] = [jnp.take_along_axis(block, places, axis=0) for block in entering[masked:]]
            outputs = jnp.take_along_axis(outputs, places, axis=0)
        return Run(self._with_padding(pooled, lengths), outputs, tuple(entering))

    def read_out(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch classes"]:
        """Applies the head. A single logit `z` counts as `[0, z]`."""
        logits = features @ self.head[...] + (0 if self.head_bias is None else self.head_bias[...])
        return jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1) if logits.shape[-1] == 1 else logits

    def step_logits(self, run: Run, lengths: Int[Array, " batch"]) -> Float[Array, "batch time classes"]:
        """What the head says after each token."""
        real = real_tokens(lengths, len(run.outputs)).T
        return self.read_out(self._with_padding(self._pool_prefixes(run.outputs, real), lengths)).swapaxes(0, 1)

    def _with_padding(self, pooled: Float[Array, "*time batch features"], lengths: Int[Array, " batch"]) -> Array:
        width = 0 if self.architecture.unmasked_padding else self.architecture.padded_to
        return jnp.where(lengths[:, None] < width, jnp.maximum(pooled, 0), pooled) if width else pooled

    def _pool_prefixes(
        self, outputs: Float[Array, "time batch features"], real: Bool[Array, "time batch"]
    ) -> Float[Array, "time batch features"]:
        if self.architecture.pooling == "last":
            return outputs
        seen = jnp.cumsum(real, axis=0)[..., None]
        if self.architecture.pooling == "mean":
            return jnp.cumsum(jnp.where(real[..., None], outputs, 0), axis=0) / jnp.maximum(seen, 1)
        lowest = jnp.finfo(outputs.dtype).min / 4
        return jnp.where(seen > 0, jax.lax.cummax(jnp.where(real[..., None], outputs, lowest), axis=0), 0)


def _padded(
    shape: Architecture, outputs: Float[Array, "time batch features"], lengths: Int[Array, " batch"]
) -> tuple[Float[Array, "padded batch features"], Int[Array, "time batch 1"]]:
    """The first layer's outputs with `shape.unmasked_padding`, and where each of its steps now stands."""
    starts = shape.padded_to - lengths if shape.unmasked_padding == "left" else jnp.zeros_like(lengths)
    steps = jnp.arange(shape.padded_to)[:, None] - starts
    if shape.unmasked_padding == "last":
        steps = jnp.minimum(steps, lengths - 1)
    padded = jnp.take_along_axis(outputs, steps.clip(0, len(outputs) - 1)[..., None], axis=0)
    places = jnp.clip(jnp.arange(len(outputs))[:, None] + starts, 0, shape.padded_to - 1)
    return jnp.where(((steps >= 0) & (steps < lengths))[..., None], padded, 0), places[..., None]


class RNNClassifier(TableModel):
    """A text classifier: a table of word vectors, and a recurrent network that reads them.

    It is a pytree, so it passes through `jit`, `grad` and `vmap`. Call it on token ids and lengths for the logits.

    Args:
        table: One vector for each token id.
        network: What `init_network` gave.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> model = tj.RNNClassifier(np.eye(4, dtype="float32"), network)
        >>> model(np.array([[2, 1, 0]]), np.array([2])).shape
        (1, 2)
    """

    kind = "rnn"

    def __init__(self, table: Float[ArrayLike, "words dim"], network: Network):
        self.table = nnx.Param(jnp.asarray(table))
        self.network = network

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    def with_table(self, table: Float[ArrayLike, "words dim"]) -> "RNNClassifier":
        return RNNClassifier(table, self.network)

    def as_rnn(self) -> "RNNClassifier":
        return self

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        return self.network(drop(vectors, 0), lengths)

    @property
    def state_blocks(self) -> dict[str, int]:
        return self.architecture.blocks

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        run = self.network.run(vectors, lengths, scan=scan_cell)
        states = jnp.concatenate([vectors, *(block.swapaxes(0, 1) for block in run.entering)], axis=-1)
        return Steps(states, self.network.step_logits(run, lengths), self.network.read_out(run.pooled))

    def recurrence(self, replacement: Float[Array, " dim"]) -> "Stepper | None":
        shape = self.architecture
        plain = shape.layers == shape.directions == 1 and shape.pooling == "last"
        return Stepper(self, replacement) if plain else None


class Stepper(NamedTuple):
    """A classifier of one forward layer as a `Recurrence`."""

    model: RNNClassifier
    replacement: Float[Array, " dim"]

    @property
    def _weights(self) -> Weights:
        return self.model.network.directions[0].weights(self.model.architecture.cell)

    def project(self, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one gates"]:
        return self._weights.project(jnp.concatenate([self.model.embed(ids), self.replacement[None]]))

    def start(self, batch: int) -> State:
        shape = self.model.architecture
        return (jnp.zeros((batch, shape.widths[0])),) * len(shape.cell.state_names)

    def step(self, state: State, inputs: Float[Array, "batch gates"]) -> State:
        return step(self.model.architecture.cell, self._weights, state, inputs)[0]

    def read(self, state: State) -> Float[Array, "batch classes"]:
        return self.model.network.read_out(state[-1])


def init_network(architecture: Architecture, key: PRNGKeyArray, *, long_memory: bool = False) -> Network:
    """Makes an untrained recurrent network.

    It has Glorot input kernels, orthogonal recurrent ones, and gates that start out keeping their state.

    Args:
        architecture: Its shape.
        key: Seeds the weights.
        long_memory: Start close to a running sum of the inputs, which forgets little.

    Returns:
        All of a classifier but its table, for `RNNClassifier`.

    Example:
        >>> import jax, trader_jax as tj
        >>> shape = tj.Architecture(tj.Cell("gru"), dim=4, hidden=3, outputs=2)
        >>> tj.init_network(shape, jax.random.key(0)).head.shape
        (3, 2)
    """
    # Drawn on the host: compiling the initialisers would take longer than training a small model.
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    cell, gates, sides = architecture.cell, GATES[architecture.cell.kind], architecture.directions
    as_weights = functools.partial(np.asarray, dtype=np.float32)

    def glorot(rows: int, columns: int) -> np.ndarray:
        return as_weights(random.uniform(-1, 1, (rows, columns)) * np.sqrt(6 / (rows + columns)))

    def direction(dim: int, hidden: int) -> Direction:
        kernel = as_weights(np.hstack([np.linalg.qr(random.normal(size=(hidden, hidden)))[0] for _ in range(gates)]))
        bias, candidate = np.zeros(gates * hidden, np.float32), None
        bias[hidden : 2 * hidden] = 4 if long_memory else 1
        if long_memory:
            kernel = np.eye(hidden, dtype=np.float32) if cell.kind == "rnn" else 0.3 * kernel
        if cell.kind == "gru" and cell.reset_after:
            candidate = np.zeros(hidden, np.float32)
        elif cell.kind == "gru":
            kernel, candidate = kernel[:, : 2 * hidden], kernel[:, 2 * hidden :]
        return Direction(glorot(dim, gates * hidden) * (0.5 if long_memory else 1), bias, kernel, candidate)

    *dims, features = architecture.dim, *(sides * width for width in architecture.widths)
    directions = [direction(*sizes) for sizes in zip(dims, architecture.widths, strict=True) for _ in range(sides)]
    head = glorot(features, architecture.outputs)
    return Network(architecture, directions, head, np.zeros(architecture.outputs, np.float32))
