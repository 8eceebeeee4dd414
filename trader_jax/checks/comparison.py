"""What a second model fixes and breaks on the rows that a check examined."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.missing_labels import class_number, with_missing_labels
from trader_jax.checks.rows import ExampleRow, ScoredRows
from trader_jax.checks.slices import column_slices, form_slices
from trader_jax.checks.worse_classes import WorseClass, worse_classes
from trader_jax.models.model import NO_LABEL, Model
from trader_jax.stats.intervals import Interval, verdict
from trader_jax.training.tasks.scoring import paired_gain, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Scores
from trader_jax.training.tasks.text_classification import ClassificationTask

MAX_SLICES = 15
MAX_CHANGED_EXAMPLES = 10


@dataclasses.dataclass(frozen=True)
class GroupChange:
    """Of a group's `rows`, the other model alone gets `fixed` right, and it alone gets `broken` wrong."""

    name: str
    rows: int
    fixed: int
    broken: int


@dataclasses.dataclass(frozen=True)
class OtherModelComparison:
    """The other model against the checked one. `gain` is its lead in the main metric, with a paired 95% interval.

    Classes and slices come with the largest net change first. They describe these rows, and are not tested. The
    `worse_classes` are those whose recall is lower than chance can explain.
    """

    held_out: Scores
    gain: Interval
    verdict: str
    fixed: int
    broken: int
    worse_classes: list[WorseClass]
    classes: list[GroupChange]
    slices: list[GroupChange]
    fixed_examples: list[ExampleRow]
    broken_examples: list[ExampleRow]


def compare_with_other(task: ClassificationTask, examined: ScoredRows, other: Model) -> OtherModelComparison:
    """The two models may list their labels in different orders."""
    rows = examined.data
    theirs = ScoredRows.of(with_missing_labels(other, rows), rows, examined.split)
    before = stack_outcomes(examined.classes, examined.predicted)
    after = stack_outcomes(examined.classes, _in_label_order(theirs, examined.model))
    fixed = examined.wrong & ~theirs.wrong
    broken = ~examined.wrong & theirs.wrong
    gain = paired_gain(task, before, after, rows)

    def changes(groups: dict[str, Bool[np.ndarray, " rows"]]) -> list[GroupChange]:
        counted = [
            GroupChange(name, int(group.sum()), int(fixed[group].sum()), int(broken[group].sum()))
            for name, group in groups.items()
            if (fixed | broken)[group].any()
        ]
        return sorted(counted, key=lambda change: -abs(change.fixed - change.broken))

    def examples(chosen: Bool[np.ndarray, " rows"]) -> list[ExampleRow]:
        places = np.flatnonzero(chosen)[:MAX_CHANGED_EXAMPLES].tolist()
        return [examined.example(row, f"The other model: {theirs.answer(row)}") for row in places]

    return OtherModelComparison(
        score_outcomes(task, after, rows),
        gain,
        verdict(gain),
        int(fixed.sum()),
        int(broken.sum()),
        worse_classes(examined.model.labels, before, after, examined.resampler, beyond_chance=True),
        changes(dict(zip(examined.model.labels, examined.has_label.T, strict=True))),
        changes({each.name: each.rows for each in column_slices(examined) + form_slices(examined)})[:MAX_SLICES],
        examples(fixed),
        examples(broken),
    )


def _in_label_order(scored: ScoredRows, model: Model) -> Int[np.ndarray, "rows *labels"]:
    """One model's answers under the class numbers of another. A class that this lacks is no row's label."""
    if model.multi_label:
        return scored.predicted @ model.classes([(label,) for label in scored.model.labels])
    numbers = [class_number(model, label) for label in scored.model.labels]
    renumbered = np.array([NO_LABEL if number is None else number for number in numbers])
    return np.where(scored.predicted == NO_LABEL, NO_LABEL, renumbered[scored.predicted])
