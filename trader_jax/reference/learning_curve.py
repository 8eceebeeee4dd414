"""What twice the training rows would add to the reference model's accuracy."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from trader_jax.reference.kernels import Rows, chunks
from trader_jax.reference.model import ReferenceModel
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler

# The next doubling's gain, as a share of the mean gain of the last two. Steep curves had 0.3 to 0.65.
DECAY = 0.55
# Near 100% a curve bends sooner, so the gain is at most this share of the errors.
MOST_MENDED = 0.3
# The forecast's own error has a part that grows with it, and one that grows with the errors: a flat curve may yet rise.
ERROR_PER_GAIN = 0.4
ERROR_PER_ERROR_RATE = 0.07
# With fewer groups, a quarter of them teaches too little to draw a curve through.
FEWEST_GROUPS = 40
_SCORED_ROWS = 6000


class LearningCurve(NamedTuple):
    """The accuracy with a quarter of the training rows and with all, and the `gain` to expect from twice as many."""

    with_quarter: float
    with_all: float
    gain: Interval


def learning_curve(model: ReferenceModel) -> LearningCurve | None:
    """Forecasts the gain in accuracy from twice the training rows, as a fraction of the rows.

    The model is refitted on each quarter of its groups, and every fit is scored on the rows that it
    lacks. With the leave-one-out accuracy, that gives the gains of two doublings. The next gains a fixed share of
    their mean. With several labels a text, a row is right if all its labels are.

    Returns:
        The curve. Its gain has an interval, which covers the luck of these rows and the doubt about that share.
        None if there are too few rows.
    """
    group_count = model.groups.max() + 1
    if group_count < FEWEST_GROUPS:
        return None
    quarters = np.random.default_rng(0).permutation(group_count)[model.groups] % 4
    scored = model.training.sample(_SCORED_ROWS)
    with_quarter = np.zeros(len(scored))
    for quarter in range(4):
        is_held_out = quarters[scored] != quarter
        smaller = model.refit(model.rows[quarters == quarter])
        with_quarter[is_held_out] += _is_right(smaller, model, scored[is_held_out]) / 3
    with_all = _is_right(model, model, scored)
    measured = Resampler(model.groups[scored]).mean((with_all - with_quarter) / 2)
    error_rate = 1 - float(with_all.mean())
    gain = min(DECAY * max(measured.value, 0), MOST_MENDED * error_rate)
    sampling_error = DECAY * (measured.high - measured.value)
    margin = math.hypot(sampling_error, ERROR_PER_GAIN * gain, ERROR_PER_ERROR_RATE * error_rate)
    return LearningCurve(float(with_quarter.mean()), 1 - error_rate, Interval(gain, gain - margin, gain + margin))


def _is_right(fitted: ReferenceModel, model: ReferenceModel, positions: Rows) -> Bool[np.ndarray, " rows"]:
    """Whether `fitted` answers these training rows of `model` rightly, without having seen them."""
    right = np.zeros(len(positions), bool)
    for chunk in chunks(len(positions), 6144):
        probabilities = fitted.leave_one_out(model.rows[positions[chunk]])
        labels = model.labels[positions[chunk]]
        if model.multi_label:
            right[chunk] = ((probabilities > 0.5) == labels).all(axis=1)
        else:
            right[chunk] = probabilities.argmax(axis=1) == labels
    return right
