"""The interface for measuring which words a model relies on: masked outputs, and sufficient input subsets.

A sufficient input subset (SIS; Carter et al., 2019) is a minimal set of words that keeps the model's confidence above a
threshold when all other words are masked.

`NetworkProbe` masks by replacing word vectors, and `TextProbe` by editing the texts.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.probes.masking import WordSets

# The number of random word sets that each subset is compared with.
RANDOM_DRAWS = 3


class Subset(NamedTuple):
    """Word positions, and the model's confidence with all other words masked."""

    positions: tuple[int, ...]
    confidence: float


class SisResult(NamedTuple):
    """The sufficient input subsets of one text.

    Attributes:
        status: `found`; `below_threshold` (the whole text does not suffice); `empty` (the fully masked text does);
            `unconfirmed` (a separate forward pass did not confirm the subset); `not_reached` (by the budget); or
            `no_label` (a model that answers in words named no class).
        target: The class that the subsets keep.
        confidence: The model's confidence in the whole text.
        subsets: Disjoint subsets, in the order found.
        passes: The forward passes that the search took.
    """

    status: str
    target: int
    confidence: float
    subsets: tuple[Subset, ...]
    passes: int

    def map_confidences(self, convert: Callable[[float], float]) -> "SisResult":
        """The same result in another unit, such as probabilities in place of log-odds."""
        subsets = tuple(Subset(positions, float(convert(value))) for positions, value in self.subsets)
        return self._replace(confidence=float(convert(self.confidence)), subsets=subsets)


NOT_REACHED = SisResult("not_reached", 0, 0.0, (), 0)


class WordSetEvaluator(Protocol):
    def __call__(
        self, sets: WordSets, targets: Int[np.ndarray, " texts"] | None = None
    ) -> tuple[Float[np.ndarray, " sets"], Bool[np.ndarray, " sets"]]:
        """For each `(text, word positions)`, the confidence with only those words left, and whether that suffices.

        It is the confidence in the model's own prediction or, if `targets` are given, in the text's class among them.
        """


@dataclasses.dataclass(frozen=True)
class Subsets:
    """The sufficient input subsets of some texts.

    Attributes:
        words: Each text's words, which the subsets' positions index.
        results: What was found in each text.
        predictions: The prediction that each text's subsets keep, as text.
        evaluate: Scores other sets of words of the same texts.
        threshold: The confidence that suffices. None for a model that has no confidence, whose answer has to stay.
            The confidences in `results` are then 1 or 0, and are not to be shown.
        meaning: What a subset keeps. With a threshold, it completes the sentence "Confidence is the ...".
    """

    words: Sequence[Sequence[str]]
    results: Sequence[SisResult]
    predictions: Sequence[str]
    evaluate: WordSetEvaluator
    threshold: float | None
    meaning: str = "probability"

    def word_sets(self) -> WordSets:
        """Every subset, as its text's number and its word positions."""
        return [(row, subset.positions) for row, result in enumerate(self.results) for subset in result.subsets]

    def random_word_sets(self, draws: int, seed: int) -> WordSets:
        """The control: for each subset, `draws` random sets of as many words from the same text."""
        return random_controls(list(map(len, self.words)), self.results, np.random.default_rng(seed), draws)


def random_controls(
    word_counts: Sequence[int] | np.ndarray, results: Sequence[SisResult], random: np.random.Generator, draws: int
) -> list[tuple[int, Sequence[int]]]:
    """For each subset, `draws` random sets of as many words from the same text."""
    controls: list[tuple[int, Sequence[int]]] = []
    for row, result in enumerate(results):
        for subset in result.subsets:
            for _ in range(draws):
                controls.append((row, random.choice(word_counts[row], len(subset.positions), replace=False).tolist()))
    return controls


class Probe(Protocol):
    """A model, together with the rows that it is audited on."""

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        """How many words of each row can be masked."""

    def masked_outputs(self, rate: float) -> Any:
        """The model's outputs with this share of each row masked, in the form that its task scores."""

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        """Finds the subsets of these rows. A multi-label model has to keep its likeliest label."""
