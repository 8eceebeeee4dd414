"""`TableModel`, the base class of all networks: an embedding table, and a function from embeddings to logits."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.data.batching import Packing
from trader_jax.errors import UserError

if TYPE_CHECKING:
    from trader_jax.models.networks.rnn import RNNClassifier

Vectors = Float[Array, "batch time dim"]
Ids = Int[Array, "batch time"]
Lengths = Int[Array, " batch"]
# Applies dropout to activations. The second argument numbers the call site, so that each draws its own mask.
Drop = Callable[[Array, int | Array], Array]


def keep_all(x: Array, place: int | Array) -> Array:
    """The `Drop` of evaluation mode: no dropout."""
    return x


class Recurrence(Protocol):
    """A left-to-right model that can be run token by token, so that a search can reuse a prefix. It is a pytree."""

    def project(self, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one inputs"]:
        """The input of `step` for each token, and in one more row for a masked token."""

    def start(self, batch: int) -> Any: ...

    def step(self, state: Any, inputs: Float[Array, "batch inputs"]) -> Any: ...

    def read(self, state: Any) -> Float[Array, "batch classes"]: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ModelScorer:
    """A model as a function of `(ids, lengths, keep)`, which is what probes take."""

    model: "TableModel"
    replacement: Float[Array, " dim"]

    def __call__(self, ids: Ids, lengths: Lengths, keep: Array) -> Float[Array, "batch classes"]:
        return self.model(ids, lengths, keep, self.replacement)

    def recurrence(self) -> Recurrence | None:
        return self.model.recurrence(self.replacement)


class Steps(NamedTuple):
    """A network's trace: its state and logits at each token, and its logits for the whole text."""

    states: Float[Array, "batch time state"]
    logits: Float[Array, "batch time classes"]
    final: Float[Array, "batch classes"]


class TableModel(nnx.Module):
    """A network that starts with an embedding table. It is a pytree, so it passes through `jit`, `grad` and `vmap`.
    A subclass sets `table` and `kind`, and implements `read`.
    """

    table: nnx.Param
    # Its name in a saved model.
    kind: ClassVar[str]

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        """Computes the logits from the embeddings."""
        raise NotImplementedError

    @property
    def state_blocks(self) -> dict[str, int]:
        """The named parts of a traced state, with their widths, starting with the embedding `x`. Empty if none."""
        return {}

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        """Like `read`, but also returns the state at every token. It needs `state_blocks`."""
        raise NotImplementedError

    @property
    def task_name(self) -> str | None:
        """Its task, if it does not give classes."""
        return None

    def describe(self) -> dict[str, Any]:
        """All that is needed to build the same network with blank weights, as JSON."""
        shape = self.architecture  # type: ignore[attr-defined]
        return {"kind": self.kind, "architecture": dataclasses.asdict(shape), "words": self.words}

    def with_table(self, table: Float[ArrayLike, "words dim"]) -> Self:
        """A copy with another table, which may have another number of rows."""
        copy = jax.tree.map(lambda leaf: leaf, self)
        copy.table = nnx.Param(jnp.asarray(table))
        return copy

    @property
    def words(self) -> int:
        """The size of the vocabulary."""
        return self.table.shape[0]

    @property
    def network_weights(self) -> int:
        """How many weights it has beside its table."""
        return sum(leaf.size for leaf in jax.tree.leaves(self)) - self.table.size

    def embed(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch dim"]:
        """Looks ids up. One outside the table raises; under `jit`, where nothing can raise, it gives NaN."""
        if not isinstance(ids, jax.core.Tracer):
            check_ids(np.asarray(ids), self.words)
        return self.table[...].at[ids].get(mode="fill", wrap_negative_indices=False)

    def __call__(
        self,
        ids: Int[Array, "batch time"],
        lengths: Int[Array, " batch"],
        keep: Float[Array, "batch time"] | Bool[Array, "batch time"] | None = None,
        replacement: Float[Array, " dim"] | None = None,
    ) -> Float[Array, "batch classes"]:
        """The logits of texts that are padded on the right.

        `keep` blends each token's embedding (1) with `replacement` (0), which is the mean embedding by default.
        """
        vectors = self.embed(ids) if keep is None else self.blend(ids, keep, replacement)
        return self.read(vectors, ids, lengths)

    def blend(self, ids: Ids, keep: Array, replacement: Float[Array, " dim"] | None = None) -> Vectors:
        """Interpolates between each token's embedding (`keep` is 1) and the replacement (`keep` is 0)."""
        vectors = self.embed(ids)
        weight = keep[..., None].astype(vectors.dtype)
        masked = jax.lax.stop_gradient(self.table[...].mean(axis=0)) if replacement is None else replacement
        return weight * vectors + (1 - weight) * masked

    def packed(self, packing: Packing) -> Self | None:
        """A copy that skips padding, for batches that fit the `Packing`. None if this network cannot pack."""
        return None

    def scorer(self, replacement: Float[Array, " dim"]) -> ModelScorer:
        return ModelScorer(self, replacement)

    def recurrence(self, replacement: Float[Array, " dim"]) -> Recurrence | None:
        """This network as a `Recurrence`, or None if it cannot be run token by token."""
        return None

    def as_rnn(self) -> "RNNClassifier | None":
        """This network, typed as a single recurrent classifier, or None if it is anything else."""
        return None


def real_tokens(lengths: Int[Array, " batch"], width: int) -> Bool[Array, "batch time"]:
    """True for each token, and False for padding."""
    return jnp.arange(width)[None] < lengths[:, None]


def check_ids(ids: Int[np.ndarray, "..."], words: int) -> None:
    if ids.size and not (ids.min() >= 0 and ids.max() < words):
        raise UserError(f"Token id {ids.min() if ids.min() < 0 else ids.max()} is outside the table of {words} words.")
