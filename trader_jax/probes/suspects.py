"""Evidence that a word is a shortcut rather than a reason.

A shortcut goes with one class far more often, and more faithfully, than its meaning warrants, and the model follows
it. Meaning is read off the word's neighbours in the original table: `awful` leans as `terrible` and `horrible` do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float, Int

from trader_jax.models.model import Model
from trader_jax.probes.noise import REPEATED_TEXTS, repeats_differ
from trader_jax.stats.neighbours import neighbours

HOSTS = 64
CANDIDATES = 20
NEIGHBOURS = 10
FEWEST_TEXTS = 8
# A suspect needs this strength, which is that of a word in 15% of one class's texts and in no others.
MIN_STRENGTH = 0.15
MIN_SWAY = 0.02
# Above this sway the model plainly follows a word, and more does not raise its rank.
FULL_SWAY = 0.2


class Lead(NamedTuple):
    """A word's tie to a class.

    `coverage` is the share of the class's texts that hold it. `lean` is 0 where its texts have the class no more often
    than others, and 1 where all have it.
    """

    word: int
    label: int
    coverage: float
    lean: float
    neighbour_lean: float
    neighbours: list[int]

    @property
    def strength(self) -> float:
        # Real reasons are negated and quoted, so their lean stays well under 1. The power makes that count.
        return self.coverage * self.lean**4 * (1 - max(self.neighbour_lean, 0) / 2)

    def suspicion(self, sway: float) -> float:
        """Zero for a word that is no suspect."""
        return (
            self.strength * min(sway / FULL_SWAY, 1) ** 0.5 if sway >= MIN_SWAY and self.strength >= MIN_STRENGTH else 0
        )


def leads(
    texts_with_word: Float[np.ndarray, "words classes"],
    totals: Int[np.ndarray, " words"],
    class_sizes: Int[np.ndarray, " classes"],
    texts: int,
    vectors: Float[np.ndarray, "words dim"] | None,
) -> list[Lead]:
    """The words that are tied most strongly to a class, with the lean of their nearest words in the same data.

    `totals` counts each word's texts among all the `texts`. Without `vectors`, a word has no neighbours.
    """
    prior = class_sizes / texts
    # Two made-up average texts keep a rare word from leaning all the way.
    lean = ((texts_with_word + 2 * prior) / (totals[:, None] + 2) - prior) / np.maximum(1 - prior, 1e-9)
    coverage = texts_with_word / np.maximum(class_sizes, 1)
    strength = coverage * np.maximum(lean, 0) ** 4 * (texts_with_word >= FEWEST_TEXTS)
    best = strength.max(axis=1)
    words = np.argsort(-best, kind="stable")[: min(CANDIDATES, np.count_nonzero(best >= MIN_STRENGTH))]
    nearest = [[]] * len(words) if vectors is None else neighbours(vectors, words, np.arange(len(totals)), NEIGHBOURS)
    return [
        Lead(
            word,
            label,
            float(coverage[word, label]),
            float(lean[word, label]),
            float(lean[near, label].sum() / max(len(near), 1)),
            near,
        )
        for word, label, near in zip(words.tolist(), strength[words].argmax(axis=1).tolist(), nearest, strict=True)
    ]


def sway(model: Model, texts: Sequence[str], words: Sequence[str], seed: int) -> Float[np.ndarray, "words classes"]:
    """How far each word, put into texts of the other classes, moves them to a class: 0 not at all, 1 all the way."""
    random = np.random.default_rng(seed)
    answers = model.classify(texts)
    chosen = _evenly(answers.top_labels(), random)
    hosts = [texts[row] for row in chosen.tolist()]
    predicted = answers.top_labels()[chosen]
    # Hosts are picked by their first answers. If those were chance, any second answer would look like a move.
    is_random = repeats_differ(model, hosts[:REPEATED_TEXTS])
    before = model.resample(hosts).probabilities if is_random else answers.probabilities[chosen]
    places = []
    for text in hosts:
        # A gap that the model still reads, even if it cuts the text.
        gaps = [0, *(match.end() for match in regex.finditer(r"\S+", text))]
        places.append(random.choice(gaps[: len(model.words(text)) + 1]))
    edited = [f"{text[:at]} {word} {text[at:]}" for word in words for text, at in zip(hosts, places, strict=True)]
    after = model.probabilities(edited).reshape(len(words), *before.shape)
    others = predicted[:, None] != np.arange(before.shape[1])
    return ((after - before) * others).sum(axis=1) / np.maximum(((1 - before) * others).sum(axis=0), 1e-6)


def _evenly(predicted: Int[np.ndarray, " texts"], random: np.random.Generator) -> Int[np.ndarray, " hosts"]:
    """Texts to put words into, drawn evenly from the predicted classes."""
    order, turn = random.permutation(len(predicted)), np.zeros(len(predicted), int)
    for label in np.unique(predicted):
        turn[predicted[order] == label] = np.arange((predicted == label).sum())
    return order[np.argsort(turn, kind="stable")[:HOSTS]]
