"""What an audit needs of a model. A network offers it through its word vectors, and a function through edited texts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.probes.judging import Picks
from trader_jax.probes.search import Searched

# Random sets of words that each subset is set against.
RANDOM_DRAWS = 3


class Rater(Protocol):
    def __call__(
        self, picks: Picks, targets: Int[np.ndarray, " texts"] | None = None
    ) -> tuple[Float[np.ndarray, " picks"], Bool[np.ndarray, " picks"]]:
        """For each `(text, word positions)`, the confidence with only those words left, and whether that suffices.

        It is the confidence in the model's own answer or, for a classifier, in the text's class among `targets`.
        """


@dataclasses.dataclass(frozen=True)
class Subsets:
    """The sufficient input subsets of some texts.

    Attributes:
        words: Each text's words, in which subsets count their positions.
        searched: What was found in each text.
        answers: The answer that each text's subsets keep, in words.
        rate: Judges other sets of words of the same texts.
        threshold: The confidence that suffices.
        meaning: What confidence is, to follow "Confidence is the".
    """

    words: Sequence[Sequence[str]]
    searched: Sequence[Searched]
    answers: Sequence[str]
    rate: Rater
    threshold: float
    meaning: str = "probability"

    def picks(self) -> list[tuple[int, tuple[int, ...]]]:
        """Every subset as its text's number and its word positions."""
        return [(row, subset.positions) for row, text in enumerate(self.searched) for subset in text.subsets]

    def random_picks(self, draws: int, seed: int) -> list[tuple[int, list[int]]]:
        """The control: for each subset, `draws` random sets of as many words from the same text."""
        random = np.random.default_rng(seed)
        return [
            (row, random.choice(len(self.words[row]), len(positions), replace=False).tolist())
            for row, positions in self.picks()
            for _ in range(draws)
        ]


class Probe(Protocol):
    """A model and the rows that it is audited on. It is made with its options, its progress and its memory."""

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        """How many words of each row can be masked."""

    def answers(self, rate: float) -> Any:
        """The model's answers with this share of each row masked, as its task's `outcomes` takes them."""

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        """Finds the subsets of these rows. A multi-label model has to keep its likeliest label."""
