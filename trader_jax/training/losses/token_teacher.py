"""A linear teacher that runs inside a training step, and so can label any prefix of any augmented text.

It is logistic regression on the tokens' TF-IDF weights and on the weighted sum of their vectors. On small data sets it
beats an RNN, and its answers for prefixes give the RNN a target after every token.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from trader_jax.data.corpus import Corpus
from trader_jax.reference.ngrams import LINEAR_ROWS, fit_logistic, token_tfidf
from trader_jax.training.compaction import PerWord

# The mean length that word vectors are scaled to as features. A word's one-hot feature has length 1.
VECTOR_WEIGHT = 0.5
# Rows are weighted by their class's size to the minus this power: 0 is unweighted, and 1 is balanced.
CLASS_BALANCE = 0.5
# Added to a prefix's squared norm, so that its first words do not get the confidence of a whole text.
NORM_SMOOTHING = 10.0


class TokenTeacher(NamedTuple):
    """Each word's contribution to the logits, its inverse document frequency, and the classes' biases."""

    logits: PerWord
    idf: PerWord
    bias: Float[np.ndarray, " classes"]

    def prefix_logits(
        self, ids: Int[Array, "batch time"], present: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time classes"]:
        """The logits after each token. Tokens that are not `present` are skipped."""
        sums = jnp.cumsum(jnp.asarray(self.logits.values)[ids] * present[..., None], axis=1)
        squared_norms = jnp.cumsum(jnp.asarray(self.idf.values)[ids] ** 2 * present, axis=1)
        return sums / jnp.sqrt(squared_norms + NORM_SMOOTHING)[..., None] + self.bias

    def text_logits(
        self, ids: Int[Array, "batch time"], present: Bool[Array, "batch time"]
    ) -> Float[Array, "batch classes"]:
        return self.prefix_logits(ids, present)[:, -1]


def fit_token_teacher(corpus: Corpus, table: Float[np.ndarray, "words dim"], classes: int) -> TokenTeacher:
    """Fits the teacher to the labels of `corpus`. Words that it lacks get their logits from their vectors alone."""
    corpus = corpus.at_most(LINEAR_ROWS)
    tfidf, used, idf = token_tfidf(corpus, len(table))
    vectors = table - table[used].mean(axis=0)
    vectors *= VECTOR_WEIGHT / max(np.linalg.norm(vectors[used], axis=1).mean(), 1e-12)
    features = sparse.hstack([tfidf, tfidf @ vectors[used]]).tocsr()
    weights, bias = fit_logistic(features, corpus.labels, classes, CLASS_BALANCE)

    logits = vectors @ weights[:, len(used) :].T
    logits[used] += weights[:, : len(used)].T
    return TokenTeacher(
        PerWord((logits * idf[:, None]).astype(np.float32)), PerWord(idf.astype(np.float32)), bias.astype(np.float32)
    )
