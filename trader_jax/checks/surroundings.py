"""Whether a phrase is part of its sentences, or was put into them.

A real reason, such as `awful`, has its usual neighbours, and leaves a hole when it goes. A tag, a signature or a
watermark has no usual neighbours, and the words on its two sides fit each other. The log-likelihood ratio of these two
accounts needs no knowledge of the language.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import gammaln

from trader_jax.checks.editing import Place
from trader_jax.checks.wording import EDGE, Phrase, Wording

# A phrase grows by a neighbour, or belongs to an edge of the text, if this share of its uses agree.
AGREEMENT = 0.8
# A word of the language seldom stands at an edge every time, so each such use counts a little against it.
ALWAYS, EDGE_BONUS = 0.95, 0.4
LONGEST_GROWTH = 30
MOST_USES = 300
# How many uses it takes to learn a phrase's usual neighbours. The account that fits best is taken.
_CONCENTRATIONS = np.array([[3.0], [30.0], [300.0]])


class Fit(NamedTuple):
    """`foreignness` is the log-likelihood ratio over the phrase's `uses`: above 0, it looks put in."""

    phrase: Phrase
    place: Place
    foreignness: float
    uses: int


class Surroundings:
    """A model of which word follows which, with Witten and Bell's smoothing."""

    def __init__(self, wording: Wording):
        self._wording, stream = wording, wording.stream
        self._counts = np.bincount(stream)
        self._shares = self._counts / len(stream)
        self._keys, self._pair_counts = np.unique(self._key(stream[:-1], stream[1:]), return_counts=True)
        self._followers = np.bincount(self._keys // len(self._counts), minlength=len(self._counts))
        self._edges = np.flatnonzero(stream == EDGE)

    def fit(self, phrase: Phrase, rows: Bool[np.ndarray, " texts"]) -> Fit:
        """Judges a phrase by its uses in some rows, after growing it by the words that always stand beside it."""
        wording = self._wording
        starts = wording.starts(phrase)
        starts = starts[rows[wording.rows[starts]]]
        starts = starts[:: -(-len(starts) // MOST_USES)]
        before, after = self._constant(starts, -1), self._constant(starts + len(phrase) - 1, 1)
        fits = []
        # The last word of a growth may be the sentence's own, as a full stop before a signature is.
        for left, right in itertools.product({before[:-1], before}, {after[:-1], after}):
            grown = (*reversed(left), *phrase, *right)
            places = np.intersect1d(wording.starts(grown), starts - len(left))
            fits.append(self._judge(grown, places))
        return max(fits, key=lambda fit: (fit.foreignness, fit.phrase))

    def _constant(self, places: Int[np.ndarray, " uses"], step: int) -> Phrase:
        """The words that follow nearly every one of these places, going one way."""
        stream, needed, words = self._wording.stream, max(AGREEMENT * len(places), 2), []
        for _ in range(LONGEST_GROWTH):
            places = places + step
            neighbours, counts = np.unique(stream[places], return_counts=True)
            usual = neighbours[counts.argmax()]
            if usual == EDGE or counts.max() < needed:
                break
            places = places[stream[places] == usual]
            words.append(self._wording.words[usual])
        return tuple(words)

    def _judge(self, phrase: Phrase, starts: Int[np.ndarray, " uses"]) -> Fit:
        stream, rows = self._wording.stream, self._wording.rows
        left, right = stream[starts - 1], stream[starts + len(phrase)]
        first_of_text = np.maximum(np.searchsorted(rows, rows[starts]), 1)
        parts = np.searchsorted(self._edges, starts) - np.searchsorted(self._edges, first_of_text)
        part = int(np.bincount(parts).argmax())
        if np.mean(right == EDGE) >= AGREEMENT:
            place, sides = Place(part, "end"), [left]
        elif np.mean(left == EDGE) >= AGREEMENT:
            place, sides = Place(part, "start"), [right]
        else:
            place, sides = Place(part), [left, right]
        foreignness = self._closure(left, right) - sum(map(self._habit, sides))
        if max(np.mean(left == EDGE), np.mean(right == EDGE)) >= ALWAYS:
            foreignness += EDGE_BONUS * len(starts)
        return Fit(phrase, place, foreignness, len(starts))

    def _closure(self, left: Int[np.ndarray, " uses"], right: Int[np.ndarray, " uses"]) -> float:
        """How much likelier the right words are after the left ones than anywhere, as a logarithm."""
        keys = self._key(left, right)
        cells = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        seen = self._pair_counts[cells] * (self._keys[cells] == keys)
        followers = self._followers[left]
        return float(np.log((seen / self._shares[right] + followers) / (self._counts[left] - 1 + followers)).sum())

    def _habit(self, neighbours: Int[np.ndarray, " uses"]) -> float:
        """How much likelier the neighbours are if the phrase has usual ones, as a logarithm (Dirichlet-multinomial)."""
        words, counts = np.unique(neighbours, return_counts=True)
        priors = _CONCENTRATIONS * self._shares[words]
        learned = (gammaln(priors + counts) - gammaln(priors)).sum(axis=1, keepdims=True)
        learned += gammaln(_CONCENTRATIONS) - gammaln(_CONCENTRATIONS + len(neighbours))
        return max(float(learned.max() - counts @ np.log(self._shares[words])), 0.0)

    def _key(self, first: Int[np.ndarray, " n"], second: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return first.astype(np.int64) * len(self._counts) + second
