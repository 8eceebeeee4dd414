"""Causes in order of their errors, with no error counted twice."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.findings import Cause, Priority

# A symptom is left out once other causes account for all but this share of its errors.
MIN_LEFT = 1 / 3


def rank_causes(causes: Iterable[Cause], wrong: Bool[np.ndarray, " rows"]) -> list[Cause]:
    """Gives the causes worst first. Shared errors go to the deeper cause, and then to the larger."""
    claimed = np.zeros(len(wrong))
    unclaimed = float(wrong.sum())
    kept = []
    for cause in sorted(causes, key=lambda cause: (cause.priority, cause.hidden - cause.errors)):
        touched = np.isin(np.arange(len(wrong)), cause.rows)
        seen = cause.errors - cause.hidden
        # Other causes have their usual share of the errors that its control would have had too. That is no overlap.
        usual = claimed[wrong & ~touched].sum() / max((wrong & ~touched).sum(), 1)
        overlap = np.clip(claimed[touched].sum() - usual * max(touched.sum() - seen, 0), 0, seen)
        own = min(seen - overlap, unclaimed)
        if cause.priority == Priority.SYMPTOM and own < MIN_LEFT * seen:
            continue
        free = 1 - claimed[touched]
        claimed[touched] += free * min(own / max(free.sum(), 1e-9), 1)
        unclaimed -= own
        shared = (f"About {seen - own:,.0f} more of its errors are counted under other causes.",) * int(seen - own >= 1)
        errors = round(float(own + cause.hidden), 1)
        hidden = round(float(cause.hidden), 1)
        kept.append(dataclasses.replace(cause, errors=errors, hidden=hidden, evidence=cause.evidence + shared))
    return sorted(kept, key=lambda cause: -cause.errors)


ranked = rank_causes  # TEMP
