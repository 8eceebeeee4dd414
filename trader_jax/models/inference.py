"""A model's outputs over a whole corpus."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import log_softmax

from trader_jax.data.batching import packed_rows, pass_rows
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.networks.packing import Packing
from trader_jax.models.networks.table import TableModel, check_ids
from trader_jax.runtime.sharding import Tree, data_mesh, fetch, own_share, replicate, shard


def map_texts(
    function: Callable[[Batch, Int[np.ndarray, " own"]], Shaped[Array, "batch ..."]],
    corpus: Corpus,
    packed: bool = False,
) -> Shaped[np.ndarray, "texts ..."]:
    """Gives `function` each batch, split over the devices, with this process's row numbers. Rows keep their order."""
    order, parts = [], []
    for rows, width in (packed_rows if packed else pass_rows)(corpus.lengths):
        # Rows of fixed slots are all as long as the longest, which a power of two would nearly double.
        width = width if packed else min(width, corpus.limit or width)
        own = own_share(rows)
        order.append(rows[rows >= 0])
        parts.append(fetch(function(shard(corpus.batch(own, width)), own))[: len(order[-1])])
    return np.concatenate(parts)[np.argsort(np.concatenate(order))] if parts else np.zeros(0)


def map_model(
    function: Callable[[Tree, Batch, Int[np.ndarray, " own"]], Shaped[Array, "batch ..."]], holder: Tree, corpus: Corpus
) -> Shaped[np.ndarray, "texts ..."]:
    """As `map_texts`, for a function of a pytree that holds a model. On a CPU, a transformer gets packed batches."""
    parts, structure = jax.tree.flatten(holder, is_leaf=lambda part: isinstance(part, TableModel))
    models = [part for part in parts if isinstance(part, TableModel)]
    if not (models and all(map(packs, models))):
        return map_texts(functools.partial(function, holder), corpus)

    @functools.cache
    def packed(capacity: int) -> Tree:
        return jax.tree.unflatten(
            structure, [part.packed(Packing(capacity)) if isinstance(part, TableModel) else part for part in parts]
        )

    return map_texts(lambda batch, own: function(packed(batch.ids.size // 2), batch, own), corpus, packed=True)


def packs(model: TableModel) -> bool:
    """Whether a model is given packed batches. They are measured on a CPU only, and do not split over devices."""
    return jax.default_backend() == "cpu" and data_mesh().size == 1 and model.packed(Packing(1)) is not None


@jax.jit
@jax.default_matmul_precision("highest")
def _outputs(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Array:
    return model(ids, lengths)


def outputs(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    check_ids(corpus.tokens, model.words)
    return map_model(lambda own, batch, _: _outputs(own, batch.ids, batch.lengths), replicate(model), corpus)


def log_probabilities(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    return log_softmax(outputs(model, corpus), axis=-1)


def predictions(model: TableModel, corpus: Corpus) -> Int[np.ndarray, " texts"]:
    return log_probabilities(model, corpus).argmax(axis=-1)
