"""What a check returns: causes of errors, measurements, and doubts about labels."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.rows import ExampleRow, ScoredRows
from trader_jax.serial import HIDDEN, NULLABLE
from trader_jax.stats.intervals import Interval


class Priority(enum.IntEnum):
    """When causes share errors, the one with the lower value gets them."""

    INPUT = 0  # It acts before the model reads a text: the text's source, or truncation.
    NORMAL = 1
    CLASS_WIDE = 2  # It touches every error in a class.
    GENERAL = 3  # It is about the model as a whole, and gives way to any cause that is more specific.
    SYMPTOM = 4  # It says where the errors are, and not why.


@dataclasses.dataclass(frozen=True)
class Cause:
    """A claim that some errors come from one thing.

    Attributes:
        kind: The name of the check that found it.
        summary: One or two plain sentences.
        errors: An estimate of the held-out errors that it accounts for: the excess over a control, and not every
            error that it touches.
        items: What it is about, worst first: words, classes, slices or rows.
        remedy: What to do, in a sentence or two.
        evidence: How it was confirmed, in a sentence for each item or one for all.
        examples: A few rows that show it.
        rows: The indices of the held-out errors that it explains, best supported first. If they are more than
            `errors`, only so many of them get this cause as their reason. Out-of-scope rows follow the others.
        hidden: The part of `errors` that does not occur on the held-out rows, but is expected on as many new texts.
            That happens with a leak, and with a shortcut that also works on the held-out rows.
        hidden_is_guess: Whether `hidden` assumes how new texts will be written. It then plays no part in the ranking.
        priority: Decides which of two causes gets the errors that they share.
        in_slice: For a weak slice, a function that selects the slice from any rows.
        gain: The accuracy that following `remedy` is forecast to add, as a fraction of the held-out rows. Causes are
            ranked by it. None where no forecast can be made.
        low: The lower end of the forecast's 95% prediction interval.
        high: The upper end.
        threshold: For `out_of_scope`, the confidence below which to decline to answer.
        declined_by: Whose confidence that is: `model` or `reference`.
        assigned: Those of `rows` that have this cause as their reason. `rank_causes` sets it.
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
    hidden_is_guess: bool = dataclasses.field(default=False, metadata=HIDDEN, kw_only=True)
    priority: Priority = dataclasses.field(default=Priority.NORMAL, metadata=HIDDEN)
    in_slice: Callable[[ScoredRows], Bool[np.ndarray, " rows"]] | None = dataclasses.field(
        default=None, metadata=HIDDEN
    )
    gain: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    low: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    high: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    threshold: float | None = None
    declined_by: str | None = None
    assigned: tuple[int, ...] = dataclasses.field(default=(), metadata=HIDDEN)

    def with_forecast(self, forecast: Interval | None) -> "Cause":
        """A copy with this `gain`, `low` and `high`."""
        if forecast is None:
            return dataclasses.replace(self, gain=None, low=None, high=None)
        return dataclasses.replace(self, gain=float(forecast.value), low=float(forecast.low), high=float(forecast.high))


@dataclasses.dataclass(frozen=True)
class Reliance:
    """A word that the model leans on, which need not be a fault.

    Attributes:
        word: The word or phrase.
        label: The class that it speaks for.
        texts: How many of the examined texts have it.
        effect: How much the probability of that class falls, on average, when it is taken out.
    """

    word: str
    label: str
    texts: int
    effect: float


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
        by_validation: Whether a cleaner validation split suggested the labels.
        by_review: Whether the rows that a person reviewed have shown that such suggestions mend labels.
    """

    rows: ScoredRows
    suggested: Int[np.ndarray, " rows"]
    doubt: Float[np.ndarray, " rows"]
    flagged: Bool[np.ndarray, " rows"]
    by_validation: bool = False
    by_review: bool = False


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """What one check found. `skipped` is the reason why it could not run, if it could not.

    `find_reliances` calls the model, and finds no cause. So it is left for last, and a repair never calls it.
    """

    causes: tuple[Cause, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    label_doubts: tuple[LabelDoubts, ...] = ()
    skipped: str | None = None
    find_reliances: Callable[[], tuple[Reliance, ...]] | None = None
