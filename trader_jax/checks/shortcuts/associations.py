"""Words and phrases that go with one class."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse, stats

from trader_jax.checks.word_index import EDGE, Phrase, WordIndex, presence_of

# With fewer texts of its class, no association is significant among thousands of words.
MIN_TEXTS = 5
# A word can stand in for a label only if it takes its texts at least halfway from the class's prior to certainty.
MIN_ADDED_PRECISION = 0.5
# An association is only a candidate, so this significance level is loose.
PHRASE_LEVEL = 1e-3
# Bounds the time on large sets. The most significant are kept.
MAX_PHRASES = 1500


@dataclasses.dataclass(frozen=True)
class ClassAssociation:
    """A phrase, the class that it goes with, and the chance of so close a tie by luck."""

    phrase: Phrase
    label: int
    p: float


def added_precision(
    share: Float[np.ndarray, "..."] | float, prior: Float[np.ndarray, "..."] | float
) -> Float[np.ndarray, "..."]:
    """How far a class's `share` of some texts lies above its `prior`: 0 not at all, 1 if all of them have it."""
    return (share - prior) / np.maximum(1 - prior, 1e-9)


def find_associations(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """The single words and the bigrams that go with a class, the most significant first."""
    first = word_index.stream[:-1]
    second = word_index.stream[1:]
    width = len(word_index.words)
    inside = (first != EDGE) & (second != EDGE)
    keys, columns = np.unique(first[inside].astype(np.int64) * width + second[inside], return_inverse=True)
    bigrams = presence_of(word_index.rows[:-1][inside], columns, (word_index.size, len(keys)))
    presence = sparse.hstack([word_index.presence, bigrams], format="csc")
    counts = (presence.T @ sparse.csr_array(has_label, dtype=np.int32)).tocoo()
    texts = np.diff(presence.indptr)[counts.row]
    prior = has_label.mean(axis=0)[counts.col]
    strong = np.flatnonzero(
        (counts.data >= MIN_TEXTS) & (added_precision(counts.data / texts, prior) >= MIN_ADDED_PRECISION)
    )
    p_values = stats.binom.sf(counts.data[strong] - 1, texts[strong], prior[strong])
    associations = []
    for cell, p in zip(strong[p_values < PHRASE_LEVEL], p_values[p_values < PHRASE_LEVEL], strict=True):
        column = counts.row[cell]
        numbers = [column] if column < width else divmod(keys[column - width], width)
        phrase = tuple(word_index.words[number] for number in numbers)
        associations.append(ClassAssociation(phrase, int(counts.col[cell]), float(p)))
    return sorted(associations, key=lambda association: association.p)[:MAX_PHRASES]
