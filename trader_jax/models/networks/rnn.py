"""The recurrent classifier: an embedding table, stacked layers in one or two directions, pooling and a linear head."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from trader_jax.config.training import ShapeOptions
from trader_jax.models.networks.cells import Cell, CellWeights, State
from trader_jax.models.networks.scan import Scan, States, loop_cell, scan_cell
from trader_jax.models.networks.table import Drop, Ids, Lengths, Steps, TableModel, Vectors, keep_all, real_tokens


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The shape of a recurrent classifier.

    Args:
        cell: The kind of cell.
        dim: The width of a word vector.
        hidden: The width of the state: one for all layers, or one for each.
        outputs: The number of classes. One output `z` counts as the two logits `[0, z]`.
        layers: The number of stacked layers.
        bidirectional: Whether each layer also reads from right to left.
        pooling: What the head reads: `last` (each direction's final state), or the `mean` or `max` over tokens.
        padded_to: Max pooling also sees a zero for a text shorter than this, as Keras does at its masked steps.
        unmasked_padding: The padding, up to `padded_to`, that later layers and the pooling see: zeros on the `left`
            or `right`, or on the right the first layer's `last` output again.

    Example:
        >>> import trader_jax as tj
        >>> tj.Architecture(tj.Cell("lstm"), dim=50, hidden=64, outputs=2).blocks
        {'x': 50, 'c': 64, 'h': 64}
    """

    cell: Cell
    dim: int
    hidden: int | tuple[int, ...]
    outputs: int
    layers: int = 1
    bidirectional: bool = False
    pooling: str = "last"
    padded_to: int = 0
    unmasked_padding: str = ""

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.hidden,) * self.layers if isinstance(self.hidden, int) else self.hidden

    @property
    def blocks(self) -> dict[str, int]:
        """The parts of the state that is recorded at each token, with their widths. `x` is the word vector."""
        blocks = {"x": self.dim}
        directions = ("", "_reverse") if self.bidirectional else ("",)
        for layer, width in enumerate(self.widths):
            number = str(layer + 1) if self.layers > 1 else ""
            for direction in directions:
                for name in self.cell.state_names:
                    blocks[f"{name}{number}{direction}"] = width
        return blocks

    @property
    def state_size(self) -> int:
        return sum(self.blocks.values())


def architecture_of(config: ShapeOptions, dim: int, classes: int) -> Architecture:
    return Architecture(
        Cell(config.cell), dim, config.hidden, classes, config.layers, config.bidirectional, config.pooling
    )


class RNNOutput(NamedTuple):
    """What the recurrent layers compute for a batch.
    Attributes:
        pooled: The input of the head.
        outputs: The last layer's output at each token.
        entering: The state before each token, with an array for each of `Architecture.blocks` but `x`.
    """

    pooled: Float[Array, "batch features"]
    outputs: Float[Array, "time batch features"]
    entering: States


def pool(
    values: Float[Array, "time batch dim"], real: Bool[Array, "time batch"], how: str
) -> Float[Array, "batch dim"]:
    """The `mean` or `max` over the tokens that are not padding. An empty text gives zero."""
    count = real.sum(axis=0)[:, None]
    if how == "mean":
        return jnp.where(real[..., None], values, 0).sum(axis=0) / jnp.maximum(count, 1)
    largest = jnp.where(real[..., None], values, jnp.finfo(values.dtype).min).max(axis=0)
    return jnp.where(count > 0, largest, 0)


def _optional(weights: ArrayLike | None) -> nnx.Param | None:
    return None if weights is None else nnx.Param(jnp.asarray(weights))


class Direction(nnx.Module):
    """The weights of one direction of one layer. See `CellWeights`."""

    def __init__(
        self, input_kernel: ArrayLike, bias: ArrayLike | None, kernel: ArrayLike, candidate: ArrayLike | None = None
    ):
        self.input_kernel = nnx.Param(jnp.asarray(input_kernel))
        self.bias = _optional(bias)
        self.kernel = nnx.Param(jnp.asarray(kernel))
        self.candidate = _optional(candidate)

    def weights(self, cell: Cell) -> CellWeights:
        """A bias that the layer was built without counts as zero."""
        input_kernel = self.input_kernel[...]
        kernel = self.kernel[...]
        bias = jnp.zeros_like(input_kernel[0]) if self.bias is None else self.bias[...]
        if self.candidate is None:
            candidate = jnp.zeros(cell.equations.candidate_shape(len(kernel)), kernel.dtype)
        else:
            candidate = self.candidate[...]
        return CellWeights(input_kernel, bias, kernel, candidate)


class Network(nnx.Module):
    """The recurrent layers and the linear head. `directions` is ordered by layer, forward before reverse."""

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
        scan: Scan = loop_cell,
    ) -> RNNOutput:
        """Runs the layers. `state_noise` is added to all layers' concatenated states at every step."""
        architecture = self.architecture
        if not architecture.cell.equations.has_backward:
            scan = scan_cell
        real = real_tokens(lengths, vectors.shape[1]).T
        noises: list[State | None] = [None] * len(self.directions)
        if state_noise is not None:
            boundaries = np.cumsum(list(architecture.blocks.values())[1:-1], dtype=int)
            blocks = iter(jnp.split(state_noise, boundaries, axis=-1))
            noises = [tuple(next(blocks) for _ in architecture.cell.state_names) for _ in self.directions]

        outputs = vectors.swapaxes(0, 1)
        entering = []
        for first in range(0, len(self.directions), architecture.directions):
            layer_outputs = []
            finals = []
            for direction in range(architecture.directions):
                reverse = direction == 1
                weights = self.directions[first + direction].weights(architecture.cell)
                final, states = scan(architecture.cell, reverse, weights, noises[first + direction], outputs, lengths)
                # There is one more state than tokens. The initial state is at the end where reading starts.
                h = states[-1]
                layer_outputs.append(h[:-1] if reverse else h[1:])
                entering += [block[1:] if reverse else block[:-1] for block in states]
                finals.append(final[-1])
            outputs = jnp.concatenate(layer_outputs, axis=-1)
            if architecture.unmasked_padding and first == 0:
                outputs, positions = _padded(architecture, outputs, lengths)
                lengths = jnp.full_like(lengths, architecture.padded_to)
                real = jnp.ones(outputs.shape[:2], bool)
        if architecture.pooling == "last":
            pooled = jnp.concatenate(finals, axis=-1)
        else:
            pooled = pool(outputs, real, architecture.pooling)
        if architecture.unmasked_padding:
            # The recorded states and outputs cover the real tokens only.
            masked = architecture.directions * len(architecture.cell.state_names)
            entering[masked:] = [jnp.take_along_axis(block, positions, axis=0) for block in entering[masked:]]
            outputs = jnp.take_along_axis(outputs, positions, axis=0)
        return RNNOutput(self._max_with_padding(pooled, lengths), outputs, tuple(entering))

    def read_out(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch classes"]:
        """Applies the head. A single logit `z` counts as `[0, z]`."""
        logits = features @ self.head[...]
        if self.head_bias is not None:
            logits += self.head_bias[...]
        if logits.shape[-1] == 1:
            return jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        return logits

    def step_logits(self, run: RNNOutput, lengths: Int[Array, " batch"]) -> Float[Array, "batch time classes"]:
        """The logits that the head gives after each token."""
        real = real_tokens(lengths, len(run.outputs)).T
        pooled = self._max_with_padding(self._pool_prefixes(run.outputs, real), lengths)
        return self.read_out(pooled).swapaxes(0, 1)

    def _max_with_padding(self, pooled: Float[Array, "*time batch features"], lengths: Int[Array, " batch"]) -> Array:
        """Keras's max pooling also sees the zeros of masked steps, in a text shorter than `padded_to`."""
        if self.architecture.unmasked_padding or not self.architecture.padded_to:
            return pooled
        return jnp.where(lengths[:, None] < self.architecture.padded_to, jnp.maximum(pooled, 0), pooled)

    def _pool_prefixes(
        self, outputs: Float[Array, "time batch features"], real: Bool[Array, "time batch"]
    ) -> Float[Array, "time batch features"]:
        """For each token, the pooled outputs up to and including it."""
        if self.architecture.pooling == "last":
            return outputs
        counts = jnp.cumsum(real, axis=0)[..., None]
        if self.architecture.pooling == "mean":
            return jnp.cumsum(jnp.where(real[..., None], outputs, 0), axis=0) / jnp.maximum(counts, 1)
        lowest = jnp.finfo(outputs.dtype).min / 4
        return jnp.where(counts > 0, jax.lax.cummax(jnp.where(real[..., None], outputs, lowest), axis=0), 0)


def _padded(
    architecture: Architecture, outputs: Float[Array, "time batch features"], lengths: Int[Array, " batch"]
) -> tuple[Float[Array, "padded batch features"], Int[Array, "time batch 1"]]:
    """Pads the first layer's outputs as `unmasked_padding` says. Also returns each token's new position."""
    starts = architecture.padded_to - lengths if architecture.unmasked_padding == "left" else jnp.zeros_like(lengths)
    steps = jnp.arange(architecture.padded_to)[:, None] - starts
    if architecture.unmasked_padding == "last":
        steps = jnp.minimum(steps, lengths - 1)
    padded = jnp.take_along_axis(outputs, steps.clip(0, len(outputs) - 1)[..., None], axis=0)
    positions = jnp.clip(jnp.arange(len(outputs))[:, None] + starts, 0, architecture.padded_to - 1)
    return jnp.where(((steps >= 0) & (steps < lengths))[..., None], padded, 0), positions[..., None]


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
        # `jnp.asarray` would compile a program for each size of vocabulary.
        self.table = nnx.Param(table if isinstance(table, jax.Array) else jax.device_put(table, may_alias=False))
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

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths, scan: Scan = scan_cell) -> Steps:
        run = self.network.run(vectors, lengths, scan=scan)
        states = jnp.concatenate([vectors, *(block.swapaxes(0, 1) for block in run.entering)], axis=-1)
        return Steps(states, self.network.step_logits(run, lengths), self.network.read_out(run.pooled))

    def recurrence(self, replacement: Float[Array, " dim"]) -> "Stepper | None":
        architecture = self.architecture
        is_steppable = architecture.layers == architecture.directions == 1 and architecture.pooling == "last"
        return Stepper(self, replacement) if is_steppable else None


class Stepper(NamedTuple):
    """Runs a classifier with one forward layer token by token. It implements `Recurrence`."""

    model: RNNClassifier
    replacement: Float[Array, " dim"]

    @property
    def _weights(self) -> CellWeights:
        return self.model.network.directions[0].weights(self.model.architecture.cell)

    def project(self, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one gates"]:
        return self._weights.project(jnp.concatenate([self.model.embed(ids), self.replacement[None]]))

    def start(self, batch: int) -> State:
        architecture = self.model.architecture
        return (jnp.zeros((batch, architecture.widths[0])),) * len(architecture.cell.state_names)

    def step(self, state: State, inputs: Float[Array, "batch gates"]) -> State:
        new_state, _ = self.model.architecture.cell.equations.step(self._weights, state, inputs)
        return new_state

    def read(self, state: State) -> Float[Array, "batch classes"]:
        return self.model.network.read_out(state[-1])


def init_network(architecture: Architecture, key: PRNGKeyArray, *, long_memory: bool = False) -> Network:
    """Makes an untrained recurrent network.

    It has Glorot input kernels, orthogonal recurrent ones, and a forget gate that starts open.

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
    equations = architecture.cell.equations

    def glorot(rows: int, columns: int) -> np.ndarray:
        return (random.uniform(-1, 1, (rows, columns)) * np.sqrt(6 / (rows + columns))).astype(np.float32)

    def new_direction(dim: int, hidden: int) -> Direction:
        blocks = [np.linalg.qr(random.normal(size=(hidden, hidden)))[0] for _ in range(equations.gates)]
        bias, kernel, candidate = equations.initial_weights(np.hstack(blocks).astype(np.float32), long_memory)
        input_kernel = glorot(dim, equations.gates * hidden)
        if long_memory:
            input_kernel *= 0.5
        return Direction(input_kernel, bias, kernel, candidate)

    directions = []
    features = architecture.dim
    for hidden in architecture.widths:
        directions += [new_direction(features, hidden) for _ in range(architecture.directions)]
        features = architecture.directions * hidden
    head = glorot(features, architecture.outputs)
    return Network(architecture, directions, head, np.zeros(architecture.outputs, np.float32))


def recurrent_layers(model: TableModel) -> Network | None:
    """The `Network` of a model that has nothing else after its embedding table, or None.

    Such layers can take noise on their states and give logits at every step, which some training methods need.
    """
    layers = getattr(model, "network", None)
    return layers if isinstance(layers, Network) else None
