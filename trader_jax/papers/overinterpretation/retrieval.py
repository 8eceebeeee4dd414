"""The loss, embeddings and ranking metrics of code search, where each query has to find its own snippet."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_texts
from trader_jax.models.networks.table import TableModel
from trader_jax.papers.overinterpretation.networks.code_search import DualEncoder
from trader_jax.runtime.sharding import replicate
from trader_jax.training.tasks.masked import MaskedInput, Replacement, embed_masked, weighted_mean

TEMPERATURE = 0.05
# As in the configuration of DeepCS's Keras code.
MARGIN = 0.05
# A query is ranked among this many snippets, as in CodeSearchNet, or among all if there are fewer.
POOL_SIZE = 1000
CUTOFFS = (1, 5, 10)


def matching_loss(model: DualEncoder, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    """A contrastive loss with in-batch negatives. Rows with the same label share a snippet, and are no negatives."""
    slots = model.slots(inputs.vectors, batch.ids, batch.lengths)
    cosines = model.query(slots, inputs.drop) @ model.code(slots, inputs.drop).T
    negatives = (batch.labels[:, None] != batch.labels[None]) & (batch.weights[None] > 0)
    if model.architecture.published:
        return _hinge_loss(cosines, negatives, batch.weights)
    similarity = cosines / TEMPERATURE
    total = jax.nn.logsumexp(similarity, axis=-1, where=negatives | jnp.eye(len(negatives), dtype=bool))
    return weighted_mean(total - similarity.diagonal(), batch.weights)


def _hinge_loss(
    cosines: Float[Array, "queries snippets"],
    negatives: Bool[Array, "queries snippets"],
    weights: Float[Array, " queries"],
) -> Float[Array, ""]:
    """DeepCS's ranking loss, averaged over all negative queries where its authors draw one at random."""
    return weighted_mean(jax.nn.relu(MARGIN - cosines.diagonal()[None] + cosines), negatives * weights[:, None])


@jax.jit
@jax.default_matmul_precision("highest")
def _batch_embeddings(model: DualEncoder, replacement: Replacement, batch: Batch) -> Float[Array, "batch 2 dim"]:
    slots = model.slots(embed_masked(model, batch, replacement).vectors, batch.ids, batch.lengths)
    return jnp.stack([model.query(slots), model.code(slots)], axis=1)


def embeddings(
    models: Sequence[TableModel], replacement: Replacement, corpus: Corpus
) -> Float[np.ndarray, "2 texts dim"]:
    """The queries' and the snippets' vectors, scaled so that their dot product is the mean of the models' cosines."""

    def embed(model: TableModel) -> np.ndarray:
        return map_texts(lambda batch, _: _batch_embeddings(model, replacement, batch), corpus)

    members = [embed(model) for model in replicate(models)]
    return np.concatenate(members, axis=-1).swapaxes(0, 1) / len(models) ** 0.5


def pools(codes: Int[np.ndarray, " rows"]) -> Iterator[tuple[Int[np.ndarray, " pool"], Bool[np.ndarray, " pool"]]]:
    """Rows that are ranked together, and which of them are scored there. Equal `codes` mark copies of a snippet.

    The last pool is filled up with earlier snippets, since fewer negatives would improve its queries' ranks.
    """
    _, first, snippet = np.unique(codes, return_index=True, return_inverse=True)
    snippet_order = np.argsort(np.argsort(first))[snippet]
    for start in range(0, len(first), POOL_SIZE):
        rows = np.flatnonzero(
            (snippet_order >= min(start, len(first) - POOL_SIZE)) & (snippet_order < start + POOL_SIZE)
        )
        yield rows, snippet_order[rows] >= start


def rank_outcomes(
    scores: Float[np.ndarray, "rows rows"], queries: Int[np.ndarray, " rows"], codes: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows 4"]:
    """For each query, the rank of its first right snippet, and the right ones among the first 1, 5 and 10.

    Equal numbers in `queries` and `codes` mark copies. A snippet counts once. Ties are broken at random.
    """
    _, first, snippet = np.unique(codes, return_index=True, return_inverse=True)
    query = np.unique(queries, return_inverse=True)[1]
    right: Bool[np.ndarray, "queries snippets"] = np.zeros((query.max() + 1, len(first)), bool)
    right[query, snippet] = True
    tie_break = np.random.default_rng(0).random((len(scores), len(first)))
    order = np.lexsort((tie_break, -scores[:, first]))
    hits = np.take_along_axis(right[query], order, axis=1)
    return np.stack([hits.argmax(axis=1) + 1, *(hits[:, :cutoff].sum(axis=1) for cutoff in CUTOFFS)], axis=1).astype(
        float
    )


def rank_metrics(outcomes: Float[np.ndarray, "rows 4"]) -> dict[str, float]:
    """Mean reciprocal rank, the mean rank of the first hit (`frank`), and success and precision at each cutoff."""
    ranks = outcomes[:, 0]
    metrics = {"mrr": (1 / ranks).mean(), "frank": ranks.mean()}
    for cutoff in CUTOFFS:
        metrics[f"success_at_{cutoff}"] = (ranks <= cutoff).mean()
    for cutoff, hits in zip(CUTOFFS, outcomes[:, 1:].T, strict=True):
        metrics[f"precision_at_{cutoff}"] = hits.mean() / cutoff
    return {name: float(value) for name, value in metrics.items()}


def rank_margin(
    rank: int,
    model: DualEncoder,
    replacement: Replacement,
    gallery: Float[Array, "snippets dim"],
    batch: Batch,
    keep: Float[Array, "batch time"],
) -> Float[Array, " batch"]:
    """How far the right snippet's cosine is above that of the `rank`-th best other snippet in `gallery`.

    A row's label is its own snippet's index in the gallery, or -1 if it is not there.
    """
    slots = model.slots(embed_masked(model, batch, replacement, keep).vectors, batch.ids, batch.lengths)
    query = model.query(slots)
    negatives = jnp.where(jnp.arange(len(gallery))[None] == batch.labels[:, None], -2, query @ gallery.T)
    return (query * model.code(slots)).sum(axis=-1) - jax.lax.top_k(negatives, rank)[0][:, -1]
