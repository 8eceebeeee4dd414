"""Chooses the unlabelled texts whose labels would teach most: those of least margin that are typical and varied."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.copies import MIN_JACCARD, MIN_WORDS
from trader_jax.checks.word_index import WordIndex
from trader_jax.reference.features import TextFeatures
from trader_jax.reference.similarity import cosine_similarities

# For each text to choose, so many of the most uncertain ones are compared with each other.
CANDIDATES_PER_CHOICE = 4
# A text's density is its mean similarity to so many others. A label for a text like no other teaches little.
NEIGHBOURS = 20


def uncertainty(probabilities: Float[np.ndarray, "texts labels"], multi_label: bool) -> Float[np.ndarray, " texts"]:
    """One less the margin between the two likeliest classes, or that of the least certain of several labels."""
    if multi_label:
        return 1 - np.abs(2 * probabilities - 1).min(axis=1)
    ordered = np.sort(probabilities, axis=1)
    return 1 - (ordered[:, -1] - ordered[:, -2])


def choose_texts(
    texts: Sequence[str], features: TextFeatures, uncertainties: Float[np.ndarray, " texts"], count: int
) -> Int[np.ndarray, " chosen"]:
    """The places of up to `count` texts, the most useful first. None is a near copy of another.

    Each next text has the largest product of its uncertainty, the root of its density (Settles and Craven, 2008), and
    its distance from the nearest text that was chosen so far.
    """
    candidates = np.argsort(-uncertainties, kind="stable")[: CANDIDATES_PER_CHOICE * count]
    similarities = cosine_similarities(features, candidates)
    distances = np.maximum(1 - similarities[:, candidates], 0)
    # Each text is its own nearest.
    density = np.sort(similarities, axis=1)[:, -NEIGHBOURS - 1 : -1].sum(axis=1) / NEIGHBOURS
    worth = uncertainties[candidates] * np.sqrt(np.maximum(density, 1e-6))
    copies = _near_copies([texts[row] for row in candidates.tolist()])
    nearest = np.ones(len(candidates))
    is_free = np.ones(len(candidates), bool)
    chosen: list[int] = []
    while len(chosen) < count and is_free.any():
        best = int(np.where(is_free, worth * nearest, -1).argmax())
        chosen.append(best)
        is_free &= ~copies[best]
        nearest = np.minimum(nearest, distances[best])
    return candidates[chosen]


def _near_copies(texts: Sequence[str]) -> Bool[np.ndarray, "texts texts"]:
    """As `find_copies` defines them. Short texts count too if they differ only in punctuation."""
    index = WordIndex(texts)
    words = index.presence[:, [number for number, word in enumerate(index.words) if word[:1].isalnum()]]
    shared = (words @ words.T).toarray()
    sizes = shared.diagonal()
    jaccard = shared / np.maximum(sizes[:, None] + sizes - shared, 1)
    is_long = np.maximum(sizes[:, None], sizes) >= MIN_WORDS
    return (jaccard == 1) | (is_long & (jaccard >= MIN_JACCARD)) | np.eye(len(texts), dtype=bool)
