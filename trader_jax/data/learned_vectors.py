"""Word vectors from the training text alone."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trader_jax.data.svd import truncated_svd
from trader_jax.data.vectors import Vectors

DIM = 64
WINDOW = 5
MAX_WORDS = 50_000
# GloVe's deviation is about this, and the default step sizes suit it.
DEVIATION = 0.5


def learn_vectors(texts: Sequence[Sequence[str]], seed: int, dim: int = DIM) -> Vectors:
    """The SVD of positive pointwise mutual information (Levy and Goldberg), for words that occur twice or more."""
    from scipy import sparse

    counts = Counter(word for text in texts for word in text).most_common(MAX_WORDS)
    words = [word for word, count in counts if count > 1] or [word for word, _ in counts] or ["."]
    index, size = {word: number for number, word in enumerate(words)}, len(words)
    # A gap as wide as the window keeps texts from being each other's context.
    ids = np.fromiter((index.get(word, -1) for text in texts for word in (*text, *[""] * WINDOW)), np.int32)
    pairs = sparse.csr_array((size, size), dtype=np.float32)
    for distance in range(1, WINDOW + 1):
        left, right = ids[:-distance], ids[distance:]
        both = (left >= 0) & (right >= 0)
        weights = np.full(both.sum(), 1 / distance, np.float32)
        pairs += sparse.coo_array((weights, (left[both], right[both])), shape=pairs.shape).tocsr()
    information = (pairs + pairs.T).tocoo()
    totals = information.sum(axis=1)
    # Flattening the contexts' counts keeps rare words from looking informative.
    contexts = totals**0.75 / max((totals**0.75).sum(), 1)
    information.data = np.maximum(np.log(information.data / totals[information.row] / contexts[information.col]), 0)

    left_vectors, values, _ = truncated_svd(information.tocsr(), dim, seed)
    # A little noise tells apart words that have no context, or the same one.
    table = 1e-3 * np.random.default_rng(seed).normal(size=(size, dim))
    table[:, : len(values)] += left_vectors * np.sqrt(values)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    table -= table.mean(axis=0) * (size > 1)
    return Vectors(words, (table * DEVIATION / table.std()).astype(np.float32), size)


def topic_vectors(documents: Sequence[Sequence[str]], seed: int, dim: int) -> Vectors:
    """Latent semantic analysis. A vector is as long as its word is rare, so a text's mean shows its subject."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    tfidf = TfidfVectorizer(analyzer=list, max_features=MAX_WORDS)
    topics = truncated_svd(tfidf.fit_transform(documents), dim, seed)[2].T
    table = np.pad(normalize(topics) * tfidf.idf_[:, None], [(0, 0), (0, dim - topics.shape[1])])
    return Vectors(tfidf.get_feature_names_out().tolist(), (table * DEVIATION / table.std()).astype("f4"), len(table))
