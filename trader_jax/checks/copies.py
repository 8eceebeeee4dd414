"""Which of the rows that a check examines copy training rows."""

import dataclasses

import numpy as np

from trader_jax.checks.base import Cause, Scored
from trader_jax.checks.leak import NO_COPY, find_copies, leak_cause
from trader_jax.data.splits import ExaminedRows
from trader_jax.training.tasks.labelling import Labelling, beside


@dataclasses.dataclass(frozen=True)
class Copies:
    """A split's copies and near copies of training texts, and the main metric with and without them."""

    split: str
    rows: int
    copies: int
    score: float
    score_without: float | None


def leaks(task: Labelling, rows: ExaminedRows, examined: Scored) -> tuple[list[Copies], Cause | None, Scored]:
    """The splits with copies, their cause, which no test label steers, and `examined` with its copies marked."""
    model = examined.model
    whole = examined if len(rows.with_copies) == len(examined) else Scored.of(model, rows.with_copies, "validation")
    sources, in_test = find_copies([whole.data, rows.test], rows.train)
    copies = []
    for split, data, copied in (
        ("validation", whole.data, sources != NO_COPY),
        ("test", rows.test, in_test != NO_COPY),
    ):
        if copied.any():
            outcomes = beside(whole.classes, whole.predicted) if data is whole.data else task.evaluate(model, data)
            without = None if copied.all() else task.main_score(outcomes[~copied])
            copies.append(Copies(split, len(data), int(copied.sum()), task.main_score(outcomes), without))
    copied = np.isin(examined.data.fingerprints, whole.data.fingerprints[sources != NO_COPY])
    cause = leak_cause(whole, sources, rows.train, in_test != NO_COPY)
    return copies, cause, dataclasses.replace(examined, copied=copied)
