"""The classes that a new model finds less often than an old one."""

import dataclasses

import numpy as np

from trader_jax.checks.significance import sign_test
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.task import Outcomes

# A class got worse if a sign test says so at this level, or if it lost both this much recall and this many texts.
SIGNIFICANCE = 0.05
LARGE_RECALL_LOSS = 0.1
MIN_LOST_TEXTS = 3
# Where chance must be ruled out, all classes share this level.
FAMILY_LEVEL = 0.025


@dataclasses.dataclass(frozen=True)
class WorseClass:
    """A class whose recall fell."""

    label: str
    texts: int
    recall_before: float
    recall_after: float


def worse_classes(
    labels: tuple[str, ...], before: Outcomes, after: Outcomes, resampler: Resampler, *, beyond_chance: bool = False
) -> list[WorseClass]:
    """The classes whose recall fell, the largest drop first.

    Args:
        labels: The names of the classes.
        before: The old model's outcomes: each row's true label at `[:, 0]`, and its prediction at `[:, 1]`.
        after: The new model's.
        resampler: Knows which rows are related.
        beyond_chance: Whether to list a class only if the test, corrected for the number of classes, says so.
    """
    numbers = np.arange(len(labels))
    # The true labels and both models' predictions, each as a boolean `[rows, classes]` matrix.
    given, old, new = (
        each.astype(bool) if each.ndim == 2 else each[:, None] == numbers
        for each in (before[:, 0], before[:, 1], after[:, 1])
    )
    # A class with too few changed answers could never pass, and so needs no share of the level (Tarone, 1990).
    testable = int((0.5 ** (given & (old != new)).sum(axis=0) <= FAMILY_LEVEL).sum())
    level = FAMILY_LEVEL / max(testable, 1) if beyond_chance else SIGNIFICANCE
    worse = []
    for number in np.flatnonzero((given & old & ~new).any(axis=0)).tolist():
        rows = given[:, number]
        found_before = old[rows, number]
        found_after = new[rows, number]
        change = found_after.astype(int) - found_before
        # Related rows are not independent, so the counts are scaled down to the effective sample size.
        effect = resampler.take(rows).design_effect(change)
        lost = round((change < 0).sum() / effect)
        won = round((change > 0).sum() / effect)
        is_large = -change.mean() >= LARGE_RECALL_LOSS and lost - won >= MIN_LOST_TEXTS
        if sign_test(lost, won) <= level or (is_large and not beyond_chance):
            recalls = float(found_before.mean()), float(found_after.mean())
            worse.append(WorseClass(labels[number], int(rows.sum()), *recalls))
    return sorted(worse, key=lambda each: each.recall_after - each.recall_before)
