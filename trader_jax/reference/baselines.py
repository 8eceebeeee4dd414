"""The simple methods that a model should beat."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.corpus import Corpus

Analyzer = Callable[[str], list[str]]
# BM25's usual saturation and length normalisation.
K1, B = 1.2, 0.75
# A linear model is fitted in memory, and so on a sample of a larger corpus.
LINEAR_ROWS = 100_000


def _words_and_pairs(ids: np.ndarray) -> list[int]:
    words = ids.tolist()
    return words + [(first + 1) << 32 | second for first, second in itertools.pairwise(words)]


def tfidf_predictions(train: Corpus, test: Corpus) -> Int[np.ndarray, " texts"]:
    """Logistic regression on the TF-IDF of the words and word pairs that the model itself sees."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    train = train.at_most(LINEAR_ROWS)
    tfidf = TfidfVectorizer(analyzer=_words_and_pairs, sublinear_tf=True, min_df=1 if len(train) < 10_000 else 2)
    features = tfidf.fit_transform(train[row] for row in range(len(train)))
    model = LogisticRegression(C=10, max_iter=300).fit(features, train.labels)
    return model.predict(tfidf.transform(test[row] for row in range(len(test))))


def _tfidf(analyzer: Analyzer) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=analyzer, sublinear_tf=True)


def bm25(queries: Any, documents: Any, analyzer: Analyzer) -> Float[np.ndarray, "queries documents"]:
    """With Lucene's inverse document frequency, which is never negative."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=analyzer, dtype=np.float64)
    weights = counter.fit_transform(documents).tocoo()
    lengths, holders = np.bincount(weights.row, weights.data, len(documents)), np.bincount(weights.col)
    rarity = np.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
    weights.data *= (
        rarity[weights.col] * (K1 + 1) / (weights.data + K1 * (1 - B + B * lengths[weights.row] / lengths.mean()))
    )
    return (counter.transform(queries) @ weights.T).toarray()


def nearest_texts(
    texts: Sequence[str], known: Sequence[str], analyzer: Analyzer, count: int = 1
) -> Int[np.ndarray, "texts count"]:
    from sklearn.neighbors import NearestNeighbors

    tfidf = _tfidf(analyzer)
    index = NearestNeighbors(n_neighbors=min(count, len(known)), metric="cosine").fit(tfidf.fit_transform(known))
    return index.kneighbors(tfidf.transform(texts), return_distance=False)


def similar_texts(
    texts: Sequence[str], known: Sequence[str], analyzer: Analyzer, count: int
) -> list[list[tuple[int, float]]]:
    """For each text, up to `count` known ones that share a word with it, each with its TF-IDF cosine."""
    if not (count and any(map(analyzer, known))):
        return [[] for _ in texts]
    tfidf = _tfidf(analyzer)
    vectors, nearest = tfidf.fit_transform(known).T.tocsr(), []
    for vector in tfidf.transform(texts):
        cosines = vector @ vectors
        best = np.lexsort((cosines.indices, -cosines.data))[:count]
        nearest.append(list(zip(cosines.indices[best].tolist(), cosines.data[best].tolist(), strict=True)))
    return nearest


def pair_cosines(pairs: Sequence[Sequence[str]], known: int, analyzer: Analyzer) -> Float[np.ndarray, " pairs"]:
    """Words are weighted by their rarity in the first `known` pairs. Words that those lack count as the rarest."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    texts = {text: number for number, text in enumerate(dict.fromkeys(text for pair in pairs for text in pair))}
    rows = np.array([[texts[text] for text in pair] for pair in pairs])
    counts = CountVectorizer(analyzer=analyzer).fit_transform(texts)
    vectors = TfidfTransformer(sublinear_tf=True).fit(counts[np.unique(rows[:known])]).transform(counts)
    return np.asarray(vectors[rows[:, 0]].multiply(vectors[rows[:, 1]]).sum(axis=1)).ravel()


def tfidf_features(
    train: Sequence[Sequence[str]], test: Sequence[Sequence[str]], analyzer: Analyzer
) -> tuple[Any, Any]:
    """Each part's TF-IDF weights side by side, and for pairs their cosine."""
    from scipy import sparse

    rows = [*train, *test]
    columns = [_tfidf(analyzer).fit(part[: len(train)]).transform(part) for part in zip(*rows, strict=True)]
    columns += [pair_cosines(rows, len(train), analyzer)[:, None]] if len(columns) == 2 else []
    features = sparse.hstack(columns).tocsr()
    return features[: len(train)], features[len(train) :]
