"""Whether a phrase is part of its sentences, or was put into them.

A real reason, such as `awful`, has its usual neighbours, and leaves a hole when it goes. A tag, a signature or a
watermark has no usual neighbours, and the words on its two sides fit each other. The log-likelihood ratio of these two
accounts needs no knowledge of the language.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import gammaln

from trader_jax.checks.editing import InsertionPoint
from trader_jax.checks.word_index import EDGE, Phrase, WordIndex

# A phrase grows by a neighbour if this share of its uses agree.
AGREEMENT = 0.8
# A word of the language seldom stands at an edge every time, so each such use counts a little against it.
ALWAYS = 0.9
EDGE_BONUS = 0.5
LONGEST_GROWTH = 30
MAX_USES = 300
# How many uses it takes to learn a phrase's usual neighbours. The account that fits best is taken.
_CONCENTRATIONS = np.array([[3.0], [30.0], [300.0]])
_PRIOR_WORDS = 50

Shares = Float[np.ndarray, " words"]


class Fit(NamedTuple):
    """`foreignness` is the log-likelihood ratio over the phrase's `uses`: above 0, it looks put in."""

    phrase: Phrase
    place: InsertionPoint
    foreignness: float
    uses: int


class Surroundings:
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

    def fit(self, phrase: Phrase, rows: Bool[np.ndarray, " texts"], label: int) -> Fit:
        """Judges a phrase by its uses in rows of one class, after growing it by the words always beside it."""
        word_index = self._word_index
        starts = word_index.starts(phrase)
        starts = starts[rows[word_index.rows[starts]]]
        starts = starts[:: -(-len(starts) // MAX_USES)]
        before = self._constant(starts, -1)
        after = self._constant(starts + len(phrase) - 1, 1)
        fits = []
        # The last word of a growth may be the sentence's own, as a full stop before a signature is.
        for left, right in itertools.product({before[:-1], before}, {after[:-1], after}):
            grown = (*reversed(left), *phrase, *right)
            places = np.intersect1d(word_index.starts(grown), starts - len(left))
            fits.append(self._judge(grown, places, label))
        return max(fits, key=lambda fit: (fit.foreignness, fit.phrase))

    def _constant(self, places: Int[np.ndarray, " uses"], step: int) -> Phrase:
        """The words that follow nearly every one of these places, going one way."""
        stream = self._word_index.stream
        needed = max(AGREEMENT * len(places), 2)
        words = []
        for _ in range(LONGEST_GROWTH):
            places = places + step
            neighbours, counts = np.unique(stream[places], return_counts=True)
            usual = neighbours[counts.argmax()]
            if usual == EDGE or counts.max() < needed:
                break
            places = places[stream[places] == usual]
            words.append(self._word_index.words[usual])
        return tuple(words)

    def _judge(self, phrase: Phrase, starts: Int[np.ndarray, " uses"], label: int) -> Fit:
        stream = self._word_index.stream
        left = stream[starts - 1]
        right = stream[starts + len(phrase)]
        part = int(np.bincount(self._parts[starts]).argmax())
        edges = (
            (InsertionPoint(part, "end"), right, left, self._edges[1:] - 1, phrase[-1]),
            (InsertionPoint(part, "start"), left, right, self._edges[:-1] + 1, phrase[0]),
        )
        for place, outer, inner, beside, outermost in edges:
            if np.mean(outer == EDGE) >= ALWAYS:
                # Without the phrase, its texts should end or start as the others of their class do.
                others = beside[(self._parts[beside] == part) & (stream[beside] != self._word_index.numbers[outermost])]
                own = others[self._has_label[self._word_index.rows[others], label]]
                usual = self._blend(own, self._blend(others, self._shares))
                return Fit(phrase, place, EDGE_BONUS * len(starts) - _habit(inner, usual), len(starts))
        habits = _habit(left, self._class_shares(label)) + _habit(right, self._shares)
        return Fit(phrase, InsertionPoint(part), self._closure(left, right) - habits, len(starts))

    def _shares_in_class(self, label: int) -> Shares:
        return self._blend(np.flatnonzero(self._has_label[self._word_index.rows, label]), self._shares)

    def _blend(self, places: Int[np.ndarray, " places"], prior: Shares) -> Shares:
        """The share of each word at these places, smoothed by a prior."""
        counts = np.bincount(self._word_index.stream[places], minlength=len(prior)) + _PRIOR_WORDS * prior
        return counts / counts.sum()

    def _closure(self, left: Int[np.ndarray, " uses"], right: Int[np.ndarray, " uses"]) -> float:
        """How much likelier the right words are after the left ones than anywhere, as a logarithm."""
        keys = self._key(left, right)
        cells = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        seen = self._pair_counts[cells] * (self._keys[cells] == keys)
        followers = self._followers[left]
        return float(np.log((seen / self._shares[right] + followers) / (self._counts[left] - 1 + followers)).sum())

    def _key(self, first: Int[np.ndarray, " n"], second: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return first.astype(np.int64) * len(self._counts) + second


def _habit(neighbours: Int[np.ndarray, " uses"], shares: Shares) -> float:
    """How much likelier the neighbours are if the phrase has usual ones, as a logarithm (Dirichlet-multinomial)."""
    words, counts = np.unique(neighbours, return_counts=True)
    priors = _CONCENTRATIONS * shares[words]
    learned = (gammaln(priors + counts) - gammaln(priors)).sum(axis=1, keepdims=True)
    learned += gammaln(_CONCENTRATIONS) - gammaln(_CONCENTRATIONS + len(neighbours))
    return max(float(learned.max() - counts @ np.log(shares[words])), 0.0)
