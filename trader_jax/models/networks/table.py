"""What all text models share: an embedding table, and masking by blending its rows with a replacement."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.errors import UserError

if TYPE_CHECKING:
    from trader_jax.models.networks.rnn import RNNClassifier

Vectors = Float[Array, "batch time dim"]
Ids = Int[Array, "batch time"]
Lengths = Int[Array, " batch"]
# Dropout, from the activations and a number that is different for each place.
Drop = Callable[[Array, int | Array], Array]


def keep_all(x: Array, place: int | Array) -> Array:
    return x


class Recurrence(Protocol):
    """A model that reads from left to right, step by step. It is a pytree."""

    def project(self, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one inputs"]:
        """What `step` takes for each token, and last for a masked one."""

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
    """What a network holds at each token, what it would answer there, and its answer for the whole text."""

    states: Float[Array, "batch time state"]
    logits: Float[Array, "batch time classes"]
    final: Float[Array, "batch classes"]


class TableModel(nnx.Module):
    """A model is a pytree, so it passes through `jit`, `grad` and `vmap` as it is."""

    table: nnx.Param
    # Its name in a saved model.
    kind: ClassVar[str]

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        """All of the model after its table."""
        raise NotImplementedError

    @property
    def state_blocks(self) -> dict[str, int]:
        """The named parts of its state, with their widths. `x`, the token's vector, is first. Empty without states."""
        return {}

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        """As `read`, with the state at every token. Only a network with `state_blocks` has it."""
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
        return self.read(self.embed(ids) if keep is None else self.blend(ids, keep, replacement), ids, lengths)

    def blend(self, ids: Ids, keep: Array, replacement: Float[Array, " dim"] | None = None) -> Vectors:
        vectors = self.embed(ids)
        share = keep[..., None].astype(vectors.dtype)
        blank = jax.lax.stop_gradient(self.table[...].mean(axis=0)) if replacement is None else replacement
        return share * vectors + (1 - share) * blank

    def packed(self, packing: Any) -> Self | None:
        """A copy that spends nothing on padding, for batches that fit a `Packing`. None if there is none."""
        return None

    def scorer(self, replacement: Float[Array, " dim"]) -> ModelScorer:
        return ModelScorer(self, replacement)

    def recurrence(self, replacement: Float[Array, " dim"]) -> Recurrence | None:
        return None

    def as_rnn(self) -> "RNNClassifier | None":
        """This network, typed as a single recurrent classifier, or None if it is anything else."""
        return None


def real_tokens(lengths: Int[Array, " batch"], width: int) -> Bool[Array, "batch time"]:
    return jnp.arange(width)[None] < lengths[:, None]


def check_ids(ids: Int[np.ndarray, "..."], words: int) -> None:
    if ids.size and not (ids.min() >= 0 and ids.max() < words):
        raise UserError(f"Token id {ids.min() if ids.min() < 0 else ids.max()} is outside the table of {words} words.")
