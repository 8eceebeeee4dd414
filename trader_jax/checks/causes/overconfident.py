"""Whether the model's confidence can be believed, and how many texts it can answer safely."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.significance import FALSE_ALARM_RATE, t_test_above_zero
from trader_jax.errors import counted
from trader_jax.models.model import Ability
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler

# Nearly every trained model is a little too sure. A smaller gap between confidence and accuracy misleads no one.
MIN_GAP = 0.05
# The usual number for the expected calibration error.
BINS = 10
# The precisions for which a threshold of confidence is sought.
PRECISIONS = (0.9, 0.95, 0.99)
# The shares of the texts, most confident first, at which a threshold is tried.
COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@register_check("overconfident", Ability.CONFIDENCE, order=50)
def find(inputs: CheckInputs) -> CheckResult:
    """Confidence changes no answer, so this cause accounts for no error, and its forecast is exactly nothing."""
    held_out = inputs.held_out
    confidence = held_out.confidence.astype(float)
    right = ~held_out.wrong
    gap = float(np.mean(confidence - right))
    error = calibration_error(confidence, right)
    claim = f"The model is {confidence.mean():.0%} sure on average, and right {right.mean():.0%} of the time."
    coverages = [_coverage(confidence, right, held_out.resampler, precision) for precision in PRECISIONS]
    measurements = (
        Measurement("overconfidence", gap, claim),
        Measurement("calibration_error", error, f"Its expected calibration error is {error:.3f}."),
        *coverages,
    )
    if gap < MIN_GAP or t_test_above_zero(confidence - right, held_out.resampler) > FALSE_ALARM_RATE:
        return CheckResult(measurements=measurements)
    cause = Cause(
        "overconfident",
        claim,
        0.0,
        ("confidence",),
        f"Its probabilities are too high to be taken at face value. {coverages[0].sentence}",
        (
            f"Its confidence implies {counted(np.sum(1 - confidence), 'held-out error')}, and it makes "
            f"{np.sum(~right):,}.",
        ),
        held_out.examples(np.flatnonzero(~right)),
    )
    return CheckResult((cause.with_forecast(Interval(0.0, 0.0, 0.0)),), measurements)


def calibration_error(confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"]) -> float:
    """The mean gap between confidence and accuracy, in ten bins of equal width."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _coverage(
    confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"], resampler: Resampler, precision: float
) -> Measurement:
    """The most texts, most confident first, whose precision reaches a goal by its lower bound (Clopper and Pearson).

    Only a few thresholds are tried, and they share the 5% risk. The best of every possible one would often be luck.
    """
    name = f"coverage_at_{precision * 100:.0f}"
    thresholds = np.unique(np.quantile(confidence, 1 - np.array(COVERAGES), method="higher"))
    for threshold in thresholds:
        answered = confidence >= threshold
        rows = answered.sum() / resampler.take(answered).design_effect(right[answered])
        hits = rows * right[answered].mean()
        if hits and stats.beta.ppf(0.05 / len(thresholds), hits, rows - hits + 1) >= precision:
            share = float(answered.mean())
            sentence = (
                f"Answers of confidence {_shortest(threshold, confidence)} or more are {precision:.0%} right, and "
                f"cover {share:.0%} of texts."
            )
            return Measurement(name, share, sentence)
    return Measurement(name, 0.0, f"These rows show no confidence from which {precision:.0%} of answers are right.")


def _shortest(threshold: float, confidence: Float[np.ndarray, " rows"]) -> str:
    """The threshold to four decimals, or to as many as it takes to pick the same rows."""
    next_lower = confidence[confidence < threshold].max(initial=-1.0)
    for decimals in range(4, 16):
        rounded = np.floor(threshold * 10**decimals) / 10**decimals
        if rounded > next_lower:
            return f"{rounded:.{decimals}f}"
    return repr(float(threshold))
