"""Training, validation and test rows, such that nothing is scored on a text that was trained on."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trader_jax.data.examples import Example, Labelled
from trader_jax.data.groups import related_groups
from trader_jax.data.record import Record
from trader_jax.errors import UserError, quoted
from trader_jax.io.tables.sources import UNSPLIT
from trader_jax.stats.partition import deal

SPLITS = ("train", "validation", "test")
HELD_OUT_SHARE = 0.1
MOST_CLASSES = 2000


@dataclasses.dataclass(frozen=True)
class Splits:
    train: list[Example]
    validation: list[Example]
    test: list[Example]
    notes: tuple[str, ...] = ()

    def sizes(self) -> dict[str, int]:
        return {split: len(getattr(self, split)) for split in SPLITS}

    def record(self, trained_on: Iterable[Example], earlier: Record | None = None) -> Record:
        earlier = earlier or Record()
        return Record(
            earlier.trained | fingerprints(trained_on),
            earlier.validation | fingerprints(self.validation),
            earlier.test | fingerprints(self.test),
        )


def fingerprints(rows: Iterable[Example]) -> frozenset[int]:
    return frozenset(row.fingerprint for row in rows)


def shared_texts(data: Labelled) -> dict[str, int]:
    """For each pair of given splits, how many rows of the second have their text in the first."""
    counts = {}
    for first, second in itertools.combinations(data.parts, 2):
        earlier = fingerprints(data.parts[first])
        counts[f"{'train' if first == UNSPLIT else first}/{second}"] = sum(
            row.fingerprint in earlier for row in data.parts[second]
        )
    return counts


def make_splits(data: Labelled, seed: int, *, record: Record | None = None, allow_seen: bool = False) -> Splits:
    """Splits for a job that trains. Given splits are kept, a model's `record` is followed, and the rest is dealt."""
    parts, notes = _given(data)
    pool = parts.pop(UNSPLIT, []) + parts.pop("train", [])
    if not pool:
        raise UserError(
            f"There is no training split, only {quoted(data.parts)}. Give --data one file, to have it split."
        )
    missing = [split for split in SPLITS[1:] if split not in parts]
    new, parts = [], defaultdict(list, parts)
    for row in pool:
        split = record.split_of(row.fingerprint) if record else None
        if split is None:
            new.append(row)
        else:
            parts[split if split in missing else "train"].append(row)
    if record is None:
        check_classes(new, data, 1 + len(missing))
    if new:
        shares = [1 - HELD_OUT_SHARE * len(missing)] + [HELD_OUT_SHARE] * len(missing)
        dealt = (
            deal([row.label for row in new], related_groups(new), shares, seed) if missing else np.zeros(len(new), int)
        )
        for row, part in zip(new, dealt, strict=True):
            parts[["train", *missing][part]].append(row)

    seen = fingerprints(parts["train"]) | (record.trained if record else frozenset())
    validation = _unseen(parts["validation"], seen, "validation", allow_seen, notes)
    test = _unseen(parts["test"], seen | fingerprints(parts["validation"]), "test", allow_seen, notes)
    splits = Splits(parts["train"], validation, test, tuple(notes))
    for split, size in splits.sizes().items():
        if not size:
            raise UserError(
                f"No {split} row is left that the model was not trained on. Give new rows with "
                f"--{split}_data, or accept flattering scores with --allow_seen."
                if split != "train"
                else "None of the rows is a training row of this model. Give its training data with --data."
            )
    return splits


def held_out_rows(
    data: Labelled, record: Record, prefer: str, *, allow_seen: bool = False
) -> tuple[list[Example], list[str]]:
    """Rows for a job that only looks at a model: its `prefer` split and any row new to it, with notes."""
    parts, notes = _given(data)
    pool = parts.get(UNSPLIT, []) + parts.get("train", [])
    for split in sorted(SPLITS[1:], key=lambda split: split != prefer):
        rows = parts.get(split) or [row for row in pool if record.split_of(row.fingerprint) in (split, None)]
        remarks: list[str] = []
        if rows := _unseen(rows, record.trained, split, allow_seen, remarks):
            if split != prefer:
                remarks.append(f"No {prefer} row is new to the model, so the {split} split is used.")
            return rows, notes + remarks
    if allow_seen:
        return pool, [*notes, "The model was trained on these rows, so its scores on them flatter it."]
    raise UserError("The model was trained on every row given. Give held-out rows, or pass --allow_seen.")


def _given(data: Labelled) -> tuple[dict[str, list[Example]], list[str]]:
    parts, notes = dict(data.parts), list(data.notes)
    if "train" in parts and "validation" in parts and "test" not in parts:
        parts["test"] = parts.pop("validation")
        notes.append("The data's validation split serves as the test split. Tuning uses a tenth of its training split.")
    return parts, notes


def _unseen(rows: list[Example], seen: frozenset[int], split: str, keep: bool, notes: list[str]) -> list[Example]:
    fresh = [row for row in rows if row.fingerprint not in seen]
    if len(fresh) < len(rows):
        fate = "They are kept, which flatters the scores." if keep else "They are left out; --allow_seen keeps them."
        notes.append(f"{len(rows) - len(fresh)} {split} rows have a text that training also uses. {fate}")
    return rows if keep else fresh


def check_classes(rows: Sequence[Example], data: Labelled, parts: int) -> None:
    texts = defaultdict(set)
    for row in rows:
        texts[row.label].add(row.fingerprint)
    if unseen := [name for name in data.classes if name not in texts]:
        raise UserError(f"Held-out rows have the label {quoted(unseen)}, which no training row has.")
    if len(texts) == 1:
        raise UserError(
            f"Every row has the class {quoted(texts)} in column {data.label_column!r}. Two classes are needed."
        )
    if len(texts) > MOST_CLASSES:
        raise UserError(
            f"Column {data.label_column!r} has {len(texts):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check --label_column. For numbers, use --system=regressor."
        )
    if small := [name for name in data.classes if len(texts[name]) < parts]:
        raise UserError(
            f"Too small to split: class {quoted(small)} of column {data.label_column!r}. Each class needs at least "
            f"{parts} different texts; add some, or remove the class."
        )
