"""A model's outputs over a whole corpus."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from scipy.special import log_softmax

from trader_jax.data.batching import Packing, pass_rows
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.data.packed_batches import packed_rows, packing_of
from trader_jax.models.networks.table import TableModel, check_ids
from trader_jax.models.networks.table_sizes import with_rounded_table
from trader_jax.runtime.sharding import Tree, data_mesh, fetch, own_share, parallel_workers, replicate, shard

# While one packed batch is in a step that uses a single core, such as compiling, another keeps the rest busy.
MAX_BATCHES_AT_ONCE = 2


def map_texts(
    function: Callable[[Batch, Int[np.ndarray, " local"]], Shaped[Array, "batch ..."]],
    corpus: Corpus,
    packed: bool = False,
) -> Shaped[np.ndarray, "texts ..."]:
    """Applies a function to a corpus in batches, and returns its results in the order of the texts.

    Args:
        function: Takes a batch that is sharded over the devices, and the row numbers that this process holds.
        corpus: The texts.
        packed: Whether to form the batches for a network that skips padding.
    """
    batches = list(packed_rows(corpus.lengths) if packed else pass_rows(corpus.lengths))
    if not batches:
        return np.zeros(0)

    def run(batch: tuple[Int[np.ndarray, " batch"], int]) -> np.ndarray:
        rows, width = batch
        if not packed and corpus.limit:
            # Widths are powers of two, which could nearly double texts that all have the maximum length.
            width = min(width, corpus.limit)
        local_rows = own_share(rows)
        result = fetch(function(shard(corpus.batch(local_rows, width)), local_rows))
        return np.asarray(result)[: np.count_nonzero(rows >= 0)]

    if packed and len(batches) > 1:
        with ThreadPoolExecutor(min(parallel_workers(), MAX_BATCHES_AT_ONCE)) as pool:
            results = list(pool.map(run, batches))
    else:
        results = list(map(run, batches))
    order = np.concatenate([rows[rows >= 0] for rows, _ in batches])
    return np.concatenate(results)[np.argsort(order)]


def map_model(
    function: Callable[[Tree, Batch, Int[np.ndarray, " local"]], Shaped[Array, "batch ..."]], tree: Tree, corpus: Corpus
) -> Shaped[np.ndarray, "texts ..."]:
    """Like `map_texts`, but `function` first takes `tree`, a pytree that holds networks.

    Batches are packed (their padding is removed) only if all of the networks support it.
    """
    leaves, structure = jax.tree.flatten(tree, is_leaf=lambda leaf: isinstance(leaf, TableModel))
    models = [leaf for leaf in leaves if isinstance(leaf, TableModel)]
    if not (models and all(map(packs, models))):
        return map_texts(functools.partial(function, tree), corpus)

    @functools.cache
    def packed(shape: tuple[int, int]) -> Tree:
        packing = packing_of(*shape)
        return jax.tree.unflatten(
            structure, [leaf.packed(packing) if isinstance(leaf, TableModel) else leaf for leaf in leaves]
        )

    return map_texts(lambda batch, rows: function(packed(batch.ids.shape), batch, rows), corpus, packed=True)


def packs(model: TableModel) -> bool:
    """Whether to remove the padding from its batches. This is benchmarked on CPUs only, and cannot be sharded."""
    return jax.default_backend() == "cpu" and data_mesh().size == 1 and model.packed(Packing(1)) is not None


@jax.jit
@jax.default_matmul_precision("highest")
def _outputs(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Array:
    return model(ids, lengths)


def outputs(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    """The network's logits for every text."""
    check_ids(corpus.tokens, model.words)
    model = replicate(with_rounded_table(model))
    return map_model(lambda network, batch, _: _outputs(network, batch.ids, batch.lengths), model, corpus)


def log_probabilities(model: TableModel, corpus: Corpus) -> Float[np.ndarray, "texts classes"]:
    return log_softmax(outputs(model, corpus), axis=-1)


def predictions(model: TableModel, corpus: Corpus) -> Int[np.ndarray, " texts"]:
    return log_probabilities(model, corpus).argmax(axis=-1)
