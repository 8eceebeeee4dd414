"""The interface of an aimed remedy: a `Setup` and a `Case` go in, and a `Treatment` with its control comes out."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.base import Cause, Evidence, LabelDoubts, Scored
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer
from trader_jax.models.model import Model


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """How a model reads, which vectors it starts from, and what it is trained on.

    Attributes:
        tokenizer: Turns texts into rows of `table`.
        table: The word vectors.
        texts: The texts to train on.
        targets: Each one's class, or its row of zeros and ones.
        sources: The training row that each was made from.
        seed: Added to the job's seed.
    """

    tokenizer: Tokenizer
    table: Float[np.ndarray, "words dim"]
    texts: Sequence[str]
    targets: Int[np.ndarray, "rows *labels"]
    sources: Int[np.ndarray, " rows"]
    seed: int = 0

    def take(self, rows: Int[np.ndarray, " some"]) -> Self:
        texts = [self.texts[row] for row in rows.tolist()]
        return dataclasses.replace(self, texts=texts, targets=self.targets[rows], sources=self.sources[rows])

    def repeating(self, rows: Int[np.ndarray, " some"], texts: Sequence[str] | None = None) -> Self:
        """The same rows and these once more, as they are or with other texts."""
        longer = self.take(np.concatenate([np.arange(len(self.texts)), rows]))
        return longer if texts is None else dataclasses.replace(longer, texts=[*self.texts, *texts])


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A cause, with the evidence in which it was found.

    Attributes:
        cause: What the check reported.
        evidence: The model and its training and validation rows.
        doubts: How doubtful the training labels are, where that is known.
        balanced: Whether the goal counts every class alike.
    """

    cause: Cause
    evidence: Evidence
    doubts: LabelDoubts | None = None
    balanced: bool = False

    @property
    def train(self) -> Scored:
        assert self.evidence.train is not None, "A repair always has training rows."
        return self.evidence.train


@dataclasses.dataclass(frozen=True, eq=False)
class Treatment:
    """A remedy's setup, and that of a control which changes as much without aiming.

    `provoked` has the validation texts again, edited so that they show a fault which they may hide as they are.
    """

    action: str
    setup: Setup
    control_action: str
    control: Setup
    provoked: Sequence[str] | None = None


class CannotTreat(Exception):
    """Says why a remedy does not fit this model or these rows."""


Remedy = Callable[[Setup, Case], Treatment]
ANOTHER_SEED = "The same training, with another seed."


def another_seed(setup: Setup) -> Setup:
    """The control for a remedy that cannot be done at random."""
    return dataclasses.replace(setup, seed=setup.seed + 1)


def own_tokenizer(model: Model, setup: Setup) -> WordTokenizer | None:
    """The tokenizer, if it may be changed. A model from elsewhere goes back to the one that it came with."""
    return setup.tokenizer if isinstance(setup.tokenizer, WordTokenizer) and not model.origin else None
