"""Code search: each query has to find its own snippet, and a subset has to keep that snippet's rank."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_texts
from trader_jax.runtime.sharding import replicate
from trader_jax.training.tasks.masked import MaskedInput, Replacement, embed_masked, weighted_mean

TEMPERATURE = 0.05
# As in the configuration of DeepCS's Keras code.
MARGIN = 0.05
# A query is ranked among this many snippets, as in CodeSearchNet, or among all if there are fewer.
POOL = 1000
CUTS = (1, 5, 10)


def matching_loss(model: Any, batch: Batch, seen: MaskedInput) -> Float[Array, ""]:
    """The batch's other snippets are a query's wrong answers, but for those with its own label: they are copies."""
    slots = model.slots(seen.vectors, batch.ids, batch.lengths)
    cosines = model.query(slots, seen.drop) @ model.code(slots, seen.drop).T
    rivals = (batch.labels[:, None] != batch.labels[None]) & (batch.weights[None] > 0)
    if model.architecture.published:
        return _hinge_loss(cosines, rivals, batch.weights)
    similarity = cosines / TEMPERATURE
    total = jax.nn.logsumexp(similarity, axis=-1, where=rivals | jnp.eye(len(rivals), dtype=bool))
    return weighted_mean(total - similarity.diagonal(), batch.weights)


def _hinge_loss(
    cosines: Float[Array, "queries snippets"],
    rivals: Bool[Array, "queries snippets"],
    weights: Float[Array, " queries"],
) -> Float[Array, ""]:
    """A snippet has to be nearer to its own query than to another. The mean is what one drawn at random would cost."""
    return weighted_mean(jax.nn.relu(MARGIN - cosines.diagonal()[None] + cosines), rivals * weights[:, None])


@jax.jit
@jax.default_matmul_precision("highest")
def _points(model: Any, replacement: Replacement, batch: Batch) -> Float[Array, "batch 2 dim"]:
    slots = model.slots(embed_masked(model, batch, replacement).vectors, batch.ids, batch.lengths)
    return jnp.stack([model.query(slots), model.code(slots)], axis=1)


def points(models: Sequence[Any], replacement: Replacement, corpus: Corpus) -> Float[np.ndarray, "2 texts dim"]:
    """The queries' and the snippets' vectors. Their products are the mean of the models' cosines."""
    each = [map_texts(lambda batch, _, own=own: _points(own, replacement, batch), corpus) for own in replicate(models)]  # type: ignore[misc]
    return np.concatenate(each, axis=-1).swapaxes(0, 1) / len(models) ** 0.5


def pools(codes: Int[np.ndarray, " rows"]) -> Iterator[tuple[Int[np.ndarray, " pool"], Bool[np.ndarray, " pool"]]]:
    """Rows that are ranked together, and which of them are scored there. Equal `codes` mark copies of a snippet.

    The last pool is filled up with earlier snippets, since fewer rivals would flatter its queries.
    """
    _, first, snippet = np.unique(codes, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(first))[snippet]
    for start in range(0, len(first), POOL):
        rows = np.flatnonzero((places >= min(start, len(first) - POOL)) & (places < start + POOL))
        yield rows, places[rows] >= start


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
    order = np.lexsort((np.random.default_rng(0).random((len(scores), len(first))), -scores[:, first]))
    hits = np.take_along_axis(right[query], order, axis=1)
    return np.stack([hits.argmax(axis=1) + 1, *(hits[:, :cut].sum(axis=1) for cut in CUTS)], axis=1).astype(float)


def rank_metrics(outcomes: Float[np.ndarray, "rows 4"]) -> dict[str, float]:
    ranks = outcomes[:, 0]
    found = {"mrr": (1 / ranks).mean(), "frank": ranks.mean()}
    found |= {f"success_at_{cut}": (ranks <= cut).mean() for cut in CUTS}
    found |= {f"precision_at_{cut}": hits.mean() / cut for cut, hits in zip(CUTS, outcomes[:, 1:].T, strict=True)}
    return {name: float(value) for name, value in found.items()}


def lead(
    place: int,
    model: Any,
    replacement: Replacement,
    gallery: Float[Array, "snippets dim"],
    batch: Batch,
    keep: Float[Array, "batch time"],
) -> Float[Array, " batch"]:
    """How far the right snippet's cosine is above that of the `place`-th best rival in `gallery`.

    A row's label is its own snippet's place in the gallery, or -1 if it is not there.
    """
    slots = model.slots(embed_masked(model, batch, replacement, keep).vectors, batch.ids, batch.lengths)
    query = model.query(slots)
    rivals = jnp.where(jnp.arange(len(gallery))[None] == batch.labels[:, None], -2, query @ gallery.T)
    return (query * model.code(slots)).sum(axis=-1) - jax.lax.top_k(rivals, place)[0][:, -1]
