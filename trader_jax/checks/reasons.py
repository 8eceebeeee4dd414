"""One reason for each held-out error: a confirmed cause, or else what the reference model makes of the row."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Int, Shaped

from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.rows import ScoredRows
from trader_jax.reference.neighbours import novelty

DOUBTFUL_LABEL = "doubtful_label"
REFERENCE_IS_RIGHT = "reference_is_right"
UNLIKE_TRAINING = "unlike_training"
BORDERLINE = "borderline"
# Only where the rows are too few for a reference model.
UNEXPLAINED = "unexplained"

UNLIKE = 0.8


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
    wrong: Bool[np.ndarray, " rows"],
    causes: Iterable[Cause],
    doubtful: Bool[np.ndarray, " rows"],
    reference: ReferenceFit | None,
) -> Shaped[np.ndarray, " rows"]:
    """Each error's reason, and an empty text for a row that is right.

    Args:
        wrong: The errors among the held-out rows, which the out-of-scope rows follow.
        causes: The ranked causes.
        doubtful: From `doubtful_errors`.
        reference: Tells the errors apart that no cause accounts for.
    """
    reasons = np.full(len(wrong), "", object)
    for cause in causes:
        reasons[list(cause.assigned)] = cause.kind
    reasons[doubtful & (reasons == "")] = DOUBTFUL_LABEL
    left = np.flatnonzero(wrong & (reasons == ""))
    reasons[left] = UNEXPLAINED
    if reference is not None:
        left = left[left < len(reference.held_out_rows)]
        reasons[left] = _reasons_of_reference(reference, left)
    return reasons


def count_reasons(reasons: Shaped[np.ndarray, " rows"]) -> list[ReasonCount]:
    """The commonest first."""
    counts = collections.Counter(filter(None, reasons.tolist()))
    return [ReasonCount(reason, errors) for reason, errors in counts.most_common()]


def _reasons_of_reference(reference: ReferenceFit, rows: Int[np.ndarray, " errors"]) -> Shaped[np.ndarray, " errors"]:
    both_wrong = reference.held_out_wrong[rows]
    reasons = np.where(both_wrong, BORDERLINE, REFERENCE_IS_RIGHT).astype(object)
    if reference.saw_training_rows and both_wrong.any():
        is_unlike = novelty(reference.model, reference.held_out_rows[rows[both_wrong]]) >= UNLIKE
        reasons[np.flatnonzero(both_wrong)[is_unlike]] = UNLIKE_TRAINING
    return reasons
