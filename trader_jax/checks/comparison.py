"""What a second model fixes and breaks on the rows that a check examined."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.base import Example, Scored
from trader_jax.checks.slices import column_slices, form_slices
from trader_jax.models.model import Model
from trader_jax.stats.intervals import Interval, verdict
from trader_jax.training.tasks.labelling import Labelling, beside
from trader_jax.training.tasks.task import Scores

MOST_SLICES, MOST_EXAMPLES = 15, 10


@dataclasses.dataclass(frozen=True)
class Change:
    """Of a group's `rows`, the other model gets `fixed` more right and `broken` more wrong."""

    name: str
    rows: int
    fixed: int
    broken: int


@dataclasses.dataclass(frozen=True)
class OtherModel:
    """The other model against the checked one. `gain` is its lead in the main metric, with a paired 95% interval.

    Classes and slices come with the largest net change first. They describe these rows, and are not tested.
    """

    held_out: Scores
    gain: Interval
    verdict: str
    fixed: int
    broken: int
    classes: list[Change]
    slices: list[Change]
    fixed_examples: list[Example]
    broken_examples: list[Example]


def compared(task: Labelling, examined: Scored, other: Model) -> OtherModel:
    """The two models may list their labels in different orders."""
    rows, theirs = examined.data, Scored.of(other, examined.data, examined.split)
    before = beside(examined.classes, examined.predicted)
    after = beside(examined.classes, _in_label_order(theirs, examined.model))
    fixed, broken, gain = examined.wrong & ~theirs.wrong, ~examined.wrong & theirs.wrong, task.gain(before, after, rows)

    def changes(groups: dict[str, Bool[np.ndarray, " rows"]]) -> list[Change]:
        counted = [
            Change(name, int(group.sum()), int(fixed[group].sum()), int(broken[group].sum()))
            for name, group in groups.items()
            if (fixed | broken)[group].any()
        ]
        return sorted(counted, key=lambda change: -abs(change.fixed - change.broken))

    def examples(chosen: Bool[np.ndarray, " rows"]) -> list[Example]:
        places = np.flatnonzero(chosen)[:MOST_EXAMPLES].tolist()
        return [examined.example(row, f"The other model: {theirs.answer(row)}") for row in places]

    return OtherModel(
        task.scores(after, rows),
        gain,
        verdict(gain),
        int(fixed.sum()),
        int(broken.sum()),
        changes(dict(zip(examined.model.labels, examined.has_label.T, strict=True))),
        changes({each.name: each.rows for each in column_slices(examined) + form_slices(examined)})[:MOST_SLICES],
        examples(fixed),
        examples(broken),
    )


def _in_label_order(scored: Scored, model: Model) -> Int[np.ndarray, "rows *labels"]:
    """One model's answers under the class numbers of another."""
    names = [(label,) for label in scored.model.labels]
    if model.multi_label:
        return scored.predicted @ model.classes(names)
    return model.classes(names)[scored.predicted]
