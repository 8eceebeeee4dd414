"""Running a network on inputs with masked tokens, and training it on them with any task's loss."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.batching import Packing
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_model
from trader_jax.models.networks.table import Drop, TableModel, Vectors, keep_all
from trader_jax.models.text_model import TextModel
from trader_jax.probes.masking import mask_batch
from trader_jax.runtime.noise import dropout
from trader_jax.runtime.sharding import replicate

# The embedding that a masked token gets. None stands for the current mean of the embedding table.
Replacement = Float[Array, " dim"] | None


def mask_vector(model: TextModel) -> Replacement:
    """The embedding of the model's mask token, or None if its tokenizer has none."""
    if model.tokenizer.mask is None:
        return None
    return model.classifier.table[...][model.tokenizer.mask]


class MaskedInput(NamedTuple):
    """A batch's embeddings after masking.

    Attributes:
        vectors: The embeddings, with the replacement at masked positions.
        keep: 1 where a token is kept, and 0 where it is masked.
        drop: The dropout function for the network to apply.
    """

    vectors: Vectors
    keep: Float[Array, "batch time"]
    drop: Drop = keep_all


def embed_masked(model: TableModel, batch: Batch, replacement: Replacement, keep: Array | None = None) -> MaskedInput:
    """Embeds a batch under the mask `keep`, or else under the mask that its corpus carries."""
    if keep is None:
        keep = batch.shown()
    return MaskedInput(model.blend(batch.ids, keep, replacement), keep)


# A task's loss. Its first argument is that task's kind of network.
Loss = Callable[[Any, Batch, MaskedInput], Float[Array, ""]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MaskedObjective:
    """A training objective: `loss`, with a new random `rate` of each text's tokens or words masked at every step.

    The rate is a traced value, so that all rates share one compiled program.
    """

    loss: Loss = dataclasses.field(metadata={"static": True})
    replacement: Replacement
    rate: float = 0.0
    whole_words: bool = False
    dropout_rate: float = dataclasses.field(default=0.0, metadata={"static": True})
    packing: Packing | None = dataclasses.field(default=None, metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        def drop(values: Array, stream: Any) -> Array:
            return dropout(values, self.dropout_rate, key, stream=stream)

        row_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(batch.ids)))
        keep = mask_batch(row_keys, batch, self.rate, self.whole_words)
        inputs = embed_masked(model, batch, self.replacement, keep)
        if self.dropout_rate:
            inputs = inputs._replace(drop=drop)
        if self.packing:
            model = model.packed(self.packing) or model
        return self.loss(model, batch, inputs)


def weighted_mean(values: Float[Array, "*shape"], weights: Float[Array, "*shape"]) -> Float[Array, ""]:
    """The mean of the values whose weight is 1. It is 0 if there are none."""
    return (values * weights).sum() / jnp.maximum(weights.sum(), 1)


@jax.jit
@jax.default_matmul_precision("highest")
def _batch_outputs(model: TableModel, replacement: Replacement, batch: Batch) -> Float[Array, "batch outputs"]:
    return model.read(embed_masked(model, batch, replacement).vectors, batch.ids, batch.lengths)


def masked_outputs(model: TableModel, replacement: Replacement, corpus: Corpus) -> Float[np.ndarray, "texts outputs"]:
    """The network's outputs on a corpus that may have masked tokens."""
    return map_model(lambda network, batch, _: _batch_outputs(network, replacement, batch), replicate(model), corpus)
