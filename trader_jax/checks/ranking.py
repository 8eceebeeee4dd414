"""Gives each error to at most one cause, and puts the causes in the order in which to act on them."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.findings import Cause, Priority

# A symptom is dropped if deeper causes touch most of its errors.
MIN_OWN_SHARE = 0.5
# A cause without a forecast ranks as if its advice mended this share of its errors. It is low so that advice which has
# been tried comes before advice which has not.
CAUTIOUS_SHARE = 0.25
# A specific cause explains most of what a general one does if it gains at least this share as much.
MOST_OF_THE_GAP = 0.5


def rank_causes(
    causes: Iterable[Cause], wrong: Bool[np.ndarray, " rows"], doubtful: Bool[np.ndarray, " rows"] | None = None
) -> list[Cause]:
    """Sorts the causes by their forecast gain, and sets each one's `errors` to those that it alone is given.

    Args:
        causes: Those of all checks.
        wrong: Which held-out rows are errors.
        doubtful: Errors whose label is probably at fault. A cause that takes a whole class or model gets none of them.
    """
    free = wrong.copy()
    touched_by_deeper = np.zeros(len(wrong), bool)
    kept = []
    # Shared errors go to the cause with the lower `Priority`, and then to the larger.
    for cause in sorted(causes, key=lambda cause: (cause.priority, cause.hidden - cause.errors)):
        if doubtful is not None and cause.priority >= Priority.CLASS_WIDE:
            free &= ~doubtful
        touched = [row for row in dict.fromkeys(cause.rows) if wrong[row]]
        available = [row for row in touched if free[row]]
        claimed = min(max(cause.errors - cause.hidden, 0), len(touched))
        own_share = len(available) / len(touched) if touched else 1.0
        if cause.priority < Priority.SYMPTOM:
            touched_by_deeper[touched] = True
        elif touched and np.mean(free[touched] & ~touched_by_deeper[touched]) < MIN_OWN_SHARE:
            continue
        assigned = available[: round(claimed * own_share)]
        free[assigned] = False
        kept.append(_with_errors(cause, assigned, round(claimed)))
    return _in_order(kept, len(wrong))


def _with_errors(cause: Cause, assigned: list[int], claimed: int) -> Cause:
    evidence = cause.evidence
    if (lost := claimed - len(assigned)) > 0:
        evidence += (f"Errors that it shares with another reason are counted there: about {lost:,}.",)
    hidden = round(float(cause.hidden), 1)
    errors = round(len(assigned) + hidden, 1)
    return dataclasses.replace(cause, errors=errors, hidden=hidden, evidence=evidence, assigned=tuple(assigned))


def _in_order(causes: list[Cause], rows: int) -> list[Cause]:
    specific = [_worth(cause, rows) for cause in causes if cause.priority < Priority.GENERAL]

    def place(cause: Cause) -> tuple[bool, float, Priority, float]:
        worth = _worth(cause, rows)
        if cause.priority == Priority.GENERAL and worth > 0:
            # With an equal worth, the priority then puts it second.
            worth = min([worth, *(other for other in specific if other >= MOST_OF_THE_GAP * worth)])
        is_only_expected = not cause.assigned and worth <= 0
        return is_only_expected, -worth, cause.priority if worth else Priority.NORMAL, -cause.errors

    return sorted(causes, key=place)


def _worth(cause: Cause, rows: int) -> float:
    """What acting on a cause gains on rows like these, as a fraction of them."""
    visible = len(cause.assigned) / rows
    # A leak or a shared shortcut was measured on these rows, though it causes no error in them.
    expected = 0.0 if cause.hidden_is_guess else CAUTIOUS_SHARE * cause.hidden / rows
    if cause.gain is None:
        return CAUTIOUS_SHARE * visible + expected
    return min(cause.gain, visible) + expected if cause.hidden > len(cause.assigned) else cause.gain
