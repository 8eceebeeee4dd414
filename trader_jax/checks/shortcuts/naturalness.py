"""Whether a phrase is a natural part of its sentences, or was inserted into them.

A real reason, such as `awful`, has usual neighbours, and its sentences read badly without it. A tag, a signature or a
watermark has no usual neighbours, and the words on its two sides fit each other. The log-likelihood ratio of these two
hypotheses needs no knowledge of the language.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import gammaln

from trader_jax.checks.editing import InsertionPoint
from trader_jax.checks.word_index import EDGE, Phrase, WordIndex

# A phrase is extended by a neighbouring word if this share of its uses have that word. A few uses may be misspelt.
AGREEMENT = 0.8
# A natural word seldom starts or ends its text in this share of its uses, so each such use adds to the score.
EDGE_SHARE = 0.9
EDGE_SCORE = 0.5
# These two bound the time: the words that a phrase may grow by on each side, and the uses that it is judged by.
MAX_GROWTH = 30
MAX_USES = 300
# How many uses it takes to learn a phrase's usual neighbours. The value that fits best is taken.
_CONCENTRATIONS = np.array([[3.0], [30.0], [300.0]])
# The shares of words in a class are smoothed toward those in all texts, by this many pseudo-counts.
_PRIOR_WORDS = 50

Shares = Float[np.ndarray, " words"]


class PhraseContext(NamedTuple):
    """`insertion_score` is the log-likelihood ratio over the phrase's `uses`: above 0, it looks inserted."""

    phrase: Phrase
    place: InsertionPoint
    insertion_score: float
    uses: int


class BigramModel:
    """A model of which word follows which, with Witten and Bell's smoothing."""

    def __init__(self, word_index: WordIndex, has_label: Bool[np.ndarray, "texts labels"]):
        self._word_index = word_index
        self._has_label = has_label
        stream = word_index.stream
        self._counts = np.bincount(stream)
        self._shares = self._counts / len(stream)
        self._keys, self._pair_counts = np.unique(self._key(stream[:-1], stream[1:]), return_counts=True)
        self._followers = np.bincount(self._keys // len(self._counts), minlength=len(self._counts))
        self._edges = np.flatnonzero(stream == EDGE)
        # Which part of its pair each place lies in.
        edges_before = np.cumsum(stream == EDGE) - (stream == EDGE)
        firsts = np.searchsorted(word_index.rows[1:], np.arange(word_index.size)) + 1
        self._parts = edges_before - edges_before[firsts][word_index.rows]
        self._class_shares = functools.cache(self._shares_in_class)

    def context_of(self, phrase: Phrase, rows: Bool[np.ndarray, " texts"], label: int) -> PhraseContext:
        """Judges a phrase by its uses in rows of one class, after growing it by the words always beside it."""
        word_index = self._word_index
        starts = word_index.starts(phrase)
        starts = starts[rows[word_index.rows[starts]]]
        starts = starts[:: -(-len(starts) // MAX_USES)]
        before = self._fixed_neighbours(starts, -1)
        after = self._fixed_neighbours(starts + len(phrase) - 1, 1)
        contexts = []
        # The last word of a growth may be the sentence's own, as a full stop before a signature is.
        for left, right in itertools.product({before[:-1], before}, {after[:-1], after}):
            grown = (*reversed(left), *phrase, *right)
            places = np.intersect1d(word_index.starts(grown), starts - len(left))
            contexts.append(self._score(grown, places, label))
        return max(contexts, key=lambda context: (context.insertion_score, context.phrase))

    def _fixed_neighbours(self, places: Int[np.ndarray, " uses"], step: int) -> Phrase:
        """The words that follow nearly every one of these places, going one way."""
        stream = self._word_index.stream
        needed = max(AGREEMENT * len(places), 2)
        words = []
        for _ in range(MAX_GROWTH):
            places = places + step
            neighbours, counts = np.unique(stream[places], return_counts=True)
            usual = neighbours[counts.argmax()]
            if usual == EDGE or counts.max() < needed:
                break
            places = places[stream[places] == usual]
            words.append(self._word_index.words[usual])
        return tuple(words)

    def _score(self, phrase: Phrase, starts: Int[np.ndarray, " uses"], label: int) -> PhraseContext:
        stream = self._word_index.stream
        left = stream[starts - 1]
        right = stream[starts + len(phrase)]
        part = int(np.bincount(self._parts[starts]).argmax())
        edges = (
            (InsertionPoint(part, "end"), right, left, self._edges[1:] - 1, phrase[-1]),
            (InsertionPoint(part, "start"), left, right, self._edges[:-1] + 1, phrase[0]),
        )
        for place, outer, inner, beside, outermost in edges:
            if np.mean(outer == EDGE) >= EDGE_SHARE:
                # Without the phrase, its texts should end or start as the others of their class do.
                others = beside[(self._parts[beside] == part) & (stream[beside] != self._word_index.numbers[outermost])]
                own = others[self._has_label[self._word_index.rows[others], label]]
                usual = self._smoothed_shares(own, self._smoothed_shares(others, self._shares))
                return PhraseContext(
                    phrase, place, EDGE_SCORE * len(starts) - _collocation_score(inner, usual), len(starts)
                )
        collocation = _collocation_score(left, self._class_shares(label)) + _collocation_score(right, self._shares)
        return PhraseContext(phrase, InsertionPoint(part), self._gap_score(left, right) - collocation, len(starts))

    def _shares_in_class(self, label: int) -> Shares:
        return self._smoothed_shares(np.flatnonzero(self._has_label[self._word_index.rows, label]), self._shares)

    def _smoothed_shares(self, places: Int[np.ndarray, " places"], prior: Shares) -> Shares:
        """The share of each word at these places, smoothed by a prior."""
        counts = np.bincount(self._word_index.stream[places], minlength=len(prior)) + _PRIOR_WORDS * prior
        return counts / counts.sum()

    def _gap_score(self, left: Int[np.ndarray, " uses"], right: Int[np.ndarray, " uses"]) -> float:
        """How much likelier the right words are after the left ones than anywhere, as a logarithm."""
        keys = self._key(left, right)
        cells = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        seen = self._pair_counts[cells] * (self._keys[cells] == keys)
        followers = self._followers[left]
        return float(np.log((seen / self._shares[right] + followers) / (self._counts[left] - 1 + followers)).sum())

    def _key(self, first: Int[np.ndarray, " n"], second: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return first.astype(np.int64) * len(self._counts) + second


def _collocation_score(neighbours: Int[np.ndarray, " uses"], shares: Shares) -> float:
    """How much likelier the neighbours are if the phrase has usual ones, as a logarithm (Dirichlet-multinomial)."""
    words, counts = np.unique(neighbours, return_counts=True)
    priors = _CONCENTRATIONS * shares[words]
    learned = (gammaln(priors + counts) - gammaln(priors)).sum(axis=1, keepdims=True)
    learned += gammaln(_CONCENTRATIONS) - gammaln(_CONCENTRATIONS + len(neighbours))
    return max(float(learned.max() - counts @ np.log(shares[words])), 0.0)
