"""A model's outputs over a whole corpus."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import log_softmax

from trader_jax.networks.table import TableModel, check_ids
from trader_jax.training.batching import pass_rows
from trader_jax.training.corpus import Batch, Corpus
from trader_jax.training.sharding import fetch, own_share, replicate, shard


def map_texts(
    function: Callable[[Batch, Int[np.ndarray, " own"]], Shaped[Array, "batch ..."]], corpus: Corpus
) -> Shaped[np.ndarray, "texts ..."]:
    """Gives `function` each batch, split over the devices, with this process's row numbers. Rows keep their order."""
    order, parts = [], []
    for rows, width in pass_rows(corpus.lengths):
        # Rows of fixed slots are all as long as the longest, which a power of two would nearly double.
        width = min(width, corpus.limit or width)
        own = own_share(rows)
        order.append(rows[rows >= 0])
        parts.append(fetch(function(shard(corpus.batch(own, width)), own))[: len(order[-1])])
    return np.concatenate(parts)[np.argsort(np.concatenate(order))] if parts else np.zeros(0)


@jax.jit
@jax.default_matmul_precision("highest")
def _outputs(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Array:
    return model(ids, lengths)


def outputs(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    check_ids(corpus.tokens, model.words)
    model = replicate(model)
    return map_texts(lambda batch, _: _outputs(model, batch.ids, batch.lengths), corpus)


def log_probabilities(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    return log_softmax(outputs(model, corpus), axis=-1)


def predictions(model: TableModel, corpus: Corpus) -> Int[np.ndarray, " texts"]:
    return log_probabilities(model, corpus).argmax(axis=-1)
