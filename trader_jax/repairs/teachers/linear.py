"""A linear model of the words in a text, which can label every prefix of every damaged copy of it.

It is logistic regression on TF-IDF weights and on their sum of word vectors. On little data it beats an RNN, and its
answers on prefixes show the RNN what each word should do.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.reference.baselines import LINEAR_ROWS
from trader_jax.reference.ngrams import against_the_rest, regression
from trader_jax.training.compaction import PerWord
from trader_jax.training.tasks.links import Link, Softmax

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
        weights, bias = regression(features, corpus.labels, classes, BALANCE)
    else:
        weights, bias = against_the_rest(features, corpus.labels, BALANCE)
    logits = vectors @ weights[:, len(used) :].T
    logits[used] += weights[:, : len(used)].T
    return Teacher(
        PerWord((logits * rarity[:, None]).astype(np.float32)),
        PerWord(rarity.astype(np.float32)),
        bias.astype(np.float32),
    )
