"""What a remedy takes and returns. To add one, put a file here with a function under `@REMEDIES.register("kind")`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import ScoredRows
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer
from trader_jax.models.model import Model
from trader_jax.registry import Registry


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingInputs:
    """All that a remedy may change about a model's training.

    Attributes:
        tokenizer: Turns texts into rows of `table`. None for a model that is no network.
        table: The word vectors to start from, or None likewise.
        texts: The texts to train on.
        targets: Each one's class, or its row of zeros and ones.
        sources: The user's training row that each text was made from, or -1.
        seed_offset: Added to the job's seed.
    """

    tokenizer: Tokenizer | None
    table: Float[np.ndarray, "words dim"] | None
    texts: Sequence[str]
    targets: Int[np.ndarray, "rows *labels"]
    sources: Int[np.ndarray, " rows"]
    seed_offset: int = 0

    def reads_like(self, other: "TrainingInputs") -> bool:
        """Whether both have the same tokenizer and table, and so differ in their rows at most."""
        return self.tokenizer is other.tokenizer and self.table is other.table

    def take(self, rows: Int[np.ndarray, " some"]) -> Self:
        texts = [self.texts[row] for row in rows.tolist()]
        return dataclasses.replace(self, texts=texts, targets=self.targets[rows], sources=self.sources[rows])

    def repeating(self, rows: Int[np.ndarray, " some"], texts: Sequence[str] | None = None) -> Self:
        """Appends copies of these rows. With `texts`, the copies get those in place of their own."""
        longer = self.take(np.concatenate([np.arange(len(self.texts)), rows]))
        return longer if texts is None else dataclasses.replace(longer, texts=[*self.texts, *texts])


@dataclasses.dataclass(frozen=True, eq=False)
class RemedyTarget:
    """The cause that a remedy is to remove, and where it was found.

    Attributes:
        cause: What the check reported.
        checked: The model, with its answers on the training and validation rows.
        doubts: How doubtful the training labels are, where that is known.
        balanced: Whether `--optimize` counts every class alike.
    """

    cause: Cause
    checked: CheckInputs
    doubts: LabelDoubts | None = None
    balanced: bool = False

    @property
    def train(self) -> ScoredRows:
        assert self.checked.train is not None, "A repair always has training rows."
        return self.checked.train

    def edited_validation(self, texts: Sequence[str]) -> Dataset:
        """The validation rows with other texts. Each stays related to the row that it was made from."""
        return dataclasses.replace(self.checked.held_out.data, texts=texts)


@dataclasses.dataclass(frozen=True, eq=False)
class Proposal:
    """A change to the training that is aimed at a cause, and a control of the same size that is not.

    Attributes:
        action: The change, in a sentence for the user.
        inputs: The training inputs with that change.
        control_action: The control, in a sentence.
        control: The training inputs with the control's change.
        provoking: Validation rows of every class, edited or chosen to show a fault that the others may hide.
    """

    action: str
    inputs: TrainingInputs
    control_action: str
    control: TrainingInputs
    provoking: Dataset | None = None


class RemedyNotApplicable(Exception):
    """Says why a remedy does not fit this model or these rows."""


# By the kind of cause.
REMEDIES: Registry[Callable[[TrainingInputs, RemedyTarget], Proposal]] = Registry("trader_jax.repairs.remedies")


def editable_tokenizer(model: Model, inputs: TrainingInputs) -> WordTokenizer | None:
    """The tokenizer, if a remedy may change it. An imported model has to keep the one that it came with."""
    return inputs.tokenizer if isinstance(inputs.tokenizer, WordTokenizer) and not model.origin else None
