"""Words, phrases and pairs of words that go with one class."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse, stats

from trader_jax.checks.word_index import EDGE, Phrase, WordIndex, presence_of

# An association needs this many texts of its class, and this `added_precision`.
MIN_TEXTS = 5
MIN_ADDED_PRECISION = 0.5
# An association is only a candidate, so these significance levels are loose. There are far more pairs than words.
PHRASE_LEVEL = 1e-3
PAIR_LEVEL = 1e-6
MAX_PHRASES = 1500
MAX_PAIRS = 200
WORDS_TO_PAIR = 1500


@dataclasses.dataclass(frozen=True)
class ClassAssociation:
    """One phrase, or two words anywhere in a text, and the class that they go with."""

    phrases: tuple[Phrase, ...]
    label: int
    p: float

    @property
    def words(self) -> set[str]:
        return {word for phrase in self.phrases for word in phrase}


def added_precision(
    share: Float[np.ndarray, "..."] | float, prior: Float[np.ndarray, "..."] | float
) -> Float[np.ndarray, "..."]:
    """How far a class's `share` of some texts lies above its `prior`: 0 not at all, 1 if all of them have it."""
    return (share - prior) / np.maximum(1 - prior, 1e-9)


def find_associations(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """The associations in some labelled texts, the most significant first."""
    associations = (
        _phrase_associations(word_index, has_label)[:MAX_PHRASES]
        + _pair_associations(word_index, has_label)[:MAX_PAIRS]
    )
    return sorted(associations, key=lambda association: association.p)


def _phrase_associations(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """Single words, and two in a row. A longer phrase is grown from these."""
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
        associations.append(
            ClassAssociation((tuple(word_index.words[number] for number in numbers),), int(counts.col[cell]), float(p))
        )
    return sorted(associations, key=lambda association: association.p)


def _pair_associations(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """Two words that go with a class together, where neither does without the other."""
    common = np.argsort(-word_index.texts_with, kind="stable")[:WORDS_TO_PAIR]
    presence = word_index.presence[:, common].tocsr()
    together = (presence.T @ presence).toarray()
    associations = []
    for label in np.flatnonzero(has_label.sum(axis=0) >= MIN_TEXTS).tolist():
        own = presence[has_label[:, label]]
        prior = has_label[:, label].mean()
        in_class = sparse.triu(own.T @ own, 1, format="coo")
        first = in_class.row
        second = in_class.col
        count = in_class.data
        both = together[first, second]
        singly = own.sum(axis=0)
        alone = [(singly[word] - count + prior) / (together[word, word] - both + 1) for word in (first, second)]
        usual = np.maximum(np.maximum(*alone), prior)
        interacting = (
            (count >= MIN_TEXTS)
            & (added_precision(count / both, usual) >= MIN_ADDED_PRECISION)
            & (added_precision(usual, prior) < MIN_ADDED_PRECISION)
        )
        p_values = stats.binom.sf(count[interacting] - 1, both[interacting], usual[interacting])
        for cell, p in zip(np.flatnonzero(interacting), p_values, strict=True):
            if p < PAIR_LEVEL:
                words = sorted(word_index.words[common[side[cell]]] for side in (first, second))
                associations.append(ClassAssociation(((words[0],), (words[1],)), label, float(p)))
    return sorted(associations, key=lambda association: association.p)
