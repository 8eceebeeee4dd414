"""Word vectors that are learned from the training texts alone, by a truncated SVD."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.vectors import Vectors

DIM = 64
WINDOW = 5
MAX_WORDS = 50_000
# The standard deviation of the table. GloVe's is about the same, and the default learning rates suit it.
DEVIATION = 0.5
_OVERSAMPLES = 10
# Singular values count as equal, or as zero, within this fraction of the largest.
_TOLERANCE = 1e-5


def learn_vectors(texts: Sequence[Sequence[str]], seed: int, dim: int = DIM) -> Vectors:
    """The SVD of positive pointwise mutual information (Levy and Goldberg), for words that occur twice or more."""
    from scipy import sparse

    counts = Counter(word for text in texts for word in text).most_common(MAX_WORDS)
    words = [word for word, count in counts if count > 1] or [word for word, _ in counts] or ["."]
    index = {word: number for number, word in enumerate(words)}
    size = len(words)
    # A gap as wide as the window keeps texts from being each other's context.
    ids = np.fromiter((index.get(word, -1) for text in texts for word in (*text, *[""] * WINDOW)), np.int32)
    pairs = sparse.csr_array((size, size), dtype=np.float32)
    for distance in range(1, WINDOW + 1):
        left = ids[:-distance]
        right = ids[distance:]
        both = (left >= 0) & (right >= 0)
        weights = np.full(both.sum(), 1 / distance, np.float32)
        pairs += sparse.coo_array((weights, (left[both], right[both])), shape=pairs.shape).tocsr()
    information = (pairs + pairs.T).tocoo()
    totals = information.sum(axis=1)
    # Context distribution smoothing: the power 0.75 keeps rare words from getting too high a PMI.
    contexts = totals**0.75 / max((totals**0.75).sum(), 1)
    information.data = np.maximum(np.log(information.data / totals[information.row] / contexts[information.col]), 0)

    left_vectors, values, _ = truncated_svd(information.tocsr(), dim, seed)
    # A little noise tells apart words that have no context, or the same one.
    table = 1e-3 * np.random.default_rng(seed).normal(size=(size, dim))
    table[:, : len(values)] += left_vectors * np.sqrt(values)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    if size > 1:
        table -= table.mean(axis=0)
    return Vectors(words, (table * DEVIATION / table.std()).astype(np.float32), size)


def topic_vectors(documents: Sequence[Sequence[str]], seed: int, dim: int) -> Vectors:
    """Latent semantic analysis. A vector's norm is its word's IDF, so a text's mean vector reflects its topic."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    tfidf = TfidfVectorizer(analyzer=list, max_features=MAX_WORDS)
    topics = truncated_svd(tfidf.fit_transform(documents), dim, seed)[2].T
    table = np.pad(normalize(topics) * tfidf.idf_[:, None], [(0, 0), (0, dim - topics.shape[1])])
    return Vectors(tfidf.get_feature_names_out().tolist(), (table * DEVIATION / table.std()).astype("f4"), len(table))


def truncated_svd(
    matrix: Any, rank: int, seed: int
) -> tuple[Float[np.ndarray, "rows rank"], Float[np.ndarray, " rank"], Float[np.ndarray, "rank columns"]]:
    """scikit-learn's randomized SVD, made to give the same vectors on every processor, up to rounding.

    For equal singular values any basis is valid, so here the seed chooses it. Directions with a singular value of zero
    are left out, so there may be fewer than `rank`.
    """
    from sklearn.utils.extmath import randomized_svd

    rank = min(rank, *matrix.shape)
    # The oversamples are kept at first, since equal values may lie on both sides of index `rank`.
    iterations = 7 if rank < 0.1 * min(matrix.shape) else 4
    left, values, right = randomized_svd(
        matrix, rank + _OVERSAMPLES, n_oversamples=0, n_iter=iterations, random_state=seed
    )
    tolerance = _TOLERANCE * values[0]
    rank = min(rank, int((values > tolerance).sum()))
    for equal in np.split(np.arange(len(values)), np.flatnonzero(-np.diff(values) > tolerance) + 1):
        if len(equal) > 1 and equal[0] < rank:
            # Fixed directions, projected on the vectors' span and made orthonormal, depend on that span alone.
            directions = np.random.default_rng(seed).normal(size=(len(equal), len(left)))
            rotation = np.linalg.qr((directions @ left[:, equal]).T)[0]
            left[:, equal] = left[:, equal] @ rotation
            right[equal] = rotation.T @ right[equal]
    # The largest entry of each left vector is positive. Of several that are nearly as large, the first counts.
    sizes = np.abs(left[:, :rank])
    largest = (sizes >= 0.999 * sizes.max(axis=0)).argmax(axis=0)
    signs = np.sign(left[largest, np.arange(rank)])
    return left[:, :rank] * signs, values[:rank], right[:rank] * signs[:, None]
