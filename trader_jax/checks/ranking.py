"""Causes in order of their errors, with no error counted twice."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.findings import Cause, Priority

# A symptom is dropped if less than this share of its errors is left after the other causes have taken theirs.
MIN_OWN_SHARE = 1 / 3


def rank_causes(causes: Iterable[Cause], wrong: Bool[np.ndarray, " rows"]) -> list[Cause]:
    """Sorts the causes, worst first. Shared errors go to the cause with the lower `Priority`, then to the larger."""
    # The fraction of each row's error that has been assigned to a cause.
    assigned = np.zeros(len(wrong))
    unassigned = float(wrong.sum())
    kept = []
    for cause in sorted(causes, key=lambda cause: (cause.priority, cause.hidden - cause.errors)):
        touched = np.isin(np.arange(len(wrong)), cause.rows)
        seen = cause.errors - cause.hidden
        # Some touched rows would be wrong without this cause. What other causes have of those is no overlap.
        usual = assigned[wrong & ~touched].sum() / max((wrong & ~touched).sum(), 1)
        overlap = np.clip(assigned[touched].sum() - usual * max(touched.sum() - seen, 0), 0, seen)
        own = min(seen - overlap, unassigned)
        if cause.priority == Priority.SYMPTOM and own < MIN_OWN_SHARE * seen:
            continue
        free = 1 - assigned[touched]
        assigned[touched] += free * min(own / max(free.sum(), 1e-9), 1)
        unassigned -= own
        evidence = cause.evidence
        if seen - own >= 1:
            evidence += (f"About {seen - own:,.0f} more of its errors are counted under other causes.",)
        errors = round(float(own + cause.hidden), 1)
        kept.append(dataclasses.replace(cause, errors=errors, hidden=round(float(cause.hidden), 1), evidence=evidence))
    return sorted(kept, key=lambda cause: -cause.errors)
