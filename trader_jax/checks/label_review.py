"""The random sample of labels for a person to review, and the rate of wrong labels that their review gives.

The rows are drawn in an order that depends on their texts alone, so it is the same in every round.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int
from scipy import stats

from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import HELD_OUT, ExaminedRows
from trader_jax.serial import NULLABLE

# So many reviewed rows give the rate to within ten points.
SAMPLE_ROWS = 100
# With fewer, the interval says nothing.
MIN_SAMPLE_ROWS = 20
# Up to this share of the rows may have been skipped. They count as right for the lower end, and wrong for the upper.
MAX_SKIPPED_SHARE = 0.2
_TAIL = 0.025
# 2**64 divided by the golden ratio, which spreads the copies of a text over the order.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass(frozen=True)
class WrongLabelRate:
    """The share of labels that were wrong before any correction. A row that was dropped counts as wrong.

    Attributes:
        rows: How many labels the sample is drawn from.
        training_only: Whether these are the training rows alone, since the validation rows were given apart.
        sample: How many rows `labels.csv` marks as the random sample.
        sample_reviewed: How many of those have a correction.
        found: How many of all the labels a person has found wrong, in the sample or elsewhere.
        based_on: How many reviewed rows the estimate rests on.
        rate: The estimate. None until enough of the sample has been reviewed in its order.
        low: The lower end of its 95% interval.
        high: The upper end.
    """

    rows: int
    training_only: bool
    sample: int
    sample_reviewed: int
    found: int
    based_on: int = 0
    rate: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    low: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    high: float | None = dataclasses.field(default=None, metadata=NULLABLE)


@dataclasses.dataclass(frozen=True, eq=False)
class RandomOrder:
    """The rows of `data` that the sample is drawn from, in the order in which it takes them."""

    data: Dataset
    rows: Int[np.ndarray, " rows"]
    training_only: bool

    @classmethod
    def of(cls, data: Dataset, examined: ExaminedRows) -> "RandomOrder":
        """All rows but the test rows, whatever a correction made of them: a dropped row is as much in the sample."""
        training_only = examined.validation_given and len(examined.train) > 0
        is_eligible = ~np.isin(data.row_keys, examined.test.row_keys)
        if training_only:
            is_eligible &= ~np.isin(data.splits, HELD_OUT)
        rows = np.flatnonzero(is_eligible)
        texts = data.fingerprints[rows]
        by_text = np.argsort(texts, kind="stable")
        copy_numbers = np.empty(len(rows), np.uint64)
        copy_numbers[by_text] = np.arange(len(rows)) - np.searchsorted(texts[by_text], texts[by_text])
        keys = (texts + copy_numbers * _SPREAD) * (np.uint64(2) * copy_numbers + np.uint64(1))
        return cls(data, rows[np.argsort(keys, kind="stable")], training_only)

    @property
    def sample(self) -> Int[np.ndarray, " sample"]:
        return self.rows[:SAMPLE_ROWS]

    def wrong_label_rate(self) -> WrongLabelRate:
        data = self.data
        reviewed = data.reviewed[self.rows]
        wrong = reviewed.copy()
        wrong[reviewed] = [_was_wrong(data, row) for row in self.rows[reviewed].tolist()]
        sample_reviewed = int(reviewed[:SAMPLE_ROWS].sum())
        counts = WrongLabelRate(len(self.rows), self.training_only, len(self.sample), sample_reviewed, int(wrong.sum()))
        return _with_estimate(counts, reviewed, wrong)


def _was_wrong(data: Dataset, row: int) -> bool:
    review = data.review(row)
    return review is not None and review.shown != data.labels[row]


def _with_estimate(
    counts: WrongLabelRate, reviewed: Bool[np.ndarray, " rows"], wrong: Bool[np.ndarray, " rows"]
) -> WrongLabelRate:
    """Clopper and Pearson's interval, from the start of the random order.

    The reviewed rows are no random sample, not even those among the marked ones: people start with the doubtful rows,
    and may fill in only the wrong ones. An unbroken start of the order is, however its rows came to be reviewed.
    """
    lengths = np.arange(1, len(reviewed) + 1)
    skipped_share = np.cumsum(~reviewed) / lengths
    is_usable = (skipped_share <= MAX_SKIPPED_SHARE) & (np.cumsum(reviewed) >= min(MIN_SAMPLE_ROWS, len(reviewed)))
    if not is_usable.any():
        return counts
    # The start with the narrowest interval, which is judged without looking at the verdicts.
    length = int(lengths[np.where(is_usable, skipped_share + 2 / np.sqrt(lengths), np.inf).argmin()])
    based_on = int(reviewed[:length].sum())
    fewest = int(wrong[:length].sum())
    most = fewest + length - based_on
    low = stats.beta.ppf(_TAIL, fewest, length - fewest + 1) if fewest else 0.0
    high = stats.beta.isf(_TAIL, most + 1, length - most) if most < length else 1.0
    # All the verdicts, random or not, bound the rate for certain.
    low, rate, high = np.clip([low, fewest / based_on, high], wrong.mean(), (wrong | ~reviewed).mean()).tolist()
    return dataclasses.replace(counts, based_on=based_on, rate=rate, low=low, high=high)
