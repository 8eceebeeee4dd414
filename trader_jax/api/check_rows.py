"""Which rows a check examines, and which of them copy training rows."""

import dataclasses

import numpy as np

from trader_jax.checks.base import Cause, Scored
from trader_jax.checks.leak import NO_COPY, find_copies, leak_cause
from trader_jax.data.dataset import UNSPLIT, Dataset
from trader_jax.data.record import Record
from trader_jax.data.splits import recorded_splits, shares_key
from trader_jax.errors import UserError
from trader_jax.tasks.labelling import Labelling


@dataclasses.dataclass(frozen=True, eq=False)
class CheckRows:
    """The data by its use.

    Attributes:
        train: The rows that the model was trained on. There may be none.
        held_out: The rows whose errors are examined.
        with_copies: The same, with those that were left out as copies of training rows.
        test: The rows that are kept for the verdict on a repair. Only copies are sought in them.
        validation_given: Whether the user supplied `held_out` as a split of its own.
        notes: What the user should know of this choice.
    """

    train: Dataset
    held_out: Dataset
    with_copies: Dataset
    test: Dataset
    validation_given: bool
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Copies:
    """A split's copies and near copies of training texts, and the main metric with and without them."""

    split: str
    rows: int
    copies: int
    score: float
    score_without: float | None


def rows_to_check(data: Dataset, record: Record, allow_seen: bool = False) -> CheckRows:
    """Examines the validation rows and any that are new to the model. The test split serves only if there are none."""
    names, notes = _uses(data, record), list(data.reading.notes)
    train = data.take(names == "train")
    seen = shares_key(data, record.trained | set(train.keys.ravel().tolist()))
    usable = ~seen | allow_seen
    split = next((split for split in ("validation", "test") if (usable & (names == split)).any()), "train")
    if split == "train" and not allow_seen:
        raise UserError("The model was trained on every row given. Give --validation_data, or pass --allow_seen.")
    chosen = names == split
    if split == "train":
        train = train.take([])
        notes.append("The model was trained on these rows, so its scores flatter it.")
    elif copies := int((chosen & seen).sum()):
        fate = "kept, which flatters the scores" if allow_seen else "left out; --allow_seen keeps them"
        notes.append(f"{copies} {split} rows have a text or a group that training also uses. They are {fate}.")
    test = data.take((names == "test") & ~chosen)
    if len(train) and not len(test):
        notes.append(
            f"The {split} rows were examined, and there are no other unseen ones. To judge a repair that follows this "
            "advice, keep further rows apart: give both --validation_data and --test_data."
        )
    given = bool((data.splits == split).any()) and split != "train"
    return CheckRows(train, data.take(chosen & usable), data.take(chosen), test, given, tuple(notes))


def _uses(data: Dataset, record: Record) -> np.ndarray:
    """Each row's split. Without a record, rows count as seen only if they came beside held-out ones."""
    names, pool = data.splits.astype(object), np.isin(data.splits, [UNSPLIT, "train"])
    if not record.trained:
        names[pool] = "validation" if pool.all() else "train"
        return names
    unseen = "train" if (names == "validation").any() else "validation"
    names[pool] = unseen
    names[pool & (recorded_splits(data, record) == "test")] = "test"
    names[pool & shares_key(data, record.trained)] = "train"
    return names


def leaks(task: Labelling, rows: CheckRows, examined: Scored) -> tuple[list[Copies], Cause | None, Scored]:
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
            probabilities = whole.probabilities if data is whole.data else model.probabilities(data.texts)
            outcomes = task.outcomes(model, data, probabilities)
            without = None if copied.all() else task.main_score(outcomes[~copied])
            copies.append(Copies(split, len(data), int(copied.sum()), task.main_score(outcomes), without))
    copied = np.isin(examined.data.fingerprints, whole.data.fingerprints[sources != NO_COPY])
    cause = leak_cause(whole, sources, rows.train, in_test != NO_COPY)
    return copies, cause, dataclasses.replace(examined, copied=copied)
