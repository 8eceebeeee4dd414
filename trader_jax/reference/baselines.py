"""Similarity of texts by the words that they share: BM25 and TF-IDF cosines."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from trader_jax.reference.ngrams import (
    tfidf_vectorizer,
)

# Splits a text into its terms.
Analyzer = Callable[[str], list[str]]
# BM25's usual term saturation and length normalisation.
K1 = 1.2
B = 0.75


def bm25(
    queries: Sequence[str], documents: Sequence[str], analyzer: Analyzer
) -> Float[np.ndarray, "queries documents"]:
    """Each document's BM25 score for each query, with Lucene's inverse document frequency, which is never negative."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=analyzer, dtype=np.float64)
    weights = counter.fit_transform(documents).tocoo()
    lengths = np.bincount(weights.row, weights.data, len(documents))
    document_frequency = np.bincount(weights.col)
    idf = np.log(1 + (len(documents) - document_frequency + 0.5) / (document_frequency + 0.5))
    length_factor = 1 - B + B * lengths[weights.row] / lengths.mean()
    weights.data *= idf[weights.col] * (K1 + 1) / (weights.data + K1 * length_factor)
    return (counter.transform(queries) @ weights.T).toarray()


def nearest_texts(
    texts: Sequence[str], known: Sequence[str], analyzer: Analyzer, count: int = 1
) -> Int[np.ndarray, "texts count"]:
    """For each text, the positions of the `count` known ones with the highest TF-IDF cosine."""
    from sklearn.neighbors import NearestNeighbors

    tfidf = tfidf_vectorizer(analyzer)
    index = NearestNeighbors(n_neighbors=min(count, len(known)), metric="cosine").fit(tfidf.fit_transform(known))
    return index.kneighbors(tfidf.transform(texts), return_distance=False)


def similar_texts(
    texts: Sequence[str], known: Sequence[str], analyzer: Analyzer, count: int
) -> list[list[tuple[int, float]]]:
    """For each text, up to `count` known ones that share a word with it, each with its TF-IDF cosine."""
    if not (count and any(map(analyzer, known))):
        return [[] for _ in texts]
    tfidf = tfidf_vectorizer(analyzer)
    vectors = tfidf.fit_transform(known).T.tocsr()
    nearest = []
    for vector in tfidf.transform(texts):
        cosines = vector @ vectors
        best = np.lexsort((cosines.indices, -cosines.data))[:count]
        nearest.append(list(zip(cosines.indices[best].tolist(), cosines.data[best].tolist(), strict=True)))
    return nearest


def pair_cosines(pairs: Sequence[Sequence[str]], known: int, analyzer: Analyzer) -> Float[np.ndarray, " pairs"]:
    """Each pair's TF-IDF cosine. Document frequencies come from the first `known` pairs alone."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    texts = {text: number for number, text in enumerate(dict.fromkeys(text for pair in pairs for text in pair))}
    rows = np.array([[texts[text] for text in pair] for pair in pairs])
    counts = CountVectorizer(analyzer=analyzer).fit_transform(texts)
    vectors = TfidfTransformer(sublinear_tf=True).fit(counts[np.unique(rows[:known])]).transform(counts)
    return np.asarray(vectors[rows[:, 0]].multiply(vectors[rows[:, 1]]).sum(axis=1)).ravel()


def tfidf_features(
    train: Sequence[Sequence[str]], test: Sequence[Sequence[str]], analyzer: Analyzer
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Features for training and test rows of one or more texts: each text's TF-IDF, and for two texts their cosine."""
    rows = [*train, *test]
    columns = [tfidf_vectorizer(analyzer).fit(part[: len(train)]).transform(part) for part in zip(*rows, strict=True)]
    if len(columns) == 2:
        columns.append(pair_cosines(rows, len(train), analyzer)[:, None])
    features = sparse.hstack(columns).tocsr()
    return features[: len(train)], features[len(train) :]
