"""Forecasts of what following a cause's advice will gain, from a trial on the held-out rows."""

import math

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.registry import CheckInputs
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler


def forecast_gain(
    inputs: CheckInputs,
    right_before: Bool[np.ndarray, " rows"],
    right_after: Bool[np.ndarray, " rows"],
    *,
    shrink: float = 1.0,
    doubt: float = 0.0,
) -> Interval:
    """The gain in accuracy to expect on as many new rows, as a fraction of `inputs.held_out`.

    Args:
        inputs: Its held-out rows give the groups.
        right_before: Which of them are answered rightly now.
        right_after: The same in a trial of the advice.
        shrink: The share of the trial's gain that the user's own model can expect. Below 1 for a trial on a stand-in.
        doubt: How far the real gain may be from the forecast for other reasons than the luck of the rows, as a share
            of the trial's gain.
    """
    return predicted_gain(inputs.held_out.resampler, right_before, right_after, shrink=shrink, doubt=doubt)


def predicted_gain(
    resampler: Resampler,
    right_before: Bool[np.ndarray, " rows"],
    right_after: Bool[np.ndarray, " rows"],
    *,
    shrink: float = 1.0,
    doubt: float = 0.0,
) -> Interval:
    """`forecast_gain` for any rows."""
    measured = resampler.accuracy_gain(right_before, right_after)
    gain = shrink * measured.value
    # The new rows are as much a sample as these, which doubles the variance.
    below = math.hypot(math.sqrt(2) * (measured.value - measured.low), doubt * measured.value)
    above = math.hypot(math.sqrt(2) * (measured.high - measured.value), doubt * measured.value)
    return Interval(gain, max(gain - below, -1.0), min(gain + above, 1.0))
