"""One reason for each held-out error: a confirmed cause, or else what the reference model makes of the row."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float, Shaped

from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import log_odds
from trader_jax.models.model import Ability
from trader_jax.reference.neighbours import novelty

DOUBTFUL_LABEL = "doubtful_label"
REFERENCE_IS_RIGHT = "reference_is_right"
UNLIKE_TRAINING = "unlike_training"
BORDERLINE = "borderline"
# Only where the rows are too few for a reference model.
UNEXPLAINED = "unexplained"

# An error is `unlike_training` if its text is further from the training rows than this share of them,
MIN_NOVELTY = 0.75
# and if it is among this share of the errors in which the model came nearest to the label. Distance alone says little:
# a far text that is answered surely was taught that answer, and twice the rows mended at most a fifth of those.
NEAR_MISS_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class ReasonCount:
    """How many errors have this reason."""

    reason: str
    errors: int


def doubtful_errors(held_out: ScoredRows, doubts: Iterable[LabelDoubts]) -> Bool[np.ndarray, " rows"]:
    """The errors that are probably none: the label is flagged, and the suggested one is the model's answer."""
    doubtful = np.zeros(len(held_out), bool)
    for each in doubts:
        if each.rows.data is held_out.data and not held_out.model.multi_label:
            doubtful |= each.flagged & (each.suggested == held_out.predicted)
    return doubtful & held_out.wrong


def error_reasons(
    examined: ScoredRows,
    causes: Iterable[Cause],
    doubtful: Bool[np.ndarray, " rows"],
    reference: ReferenceFit | None,
) -> Shaped[np.ndarray, " rows"]:
    """Each error's reason, and an empty text for a row that is right.

    Args:
        examined: The held-out rows, and after them those whose label the model lacks.
        causes: The ranked causes.
        doubtful: From `doubtful_errors`.
        reference: Tells the errors apart that no cause accounts for.
    """
    reasons = np.full(len(examined), "", object)
    for cause in causes:
        reasons[list(cause.assigned)] = cause.kind
    reasons[doubtful & (reasons == "")] = DOUBTFUL_LABEL
    left = examined.wrong & (reasons == "")
    reasons[left] = UNEXPLAINED
    if reference is None:
        return reasons

    in_scope = len(reference.held_out_rows)
    left = np.flatnonzero(left[:in_scope])
    reasons[left] = np.where(reference.held_out_wrong[left], BORDERLINE, REFERENCE_IS_RIGHT)
    # A near miss shows only in the probability of the right label.
    if reference.saw_training_rows and len(left) and examined.model.can(Ability.PROBABILITIES):
        errors = np.flatnonzero(examined.wrong[:in_scope])
        margins = _margins(examined.take(errors))
        # Strictly below, since a model that answers only 0 or 1 has equal margins and no near misses.
        near_misses = errors[margins < np.quantile(margins, NEAR_MISS_SHARE)]
        candidates = near_misses[reasons[near_misses] == BORDERLINE]
        if len(candidates):
            is_far = novelty(reference.model, reference.held_out_rows[candidates]) >= MIN_NOVELTY
            reasons[candidates[is_far]] = UNLIKE_TRAINING
    return reasons


def count_reasons(reasons: Shaped[np.ndarray, " rows"]) -> list[ReasonCount]:
    """The commonest first."""
    counts = collections.Counter(filter(None, reasons.tolist()))
    return [ReasonCount(reason, errors) for reason, errors in counts.most_common()]


def _margins(errors: ScoredRows) -> Float[np.ndarray, " errors"]:
    """How far the model is from the right answer, in log odds. With several labels, for the one that is furthest."""
    odds = log_odds(errors.probabilities)
    if errors.model.multi_label:
        distances = np.abs(odds - log_odds(np.array(errors.model.thresholds)))
        return (distances * (errors.predicted != errors.classes)).max(axis=1)
    rows = np.arange(len(errors))
    return odds[rows, errors.predicted] - odds[rows, errors.classes]
