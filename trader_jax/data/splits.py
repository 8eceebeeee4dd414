"""Assigns rows to the training, validation and test splits, so that no model is scored on its training rows.

Every command asks `Splitter`, so they all agree on the test rows.
"""

import dataclasses
from collections.abc import Set

import numpy as np
from jaxtyping import Bool, Shaped

from trader_jax.data.classes import check_classes, strata_of
from trader_jax.data.dataset import UNSPLIT, Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.record import SplitRecord
from trader_jax.errors import UserError, counted, quoted
from trader_jax.stats.resampling import Resampler

SPLITS = ("train", "validation", "test")
HELD_OUT = ("validation", "test")
HELD_OUT_SHARE = 0.1

SplitNames = Shaped[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True, eq=False)
class Splits:
    """The three splits of a job that trains.

    Attributes:
        train: The training rows.
        validation: The rows for tuning and model selection.
        test: The rows for the final score. Nothing else may read them.
        notes: How the splits were made.
        left_out: Held-out rows that were dropped as duplicates of training rows.
        validation_given: Whether the user supplied the validation rows as a held-out split.
    """

    train: Dataset
    validation: Dataset
    test: Dataset
    notes: tuple[str, ...] = ()
    left_out: Dataset | None = None
    validation_given: bool = False

    def sizes(self) -> dict[str, int]:
        return {split: len(getattr(self, split)) for split in SPLITS}

    def record(self, earlier: SplitRecord | None = None, *, used_validation: bool = False) -> SplitRecord:
        """The `SplitRecord` of a model that is trained on these splits, added to its `earlier` record."""
        earlier = earlier or SplitRecord()
        train, validation, test = (_key_set(getattr(self, split)) for split in SPLITS)
        trained = train | validation if used_validation else train
        return SplitRecord(earlier.trained | trained, earlier.validation | validation, earlier.test | test)


@dataclasses.dataclass(frozen=True, eq=False)
class ExaminedRows:
    """The data of a job that looks for a model's faults.

    Attributes:
        train: The rows that the model was trained on. There may be none.
        held_out: The rows whose errors are examined.
        with_copies: The same, with those that were left out as copies of training rows.
        test: The rows that are kept for the verdict on a repair. It is empty if they had to be examined.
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
class Splitter:
    """Keeps the splits that the data came with, follows a model's record, and splits the other rows by group.

    Every method starts from `_assign`, so all commands agree on the test rows. A `record` of None stands for a model
    that is yet to be trained, and an empty one for a model that was trained elsewhere. Rows that a correction drops
    are assigned like any others and left out afterwards, so that no other row moves.

    Attributes:
        seed: Fixes how rows are split.
        allow_seen: Keeps held-out rows that share a text with training rows.
        protect_test: Follows a benchmark's rules. Where splits share a text, it is the training rows that are left out,
            and data without a training split is pooled.
    """

    seed: int = 0
    allow_seen: bool = False
    protect_test: bool = False

    def split(self, data: Dataset, record: SplitRecord | None = None) -> Splits:
        """The splits for a job that trains. Without a `record` the model is new, so every class needs training rows."""
        given, _ = self._given_splits(data, record)
        if not (given == "train").any():
            raise UserError(
                f"There is no training split, only {quoted(data.split_sizes())}. Give --data one file to split."
            )
        if record is None:
            check_classes(data.take(given == "train"), parts=1 + len(_missing_splits(given)))
        names, notes = self._assign(data, record)
        record = record or SplitRecord()
        if not (names == "validation").any():
            names = self._with_validation_from_test(data, names, record, notes)
        names[data.dropped] = ""
        train, validation, test = (data.take(names == split) for split in SPLITS)
        seen = record.trained | _key_set(train)
        validation = self._without_seen(validation, seen, "validation", notes)
        test = self._without_seen(test, seen | _key_set(validation), "test", notes)
        copies = np.isin(names, HELD_OUT) & rows_with_keys(data, seen)
        left_out = dataclasses.replace(data, splits=names).take(copies & (not self.allow_seen))
        splits = Splits(train, validation, test, tuple(notes), left_out, _was_given_as_held_out(validation))
        _check_sizes(splits, known_model=bool(record.trained))
        return splits

    def examine(self, data: Dataset, record: SplitRecord, excluded: Set[int] = frozenset()) -> ExaminedRows:
        """Rows for a job that looks for faults. The test rows are spared unless nothing else is new to the model.

        Args:
            data: Labelled rows.
            record: The model's record.
            excluded: The keys of further rows that must not be examined, such as a second model's training rows.
        """
        names, notes = self._assign(data, record)
        unsplit = ~np.isin(data.splits, HELD_OUT)
        was_trained_on = rows_with_keys(data, record.trained)
        if unsplit.all() and not was_trained_on.any() and not rows_with_keys(data, record.validation).any():
            # One file that is all new to the model is a file to evaluate on.
            names[:] = "test"
        elif record.trained and not _was_given_as_held_out(data.take(names == "validation")):
            names[(names == "train") & ~was_trained_on] = "validation"
        names[unsplit & was_trained_on] = "train"
        names[data.dropped] = ""
        train = data.take(names == "train")
        seen = rows_with_keys(data, record.trained | excluded | _key_set(train))
        usable = ~seen | self.allow_seen
        split = next((split for split in HELD_OUT if (usable & (names == split)).any()), "train")
        if split == "train" and not self.allow_seen:
            raise UserError("The model was trained on every row given. Give --validation_data, or pass --allow_seen.")
        chosen = names == split
        if split == "train":
            train = train.take([])
            notes.append("The model was trained on these rows, so its scores flatter it.")
        elif copies := int((chosen & seen).sum()):
            notes.append(self._seen_note(data, copies, "held-out"))
        test = data.take((names == "test") & ~chosen)
        if len(train) and not len(test):
            notes.append(
                "Every row that is new to the model was examined. A repair that follows this advice has to be judged "
                "on other rows: give it new ones as --test_data."
            )
        held_out = data.take(chosen & usable)
        return ExaminedRows(train, held_out, data.take(chosen), test, _was_given_as_held_out(held_out), tuple(notes))

    def held_out(self, data: Dataset, record: SplitRecord, prefer: str) -> tuple[Dataset, list[str]]:
        """Rows that the model was not trained on, and notes on them.

        `prefer` is "test" for the test rows, or "validation" for those that `examine` picks.
        """
        if prefer == "validation":
            examined = self.examine(data, record)
            return examined.held_out, list(examined.notes)
        names, notes = self._assign(data, record, pool=bool(record.trained))
        if not _was_given_as_held_out(data.take(names == "test")):
            # Nothing is trained here, so any row that is new to the model can be scored.
            unsplit = ~np.isin(data.splits, HELD_OUT)
            names[unsplit & (recorded_splits(data, record) == UNSPLIT) & (names != "")] = "test"
        seen = record.trained | _key_set(data.take(names == "train"))
        for split in ("test", "validation"):
            remarks = [] if split == "test" else ["No test row is new to the model, so the validation split is used."]
            if len(rows := self._without_seen(data.take(names == split), seen, split, remarks)):
                return rows, notes + remarks
        if not self.allow_seen:
            raise UserError("The model was trained on every row given. Give held-out rows, or pass --allow_seen.")
        return data.take(names == "train"), [*notes, "The model was trained on these rows, so its scores flatter it."]

    def outside_test(self, data: Dataset, record: SplitRecord) -> Dataset:
        """The rows that a repair of this model on this data would not be judged on."""
        names, _ = self._assign(data, record)
        in_test = record.test | _key_set(data.take(names == "test"))
        return data.take((names != "test") & ~rows_with_keys(data, in_test))

    def fold(self, data: Dataset, folds: int, number: int) -> Splits:
        """One fold of a cross-validation over all rows, whatever split they came in."""
        check_classes(data, parts=3)
        rows = fold_rows(strata_of(data, HELD_OUT_SHARE), resampler_of(data), folds, number, self.seed)
        train, validation, test = map(data.take, rows)
        return Splits(train, validation, test)

    def _given_splits(
        self, data: Dataset, record: SplitRecord | None, pool: bool = True
    ) -> tuple[SplitNames, list[str]]:
        """The split that each row came in. Rows without one count as training rows, from which others may be taken."""
        names = np.where(data.splits == UNSPLIT, "train", data.splits).astype(object)
        notes = list(data.reading.notes)
        given = set(data.split_sizes())
        if self.protect_test and pool and not given & {"train", UNSPLIT}:
            names[:] = "train"
            notes.append("There is no training split, so all rows were pooled and split anew.")
        elif _has_seen_training_split(names, record) and "test" not in given:
            names[names == "validation"] = "test"
        elif given == {"train", "validation"}:
            names[names == "validation"] = "test"
            notes.append(
                "The data's validation split serves as the test split. Tuning uses a tenth of its training split."
            )
        return names, notes

    def _assign(self, data: Dataset, record: SplitRecord | None, pool: bool = True) -> tuple[SplitNames, list[str]]:
        """Each row's split, with notes. A row that is left out gets an empty name."""
        names, notes = self._given_splits(data, record, pool)
        if self.protect_test:
            _leave_out_rows_that_leak(data, names, notes)
        if _has_seen_training_split(names, record):
            return names, notes
        record = record or SplitRecord()
        recorded = recorded_splits(data, record)
        training = names == "train"
        missing = _missing_splits(names)
        if not self.allow_seen:
            recorded[rows_with_keys(data, record.trained)] = "train"
        for split in missing:
            found = recorded == split
            # An earlier repair may have taken both held-out splits from the one that was given.
            names[found & training if (found & training).any() else found & (names != "")] = split
        new = training & (recorded == UNSPLIT)
        if missing and new.any():
            rows = data.take(new)
            shares = [1 - HELD_OUT_SHARE * len(missing)] + [HELD_OUT_SHARE] * len(missing)
            parts = resampler_of(rows).split(strata_of(rows, HELD_OUT_SHARE), shares, self.seed)
            names[new] = np.array(["train", *missing], object)[parts]
        return names, notes

    def _with_validation_from_test(
        self, data: Dataset, names: SplitNames, record: SplitRecord, notes: list[str]
    ) -> SplitNames:
        """Finds validation rows for a model that has seen every training row, and so cannot be judged on those."""
        names = names.copy()
        judged_before = rows_with_keys(data, record.test) & ~rows_with_keys(data, record.trained)
        if (replaced := judged_before & (names == "train")).any():
            names[replaced] = "validation"
            return names
        unused = (names == "test") & ~judged_before
        if unused.any():
            rows = data.take(unused)
            # As many rows as an automatic split would have taken from training, so that most are left for the verdict.
            share = min(HELD_OUT_SHARE * (names == "train").sum() / len(rows), 0.5)
            parts = resampler_of(rows).split(strata_of(rows, HELD_OUT_SHARE), [1 - share, share], self.seed)
            names[unused] = np.array(["test", "validation"], object)[parts]
            notes.append(
                f"The model counts as trained on the training rows, so {parts.sum():,} held-out rows choose the repair "
                "and the others judge it. To use more, give both --validation_data and --test_data."
            )
        return names

    def _without_seen(self, rows: Dataset, seen: Set[int], split: str, notes: list[str]) -> Dataset:
        """Drops the rows that have one of the `seen` keys, unless `allow_seen` is set, and appends a note."""
        known = rows_with_keys(rows, seen)
        if known.any():
            notes.append(self._seen_note(rows, int(known.sum()), split))
        return rows if self.allow_seen else rows.take(~known)

    def _seen_note(self, rows: Dataset, count: int, split: str) -> str:
        outcome = "kept, which flatters the scores" if self.allow_seen else "left out; --allow_seen keeps such rows"
        what = "a text or a group" if rows.links.size else "a text"
        rows_have = counted(count, f"{split} row has", f"{split} rows have")
        return f"{rows_have} {what} that training also uses. {'It is' if count == 1 else 'They are'} {outcome}."


def _has_seen_training_split(names: SplitNames, record: SplitRecord | None) -> bool:
    """Whether to assume that a model from elsewhere was trained on all the given training rows.

    That is assumed if the data came with held-out rows too.
    """
    is_from_elsewhere = record is not None and not record.trained
    return is_from_elsewhere and bool((names == "train").any() and np.isin(names, HELD_OUT).any())


def _was_given_as_held_out(rows: Dataset) -> bool:
    """Whether the user supplied these rows as a held-out split."""
    return bool(np.isin(rows.splits, HELD_OUT).any())


def _leave_out_rows_that_leak(data: Dataset, names: SplitNames, notes: list[str]) -> None:
    """Clears the `names` of rows that share a text with a later split, since a benchmark's test set must stay whole."""
    given = names.copy()
    for split, later in (("validation", ["test"]), ("train", HELD_OUT)):
        leaking = (given == split) & rows_with_keys(data, _key_set(data.take(np.isin(given, later))))
        names[leaking] = ""
        if leaking.any():
            rows_share = counted(leaking.sum(), f"{split} row shares", f"{split} rows share")
            notes.append(f"{rows_share} a text with held-out rows. Such rows are left out.")


def fold_rows(strata: np.ndarray, resampler: Resampler, folds: int, fold: int, seed: int) -> list[np.ndarray]:
    """One fold's training, validation and test rows. A ninth of the rows outside the test fold are for validation."""
    groups = resampler.groups
    if small := [name for name in np.unique(strata) if len(np.unique(groups[strata == name])) < max(folds, 4)]:
        raise UserError(f"Too small for {folds} folds: class {quoted(small)}. Add texts, or lower --folds.")
    in_test = resampler.folds(strata, folds, seed) == fold
    rest = np.flatnonzero(~in_test)
    in_validation = resampler.take(rest).split(strata[rest], [8 / 9, 1 / 9], seed + fold + 1) == 1
    return [rest[~in_validation], rest[in_validation], np.flatnonzero(in_test)]


def rows_with_keys(data: Dataset, keys: Set[int]) -> Bool[np.ndarray, " rows"]:
    """Marks the rows whose text or group is among these `Dataset.keys`."""
    return np.asarray(np.isin(data.keys, np.fromiter(keys, np.uint64, len(keys))).any(axis=1))


def recorded_splits(data: Dataset, record: SplitRecord) -> SplitNames:
    """The split that each row had when the model was made, and `UNSPLIT` for a row that is new to it."""
    names = np.full(len(data), UNSPLIT, object)
    for split, keys in zip(SPLITS, (record.trained, record.validation, record.test), strict=True):
        names[rows_with_keys(data, keys)] = split
    return names


def _missing_splits(names: SplitNames) -> list[str]:
    return [split for split in HELD_OUT if not (names == split).any()]


def _key_set(data: Dataset) -> frozenset[int]:
    return frozenset(data.keys.ravel().tolist())


def _check_sizes(splits: Splits, known_model: bool) -> None:
    if not len(splits.train):
        raise UserError(
            "None of the rows is a training row of this model. Give its training data with --data."
            if known_model
            else "No training row is left once related rows are kept together. Give more rows."
        )
    for split in HELD_OUT:
        if not len(getattr(splits, split)):
            raise UserError(
                f"No {split} row is left that the model was not trained on. Give new rows with "
                f"--{split}_data, or accept flattering scores with --allow_seen."
            )
