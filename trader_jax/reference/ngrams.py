"""TF-IDF with logistic regression, as a careful user fits it: on whole texts, with character n-grams if they help."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from trader_jax.data.tokenizer import fingerprint, split_words
from trader_jax.reference.baselines import LINEAR_ROWS
from trader_jax.stats.resampling import Resampler

INVERSE_PENALTY = 10.0
# On more text than this, character n-grams cost minutes.
MOST_CHARACTERS = 3_000_000
# From so many rows, a word or pair that occurs once is left out.
MANY_ROWS = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class NgramModel:
    """A linear model of TF-IDF weights. Its logits take a softmax, or for several labels a text a sigmoid each."""

    vectorizers: tuple[Any, ...]
    weights: Float[np.ndarray, "features classes"]
    bias: Float[np.ndarray, " classes"]

    def logits(self, texts: Sequence[str]) -> Float[np.ndarray, "texts classes"]:
        return sparse.hstack([each.transform(texts) for each in self.vectorizers]).tocsr() @ self.weights + self.bias


def fit_ngrams(
    texts: Sequence[str], targets: Int[np.ndarray, "texts *classes"], classes: int, resampler: Resampler | None = None
) -> NgramModel:
    """Fits words and word pairs. Character n-grams join them, unless they lose on a quarter of the rows.

    `resampler` knows the rows' groups. Without one, only equal texts are kept together.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    rows = np.random.default_rng(0).permutation(len(texts))[:LINEAR_ROWS]
    texts, targets = [texts[row] for row in rows.tolist()], targets[rows]
    vectorizers = [TfidfVectorizer(analyzer=_terms, sublinear_tf=True, min_df=1 + (len(texts) >= MANY_ROWS))]
    features = vectorizers[0].fit_transform(texts)
    if sum(map(len, texts)) <= MOST_CHARACTERS and any(map(str.strip, texts)):
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=30_000)
        both = sparse.hstack([features, characters.fit_transform(texts)]).tocsr()
        resampler = resampler.take(rows) if resampler else Resampler(np.array(list(map(fingerprint, texts)), np.uint64))
        held_out = resampler.split(np.zeros(len(texts)), [0.75, 0.25], seed=0) == 1
        if _held_out_hits(both, targets, held_out) >= _held_out_hits(features, targets, held_out):
            vectorizers, features = [*vectorizers, characters], both
    if targets.ndim == 1:
        weights, bias = regression(features, targets, classes)
    else:
        weights, bias = against_the_rest(features, targets)
    return NgramModel(tuple(vectorizers), weights.T, bias)


def regression(
    features: Any, labels: Int[np.ndarray, " texts"], classes: int, balance: float = 0.0
) -> tuple[Float[np.ndarray, "classes features"], Float[np.ndarray, " classes"]]:
    """Each class's weights and bias. A row counts by its class's size to the power `-balance`."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = np.zeros((classes, features.shape[1])), np.full(classes, -10.0)
    present, sizes = np.unique(labels, return_counts=True)
    if len(present) == 1:
        bias[present] = 0
        return weights, bias
    importance = sizes[np.searchsorted(present, labels)] ** -float(balance)
    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=500).fit(features, labels, importance / importance.mean())
    sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
    weights[present], bias[present] = sides[:, None] * model.coef_, sides * model.intercept_
    return weights, bias


def against_the_rest(
    features: Any, marks: Int[np.ndarray, "texts classes"], balance: float = 0.0
) -> tuple[Float[np.ndarray, "classes features"], Float[np.ndarray, " classes"]]:
    """As `regression`, for each of several labels by itself."""
    fits = [regression(features, column, 2, balance) for column in marks.T]
    return np.stack([yes - no for (no, yes), _ in fits]), np.array([yes - no for _, (no, yes) in fits])


def _terms(text: str) -> list[str]:
    """Words and word pairs. The empty term gives even a text without words a feature."""
    words = split_words(text)
    return [*words, *map(" ".join, itertools.pairwise(words))] or [""]


def _held_out_hits(
    features: Any, targets: Int[np.ndarray, "texts *classes"], held_out: Bool[np.ndarray, " texts"]
) -> int:
    """How often the top answer is right on the held-out rows, by a ridge regression, which is quick."""
    from sklearn.linear_model import Ridge

    if not held_out.any():
        return 0
    marks = targets if targets.ndim == 2 else np.eye(targets.max() + 1)[targets]
    ridge = Ridge(tol=1e-2).fit(features[~held_out], marks[~held_out])
    answers = ridge.predict(features[held_out]).reshape(held_out.sum(), -1).argmax(axis=1)
    return int(marks[np.flatnonzero(held_out), answers].sum())
