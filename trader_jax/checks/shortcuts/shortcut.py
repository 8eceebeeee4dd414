"""The description of one shortcut, which `check` and `audit` both report."""

import dataclasses

import numpy as np
from jaxtyping import Float

from trader_jax.checks.word_index import Phrase


@dataclasses.dataclass(frozen=True)
class Shortcut:
    """Words that move a model toward a class although they seem to be no reason for it.

    Attributes:
        name: The words as the data spells them.
        phrase: The same in lower case.
        label: The class, as an index into the model's labels.
        shift: Their `probability_shift` when they are inserted into other texts.
    """

    name: str
    phrase: Phrase
    label: int
    shift: float


def probability_shift(edited: Float[np.ndarray, " texts"], control: Float[np.ndarray, " texts"]) -> float:
    """How far an edit moves a class's probability beyond its control: 0 is not at all, and 1 is all the way to 1."""
    return float((edited - control).sum() / max((1 - control).sum(), 1e-6))
