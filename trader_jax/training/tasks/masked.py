"""Any task's loss, on inputs that are masked anew at every step."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_model
from trader_jax.models.networks.packing import Packing
from trader_jax.models.networks.table import Drop, TableModel, Vectors, keep_all
from trader_jax.probes.masking import mask_batch
from trader_jax.runtime.noise import dropout
from trader_jax.runtime.sharding import replicate

# What a masked token becomes. None is the mean of the model's table as it stands.
Replacement = Float[Array, " dim"] | None


class Seen(NamedTuple):
    """A batch as a model gets to see it."""

    vectors: Vectors
    keep: Float[Array, "batch time"]
    drop: Drop = keep_all


def see(model: TableModel, batch: Batch, replacement: Replacement, keep: Array | None = None) -> Seen:
    keep = batch.shown() if keep is None else keep
    return Seen(model.blend(batch.ids, keep, replacement), keep)


Loss = Callable[[Any, Batch, Seen], Float[Array, ""]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Masked:
    """`loss` with `rate` of each text's tokens or words masked. All rates share one compiled program."""

    loss: Loss = dataclasses.field(metadata={"static": True})
    replacement: Replacement
    rate: float = 0.0
    whole_words: bool = False
    dropout_rate: float = dataclasses.field(default=0.0, metadata={"static": True})
    packing: Packing | None = dataclasses.field(default=None, metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        def drop(values: Array, place: Any) -> Array:
            return dropout(values, self.dropout_rate, key, stream=place)

        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(batch.ids)))
        seen = see(model, batch, self.replacement, mask_batch(keys, batch, self.rate, self.whole_words))
        model = (self.packing and model.packed(self.packing)) or model
        return self.loss(model, batch, seen._replace(drop=drop) if self.dropout_rate else seen)


def weighted_mean(values: Float[Array, "*shape"], weights: Float[Array, "*shape"]) -> Float[Array, ""]:
    return (values * weights).sum() / jnp.maximum(weights.sum(), 1)


@jax.jit
@jax.default_matmul_precision("highest")
def _shown_outputs(model: TableModel, replacement: Replacement, batch: Batch) -> Float[Array, "batch outputs"]:
    return model.read(see(model, batch, replacement).vectors, batch.ids, batch.lengths)


def shown_outputs(model: TableModel, replacement: Replacement, corpus: Corpus) -> Float[np.ndarray, "texts outputs"]:
    """The model's outputs on a corpus that may have hidden tokens."""
    return map_model(lambda own, batch, _: _shown_outputs(own, replacement, batch), replicate(model), corpus)
