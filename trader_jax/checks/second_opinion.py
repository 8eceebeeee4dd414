"""Simple classifiers that judge each row without its own label, as a second opinion on that label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse, special

from trader_jax.checks.label_noise import Labels, Logits
from trader_jax.data.tokenizer import split_words

# Rows by features: a sparse matrix of TF-IDF weights, or dense sentence vectors.
Features = Any
FOLDS = 5
# The most logits, rows times classes, for which regressions are fitted.
MAX_LOGITS = 4_000_000
# Character n-grams help where there is little text or many word forms, and cost too much where there is more.
MAX_CHARACTERS = 250_000


def text_features(texts: Sequence[str]) -> Features:
    """TF-IDF weights, of character n-grams on little text and else of words. Labels play no part."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    shared = {"sublinear_tf": True, "dtype": np.float32}
    if sum(map(len, texts)) > MAX_CHARACTERS:
        return TfidfVectorizer(analyzer=split_words, **shared).fit_transform(texts)
    return TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), strip_accents="unicode", **shared).fit_transform(
        texts
    )


def linear_logits(
    known: Features, labels: Labels, new: Features, classes: int, strength: float, weights: np.ndarray | None = None
) -> Logits:
    """Logistic regression's log-probabilities for new rows. `strength` is scikit-learn's C."""
    from sklearn.linear_model import LogisticRegression

    logits = np.full((new.shape[0], classes), -20.0)
    if len(present := np.unique(labels)) == 1:
        logits[:, present] = 0
        return logits
    # Words that one text has alone say nothing of another, and are most of the columns.
    used = np.flatnonzero(known.getnnz(axis=0) > 1) if sparse.issparse(known) else np.arange(known.shape[1])
    used = used if len(used) else np.arange(known.shape[1])
    model = LogisticRegression(C=strength, tol=1e-3, max_iter=200).fit(known[:, used], labels, weights)
    logits[:, present] = np.log(model.predict_proba(new[:, used]) + 1e-9)
    return logits


def out_of_fold(
    features: Features,
    labels: Labels,
    folds: Int[np.ndarray, " rows"],
    classes: int,
    strength: float,
    weights: np.ndarray | None = None,
) -> Logits:
    """Each fold's log-probabilities, from a regression on all other rows. Fold -1 is never judged."""
    logits = np.zeros((len(labels), classes))
    for fold in np.unique(folds[folds >= 0]):
        rest = folds != fold
        rest_weights = None if weights is None else weights[rest]
        logits[~rest] = linear_logits(features[rest], labels[rest], features[~rest], classes, strength, rest_weights)
    return logits


def centroid_logits(features: Features, labels: Labels, folds: Int[np.ndarray, " rows"], classes: int) -> Logits:
    """How near each row is to the mean of each class in the other folds.

    A mean cannot bend around a group of mistakes, as a regression does, and it gives a class no credit for its size.
    """
    logits = np.zeros((len(labels), classes))
    for fold in np.unique(folds):
        sums = features[folds != fold].T @ np.eye(classes, dtype=np.float32)[labels[folds != fold]]
        logits[folds == fold] = features[folds == fold] @ (sums / np.maximum(np.linalg.norm(sums, axis=0), 1e-9))
    return logits


def sentence_features(vectors: Float[np.ndarray, "rows dim"]) -> Features:
    """A teacher's vectors, centred and of length one, so that one penalty suits every teacher."""
    centred = vectors - vectors.mean(axis=0)
    return (centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)).astype(np.float32)


def centroid_doubts(
    features: Features, labels: Labels, folds: Int[np.ndarray, " rows"], classes: int
) -> tuple[Float[np.ndarray, " rows"], Labels]:
    """Each label's doubt and the nearest other class, by the class means of the other folds.

    It never holds a table of all rows by all classes, and so serves where there are thousands of classes.
    """
    from sklearn.preprocessing import normalize

    margins = np.zeros(len(labels))
    rivals = np.zeros(len(labels), int)
    for fold in np.unique(folds):
        known = np.flatnonzero(folds != fold)
        membership = sparse.csr_array((np.ones(len(known), np.float32), (labels[known], known)), (classes, len(labels)))
        means = normalize(membership @ features).T.tocsr()
        for rows in np.array_split(np.flatnonzero(folds == fold), 1 + len(labels) * classes // MAX_LOGITS):
            cosines = (features[rows] @ means).toarray()
            places = np.arange(len(rows))
            own = cosines[places, labels[rows]]
            cosines[places, labels[rows]] = -1
            rivals[rows] = cosines.argmax(axis=1)
            margins[rows] = cosines.max(axis=1) - own
    return special.expit(margins / max(margins.std(), 1e-9)), rivals
