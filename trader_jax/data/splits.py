"""The one splitter: training, validation and test rows, such that nothing is scored on what was trained on."""

import dataclasses
from collections import Counter
from collections.abc import Set

import numpy as np
from jaxtyping import Bool, Shaped

from trader_jax.data.dataset import UNSPLIT, Dataset, names_in
from trader_jax.data.groups import groups_of
from trader_jax.data.record import Record
from trader_jax.errors import UserError, quoted
from trader_jax.stats.partition import deal

SPLITS = ("train", "validation", "test")
HELD_OUT_SHARE = 0.1
MOST_CLASSES = 2000

SplitNames = Shaped[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True, eq=False)
class Splits:
    """Only the final score may read `test`.

    `notes` say how the splits came about, and `left_out` has the held-out rows that were copies of training rows.
    """

    train: Dataset
    validation: Dataset
    test: Dataset
    notes: tuple[str, ...] = ()
    left_out: Dataset | None = None
    validation_given: bool = False

    def sizes(self) -> dict[str, int]:
        return {split: len(getattr(self, split)) for split in SPLITS}

    def record(self, earlier: Record | None = None, *, used_validation: bool = False) -> Record:
        """What a model that was trained on these splits remembers, on top of an `earlier` record."""
        earlier = earlier or Record()
        train, validation, test = (_key_set(getattr(self, split)) for split in SPLITS)
        trained = train | validation if used_validation else train
        return Record(earlier.trained | trained, earlier.validation | validation, earlier.test | test)


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Keeps the splits that the data came with, follows a model's record, and deals the other rows by group.

    Attributes:
        seed: Fixes how rows are dealt.
        allow_seen: Keeps held-out rows that share a text with training rows.
        protect_test: Follows a benchmark's rules. Where splits share a text, it is the training rows that are left out,
            and data without a training split is pooled.
    """

    seed: int = 0
    allow_seen: bool = False
    protect_test: bool = False

    def split(self, data: Dataset, record: Record | None = None) -> Splits:
        """Splits for a job that trains. Without a `record` the model is new, so every class has to be learnable."""
        names, notes = self._given(data)
        if not (names == "train").any():
            raise UserError(
                f"There is no training split, only {quoted(data.split_sizes())}. Give --data one file to split."
            )
        if record is None:
            check_classes(data.take(names == "train"), parts=1 + len(_missing(names)))
        record, validation_given = record or Record(), bool((names == "validation").any())
        names = self._assign(data, names, record, notes)
        train, validation, test = (data.take(names == split) for split in SPLITS)
        seen = record.trained | _key_set(train)
        validation, test = (
            self._unseen(validation, seen, "validation", notes),
            self._unseen(test, seen | _key_set(validation), "test", notes),
        )
        copies = np.isin(names, SPLITS[1:]) & shares_key(data, seen)
        left_out = dataclasses.replace(data, splits=names).take(copies & (not self.allow_seen))
        splits = Splits(train, validation, test, tuple(notes), left_out, validation_given)
        _check_sizes(splits, known_model=bool(record.trained))
        return splits

    def held_out(self, data: Dataset, record: Record, prefer: str) -> tuple[Dataset, list[str]]:
        """Rows for a job that only looks at a model: its `prefer` split and any row that is new to it, with notes."""
        names, notes = self._given(data, pool=bool(record.trained))
        recorded = recorded_splits(data, record)
        for split in sorted(SPLITS[1:], key=lambda split: split != prefer):
            chosen = names == split
            if not chosen.any():
                chosen = (names == "train") & ((recorded == split) | (recorded == UNSPLIT))
            remarks = [] if split == prefer else [f"No {prefer} row is new to the model, so the {split} split is used."]
            if len(rows := self._unseen(data.take(chosen), record.trained, split, remarks)):
                return rows, notes + remarks
        if not self.allow_seen:
            raise UserError("The model was trained on every row given. Give held-out rows, or pass --allow_seen.")
        return data.take(names == "train"), [*notes, "The model was trained on these rows, so its scores flatter it."]

    def outside_test(self, data: Dataset, record: Record) -> Dataset:
        """The rows that a repair of this model on this data would not be judged on."""
        names = self._assign(data, self._given(data)[0], record, [])
        in_test = record.test | _key_set(data.take(names == "test"))
        return data.take((names != "test") & ~shares_key(data, in_test))

    def fold(self, data: Dataset, folds: int, number: int) -> Splits:
        """One fold of a cross-validation over all rows, whatever split they came in."""
        check_classes(data, parts=3)
        train, validation, test = map(data.take, fold_rows(strata_of(data), groups_of(data), folds, number, self.seed))
        return Splits(train, validation, test)

    def _given(self, data: Dataset, pool: bool = True) -> tuple[SplitNames, list[str]]:
        """The split that each row came in. Rows without one count as training rows, from which the others are dealt."""
        names, notes = np.where(data.splits == UNSPLIT, "train", data.splits).astype(object), list(data.reading.notes)
        given = set(data.split_sizes())
        if self.protect_test and pool and not given & {"train", UNSPLIT}:
            names[:] = "train"
            notes.append("There is no training split, so all rows were pooled and split anew.")
        elif given == {"train", "validation"}:
            names[names == "validation"] = "test"
            notes.append(
                "The data's validation split serves as the test split. Tuning uses a tenth of its training split."
            )
        return names, notes

    def _assign(self, data: Dataset, given: SplitNames, record: Record, notes: list[str]) -> SplitNames:
        """Fills the missing held-out splits from the training rows. A row that is left out gets an empty name."""
        names, missing = given.copy(), _missing(given)
        for split, later in (("validation", ["test"]), ("train", ["validation", "test"])) if self.protect_test else ():
            tied = (given == split) & shares_key(data, _key_set(data.take(np.isin(given, later))))
            names[tied] = ""
            if tied.any():
                notes.append(f"{tied.sum()} {split} rows share a text with held-out rows, and are left out.")
        recorded, pool = recorded_splits(data, record), names == "train"
        for split in missing:
            names[pool & (recorded == split)] = split
        if missing and (new := pool & (recorded == UNSPLIT)).any():
            rows, shares = data.take(new), [1 - HELD_OUT_SHARE * len(missing)] + [HELD_OUT_SHARE] * len(missing)
            names[new] = np.array(["train", *missing], object)[
                deal(strata_of(rows), groups_of(rows), shares, self.seed)
            ]
        return names

    def _unseen(self, rows: Dataset, seen: Set[int], split: str, notes: list[str]) -> Dataset:
        known = shares_key(rows, seen)
        if known.any():
            fate = "kept, which flatters the scores" if self.allow_seen else "left out; --allow_seen keeps them"
            what = "a text or a group" if rows.links.size else "a text"
            notes.append(f"{known.sum()} {split} rows have {what} that training also uses. They are {fate}.")
        return rows if self.allow_seen else rows.take(~known)


def fold_rows(strata: np.ndarray, groups: np.ndarray, folds: int, fold: int, seed: int) -> list[np.ndarray]:
    """One fold's training, validation and test rows. Validation is a ninth of what the test rows leave."""
    if small := [name for name in np.unique(strata) if len(np.unique(groups[strata == name])) < max(folds, 4)]:
        raise UserError(f"Too small for {folds} folds: class {quoted(small)}. Add texts, or lower --folds.")
    in_test = deal(strata, groups, [1 / folds] * folds, seed) == fold
    rest = np.flatnonzero(~in_test)
    in_validation = deal(strata[rest], groups[rest], [8 / 9, 1 / 9], seed + fold + 1) == 1
    return [rest[~in_validation], rest[in_validation], np.flatnonzero(in_test)]


def strata_of(data: Dataset) -> Shaped[np.ndarray, " rows"]:
    """What every split should have its share of: each row's class, or the rarest of its labels that is not too rare."""
    if not data.multi_label:
        return np.array(list(data.labels) if data.classes else [""] * len(data))
    counts = {name: count for name, count in data.class_counts().items() if count >= 2 / HELD_OUT_SHARE}
    rarest = [min(filter(counts.get, names_in(label)), key=counts.__getitem__, default="") for label in data.labels]
    sizes = Counter(rarest)
    return np.array([name if sizes[name] >= 1 / HELD_OUT_SHARE else sizes.most_common(1)[0][0] for name in rarest])


def shares_key(data: Dataset, keys: Set[int]) -> Bool[np.ndarray, " rows"]:
    """Which rows have their text, or one of their links, among the keys."""
    return np.asarray(np.isin(data.keys, np.fromiter(keys, np.uint64, len(keys))).any(axis=1))


def recorded_splits(data: Dataset, record: Record) -> SplitNames:
    """The split that each row had when the model was made, and `UNSPLIT` for a row that is new to it."""
    names = np.full(len(data), UNSPLIT, object)
    for split, keys in zip(SPLITS, (record.trained, record.validation, record.test), strict=True):
        names[shares_key(data, keys)] = split
    return names


def check_classes(train: Dataset, parts: int) -> None:
    """Refuses classes that cannot be learned from these rows once they are cut into so many parts."""
    if not train.classes:
        return
    column = train.reading.label_column
    if len(train.classes) > MOST_CLASSES:
        raise UserError(
            f"Column {column!r} has {len(train.classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check --label_column. For numbers, use --system=regressor."
        )
    distinct = set(zip(train.labels, train.fingerprints.tolist(), strict=True))
    texts = Counter(name for label, _ in distinct for name in names_in(label))
    if len(train.classes) == 1:
        raise UserError(
            f"Every row has the class {quoted(train.classes)} in column {column!r}. Two classes are needed."
        )
    # Among many labels a rare one is usual, and costs the others nothing.
    if train.multi_label:
        return
    if unseen := [name for name in train.classes if not texts[name]]:
        raise UserError(f"Held-out rows have the label {quoted(unseen)}, which no training row has.")
    if small := [name for name in train.classes if texts[name] < parts]:
        raise UserError(
            f"Too small to split: class {quoted(small)} of column {column!r}. Each class needs at least "
            f"{parts} different texts; add some, or remove the class."
        )


def _missing(names: SplitNames) -> list[str]:
    return [split for split in SPLITS[1:] if not (names == split).any()]


def _key_set(data: Dataset) -> frozenset[int]:
    return frozenset(data.keys.ravel().tolist())


def _check_sizes(splits: Splits, known_model: bool) -> None:
    if not len(splits.train):
        raise UserError(
            "None of the rows is a training row of this model. Give its training data with --data."
            if known_model
            else "No training row is left once related rows are kept together. Give more rows."
        )
    for split in SPLITS[1:]:
        if not len(getattr(splits, split)):
            raise UserError(
                f"No {split} row is left that the model was not trained on. Give new rows with "
                f"--{split}_data, or accept flattering scores with --allow_seen."
            )
