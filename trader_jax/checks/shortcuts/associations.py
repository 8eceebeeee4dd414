"""Words, phrases and pairs of words that go with one class."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse, stats

from trader_jax.checks.word_index import EDGE, Phrase, WordIndex, presence_of

MIN_TEXTS = 5
MIN_LEAN = 0.5
# A tie is only a candidate, so this level is loose. There are far more pairs than words.
CHANCE = 1e-3
CHANCE_OF_PAIR = 1e-6
MAX_TIES = 1500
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


def lean(share: Float[np.ndarray, "..."] | float, prior: Float[np.ndarray, "..."] | float) -> Float[np.ndarray, "..."]:
    """0 where a class is as common among some texts as among all, and 1 where all of them have it."""
    return (share - prior) / np.maximum(1 - prior, 1e-9)


def find_ties(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """The ties in some labelled texts, the surest first."""
    ties = _phrase_ties(word_index, has_label)[:MAX_TIES] + _pair_ties(word_index, has_label)[:MAX_PAIRS]
    return sorted(ties, key=lambda tie: tie.p)


def _phrase_ties(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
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
    leaning = np.flatnonzero((counts.data >= MIN_TEXTS) & (lean(counts.data / texts, prior) >= MIN_LEAN))
    chances = stats.binom.sf(counts.data[leaning] - 1, texts[leaning], prior[leaning])
    ties = []
    for cell, p in zip(leaning[chances < CHANCE], chances[chances < CHANCE], strict=True):
        column = counts.row[cell]
        numbers = [column] if column < width else divmod(keys[column - width], width)
        ties.append(
            ClassAssociation((tuple(word_index.words[number] for number in numbers),), int(counts.col[cell]), float(p))
        )
    return sorted(ties, key=lambda tie: tie.p)


def _pair_ties(word_index: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """Two words that go with a class together, where neither does without the other."""
    common = np.argsort(-word_index.texts_with, kind="stable")[:WORDS_TO_PAIR]
    presence = word_index.presence[:, common].tocsr()
    together = (presence.T @ presence).toarray()
    ties = []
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
        acting = (count >= MIN_TEXTS) & (lean(count / both, usual) >= MIN_LEAN) & (lean(usual, prior) < MIN_LEAN)
        chances = stats.binom.sf(count[acting] - 1, both[acting], usual[acting])
        for cell, p in zip(np.flatnonzero(acting), chances, strict=True):
            if p < CHANCE_OF_PAIR:
                words = sorted(word_index.words[common[side[cell]]] for side in (first, second))
                ties.append(ClassAssociation(((words[0],), (words[1],)), label, float(p)))
    return sorted(ties, key=lambda tie: tie.p)
