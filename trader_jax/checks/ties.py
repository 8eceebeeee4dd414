"""Words, phrases and pairs of words that go with one class."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse, stats

from trader_jax.checks.wording import EDGE, Phrase, WordIndex, presence_of

FEWEST_TEXTS = 5
LEAST_LEAN = 0.5
# A tie is only a candidate, so this level is loose. There are far more pairs than words.
CHANCE, CHANCE_OF_PAIR = 1e-3, 1e-6
MOST_TIES, MOST_PAIRS, WORDS_TO_PAIR = 1500, 200, 1500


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


def find_ties(wording: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """The ties in some labelled texts, the surest first."""
    ties = _phrase_ties(wording, has_label)[:MOST_TIES] + _pair_ties(wording, has_label)[:MOST_PAIRS]
    return sorted(ties, key=lambda tie: tie.p)


def _phrase_ties(wording: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """Single words, and two in a row. A longer phrase is grown from these."""
    first, second, width = wording.stream[:-1], wording.stream[1:], len(wording.words)
    inside = (first != EDGE) & (second != EDGE)
    keys, columns = np.unique(first[inside].astype(np.int64) * width + second[inside], return_inverse=True)
    bigrams = presence_of(wording.rows[:-1][inside], columns, (wording.size, len(keys)))
    presence = sparse.hstack([wording.presence, bigrams], format="csc")
    counts = (presence.T @ sparse.csr_array(has_label, dtype=np.int32)).tocoo()
    texts, prior = np.diff(presence.indptr)[counts.row], has_label.mean(axis=0)[counts.col]
    leaning = np.flatnonzero((counts.data >= FEWEST_TEXTS) & (lean(counts.data / texts, prior) >= LEAST_LEAN))
    chances = stats.binom.sf(counts.data[leaning] - 1, texts[leaning], prior[leaning])
    ties = []
    for cell, p in zip(leaning[chances < CHANCE], chances[chances < CHANCE], strict=True):
        column = counts.row[cell]
        numbers = [column] if column < width else divmod(keys[column - width], width)
        ties.append(
            ClassAssociation((tuple(wording.words[number] for number in numbers),), int(counts.col[cell]), float(p))
        )
    return sorted(ties, key=lambda tie: tie.p)


def _pair_ties(wording: WordIndex, has_label: Bool[np.ndarray, "rows labels"]) -> list[ClassAssociation]:
    """Two words that go with a class together, where neither does without the other."""
    common = np.argsort(-wording.texts_with, kind="stable")[:WORDS_TO_PAIR]
    presence = wording.presence[:, common].tocsr()
    together, ties = (presence.T @ presence).toarray(), []
    for label in np.flatnonzero(has_label.sum(axis=0) >= FEWEST_TEXTS).tolist():
        own, prior = presence[has_label[:, label]], has_label[:, label].mean()
        in_class = sparse.triu(own.T @ own, 1, format="coo")
        first, second, count = in_class.row, in_class.col, in_class.data
        both = together[first, second]
        singly = own.sum(axis=0)
        alone = [(singly[word] - count + prior) / (together[word, word] - both + 1) for word in (first, second)]
        usual = np.maximum(np.maximum(*alone), prior)
        acting = (count >= FEWEST_TEXTS) & (lean(count / both, usual) >= LEAST_LEAN) & (lean(usual, prior) < LEAST_LEAN)
        chances = stats.binom.sf(count[acting] - 1, both[acting], usual[acting])
        for cell, p in zip(np.flatnonzero(acting), chances, strict=True):
            if p < CHANCE_OF_PAIR:
                words = sorted(wording.words[common[side[cell]]] for side in (first, second))
                ties.append(ClassAssociation(((words[0],), (words[1],)), label, float(p)))
    return sorted(ties, key=lambda tie: tie.p)
