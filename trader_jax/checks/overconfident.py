"""Whether the model's confidence can be believed, and how many texts it can answer safely."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from trader_jax.checks.base import FALSE_ALARMS, Cause, Check, Evidence, Findings, Measurement
from trader_jax.checks.chance import above_zero

LEAST_GAP, BINS = 0.05, 10
PRECISIONS = (0.9, 0.95, 0.99)


def find(evidence: Evidence) -> Findings:
    """Confidence changes no answer, so this cause accounts for no error."""
    held_out = evidence.held_out
    confidence, right = held_out.confidence.astype(float), ~held_out.wrong
    gap, error = float(np.mean(confidence - right)), calibration_error(confidence, right)
    claim = f"The model is {confidence.mean():.0%} sure on average, and right {right.mean():.0%} of the time."
    coverages = [_coverage(confidence, right, precision) for precision in PRECISIONS]
    measurements = (
        Measurement("overconfidence", gap, claim),
        Measurement("calibration_error", error, f"Its expected calibration error is {error:.3f}."),
        *coverages,
    )
    if gap < LEAST_GAP or above_zero(confidence - right) > FALSE_ALARMS:
        return Findings(measurements=measurements)
    cause = Cause(
        "overconfident",
        claim,
        0.0,
        ("confidence",),
        f"Do not read its probabilities as chances. {coverages[0].sentence}",
        (f"Its confidence promises {np.sum(1 - confidence):,.0f} held-out errors, and it makes {np.sum(~right):,}.",),
        held_out.examples(np.flatnonzero(~right)),
    )
    return Findings((cause,), measurements)


def calibration_error(confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"]) -> float:
    """The mean gap between confidence and accuracy, in ten bins of equal width."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _coverage(
    confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"], precision: float
) -> Measurement:
    """The most texts, surest first, whose precision reaches a goal by its lower 95% bound (Clopper and Pearson)."""
    order = np.argsort(-confidence, kind="stable")
    hits, answered = np.cumsum(right[order]), np.arange(1, len(order) + 1)
    # A threshold cannot part texts of equal confidence.
    possible = np.append(np.diff(confidence[order]) < 0, True)
    safe = np.flatnonzero(possible & (stats.binom.sf(hits - 1, answered, precision) <= 0.05))
    name = f"coverage_at_{precision * 100:.0f}"
    if not len(safe):
        return Measurement(name, 0.0, f"These rows show no confidence from which {precision:.0%} of answers are right.")
    share, threshold = float(answered[safe[-1]] / len(order)), confidence[order[safe[-1]]]
    sentence = (
        f"Answers of confidence {threshold:.4f} or more are {precision:.0%} right, and cover {share:.0%} of texts."
    )
    return Measurement(name, share, sentence)


CHECK = Check("overconfident", find)
