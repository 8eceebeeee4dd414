"""A linear model of the words in a text, which can label every prefix of every damaged copy of it.

It is logistic regression on TF-IDF weights and on their sum of word vectors. On little data it beats an RNN, and its
answers on prefixes show the RNN what each word should do.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.stats.baselines import LINEAR_ROWS
from trader_jax.tasks.links import Link, Softmax
from trader_jax.training.compaction import PerWord
from trader_jax.training.corpus import Corpus

INVERSE_PENALTY = 10.0
# The length of a word's vector, beside its one-hot entry of 1.
VECTOR_WEIGHT = 0.5
# Classes are weighted by their share to this negative power: half way to balanced.
BALANCE = 0.5
# Added to a prefix's squared length, so that its first words do not get a whole text's confidence.
CAUTION = 10.0


class Teacher(NamedTuple):
    logits: PerWord
    rarity: PerWord
    bias: Float[np.ndarray, " classes"]

    def prefix_logits(
        self, ids: Int[Array, "batch time"], present: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time classes"]:
        votes = jnp.cumsum(jnp.asarray(self.logits.values)[ids] * present[..., None], axis=1)
        lengths = jnp.cumsum(jnp.asarray(self.rarity.values)[ids] ** 2 * present, axis=1)
        return votes / jnp.sqrt(lengths + CAUTION)[..., None] + self.bias

    def text_logits(
        self, ids: Int[Array, "batch time"], present: Bool[Array, "batch time"]
    ) -> Float[Array, "batch classes"]:
        return self.prefix_logits(ids, present)[:, -1]


def fit_teacher(corpus: Corpus, table: Float[np.ndarray, "words dim"], classes: int, link: Link) -> Teacher:
    """Words outside `corpus` get logits too, from their vectors. Each of several labels is set against the rest."""
    from scipy import sparse
    from sklearn.preprocessing import normalize

    corpus = corpus.at_most(LINEAR_ROWS)
    used, columns = np.unique(corpus.tokens, return_inverse=True)
    counts = sparse.csr_matrix((np.ones(len(columns)), columns, corpus.offsets), (len(corpus), len(used)), copy=True)
    counts.sum_duplicates()
    texts_with = np.zeros(len(table))
    texts_with[used] = counts.getnnz(axis=0)
    rarity = np.log((1 + len(corpus)) / (1 + texts_with)) + 1
    vectors = table - table[used].mean(axis=0)
    vectors *= VECTOR_WEIGHT / max(np.linalg.norm(vectors[used], axis=1).mean(), 1e-12)
    words = normalize(counts.multiply(rarity[used]).tocsr())

    features = sparse.hstack([words, words @ vectors[used]]).tocsr()
    if isinstance(link, Softmax):
        weights, bias = _regression(features, corpus.labels, classes)
    else:
        against_the_rest = [_regression(features, marks, 2) for marks in corpus.labels.T]
        weights, bias = (np.stack([yes - no for no, yes in part]) for part in zip(*against_the_rest, strict=True))
    logits = vectors @ weights[:, len(used) :].T
    logits[used] += weights[:, : len(used)].T
    return Teacher(
        PerWord((logits * rarity[:, None]).astype(np.float32)),
        PerWord(rarity.astype(np.float32)),
        bias.astype(np.float32),
    )


def _regression(
    features: Any, labels: Int[np.ndarray, " texts"], classes: int
) -> tuple[Float[np.ndarray, "classes features"], Float[np.ndarray, " classes"]]:
    """Each class's weights and bias. A class that the labels lack is never predicted."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = np.zeros((classes, features.shape[1])), np.full(classes, -10.0)
    present, sizes = np.unique(labels, return_counts=True)
    if len(present) == 1:
        bias[present] = 0
        return weights, bias
    importance = sizes[np.searchsorted(present, labels)] ** -BALANCE
    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=500).fit(features, labels, importance / importance.mean())
    sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
    weights[present], bias[present] = sides[:, None] * model.coef_, sides * model.intercept_
    return weights, bias
