"""What a check returns: causes of errors, measurements, and doubts about labels."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.rows import ExampleRow, ScoredRows
from trader_jax.serial import HIDDEN


class Priority(enum.IntEnum):
    """When causes share errors, the one with the lower value gets them."""

    INPUT = 0  # It acts before the model reads a text: the text's source, or truncation.
    NORMAL = 1
    CLASS_WIDE = 2  # It touches every error in a class.
    SYMPTOM = 3  # It says where the errors are, and not why.


@dataclasses.dataclass(frozen=True)
class Cause:
    """A claim that some errors come from one thing.

    Attributes:
        kind: The name of the check that found it.
        summary: One or two plain sentences.
        errors: An estimate of the held-out errors that it accounts for: the excess over a control, and not every
            error that it touches. Causes are ranked by it.
        items: What it is about, worst first: words, classes, slices or rows.
        remedy: What to do, in a sentence or two.
        evidence: How it was confirmed, in a sentence for each item or one for all.
        examples: A few rows that show it.
        rows: The indices of the held-out errors that it touches. They may be more than `errors`.
        hidden: The part of `errors` that does not occur on the held-out rows, but is expected on as many new texts.
            That happens with a leak, and with a shortcut that also works on the held-out rows.
        priority: Decides which of two causes gets the errors that they share.
        in_slice: For a weak slice, a function that selects the slice from any rows.
    """

    kind: str
    summary: str
    errors: float
    items: tuple[str, ...]
    remedy: str
    evidence: tuple[str, ...] = ()
    examples: tuple[ExampleRow, ...] = ()
    rows: tuple[int, ...] = dataclasses.field(default=(), metadata=HIDDEN)
    hidden: float = 0.0
    priority: Priority = dataclasses.field(default=Priority.NORMAL, metadata=HIDDEN)
    in_slice: Callable[[ScoredRows], Bool[np.ndarray, " rows"]] | None = dataclasses.field(
        default=None, metadata=HIDDEN
    )


@dataclasses.dataclass(frozen=True)
class Measurement:
    """A figure that is shown even when nothing is wrong. `name` is its key in results, `sentence` says it in words."""

    name: str
    value: float
    sentence: str


@dataclasses.dataclass(frozen=True, eq=False)
class LabelDoubts:
    """How doubtful each label of one split is.

    Attributes:
        rows: The rows, with their given labels.
        suggested: The likeliest class of each, as an index into `model.labels`.
        doubt: From 0 to 1.
        flagged: Whether the label is probably wrong.
    """

    rows: ScoredRows
    suggested: Int[np.ndarray, " rows"]
    doubt: Float[np.ndarray, " rows"]
    flagged: Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """What one check found. `skipped` is the reason why it could not run, if it could not."""

    causes: tuple[Cause, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    label_doubts: tuple[LabelDoubts, ...] = ()
    skipped: str | None = None
