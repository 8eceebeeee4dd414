"""Builds a `Dataset` from tables: finds the columns, cleans the labels and drops empty rows."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.config.data import ColumnOptions
from trader_jax.data.cells import LazyCells, blank, chained
from trader_jax.data.columns import ColumnRoles, checked, find_labels, find_texts
from trader_jax.data.dataset import Dataset, ReadSummary
from trader_jax.data.groups import linked_by_sides
from trader_jax.data.label_cells import ContinuousLabels, ParsedLabels, read_labels, read_numbers
from trader_jax.data.labels import label_key
from trader_jax.data.location import RowLocation
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import fingerprint
from trader_jax.errors import UserError, counted

# Cells that mark an unlabelled row. Hugging Face data sets use -1 in test splits.
_NO_LABEL = frozenset({"", "[]", "-1"})


def labelled_dataset(source: SplitTables, columns: ColumnOptions, *, numbers: bool = False) -> Dataset:
    """The rows that have both a text and a label, with one spelling for each class.

    Args:
        source: The tables of each split.
        columns: The columns that the user named. The others are detected.
        numbers: Whether the labels are a regressor's values. Then there are no classes.

    Returns:
        The rows of all splits in order. Its `reading` field says what was left out.

    Example:
        >>> from trader_jax.data.table import Table
        >>> table = Table("reviews", {"review": ["fine", "dull", ""], "label": ["Pos", "neg", "neg"]})
        >>> data = labelled_dataset(SplitTables({"all": [table]}), ColumnOptions())
        >>> data.classes, data.reading.empty_texts
        (('neg', 'Pos'), 1)
    """
    parts: list[tuple[str, ColumnRoles]] = []
    for split, tables in source.tables.items():
        for table in tables:
            first = parts[0][1] if parts else None
            parts.append((split, find_labels(table, columns, first, optional=bool(first) and split == "test")))
    notes = list(source.notes)
    if _test_is_unlabelled(parts):
        parts = [(split, roles) for split, roles in parts if split != "test"]
        has_validation = "validation" in source.tables
        instead = "The validation split is scored instead." if has_validation else "Give a labelled validation split."
        notes.append(f"The test split is unlabelled, so it is not scored. {instead}")
    first = parts[0][1]
    rows = _concatenate_tables(parts)
    has_text = rows.fingerprints != fingerprint("")
    labels = _parse_labels(rows, has_text, [roles for _, roles in parts], columns.label_separator, numbers)
    rows = _relabelled(rows, labels)
    kept = has_text & np.fromiter((label != "" for label in rows.labels), bool, len(rows))
    if not kept.any():
        raise UserError(f"No row has both a text in {first.text_column!r} and a label in {first.label_column!r}.")
    data = rows if kept.all() else rows.take(kept)

    empty_texts = int((~has_text).sum())
    empty_labels = int((has_text & ~kept).sum())
    notes += [*(note for _, roles in parts for note in roles.notes), *labels.notes]
    if empty_texts or empty_labels:
        notes.append(f"Rows left out: {empty_texts} with an empty text, {empty_labels} with an empty label.")
    if not numbers:
        notes += _conflict_notes(data)
    reading = ReadSummary(first.text_column, first.label_column, empty_texts, empty_labels, tuple(dict.fromkeys(notes)))
    return dataclasses.replace(data, reading=reading)


def text_dataset(source: SplitTables, columns: ColumnOptions, *, numbers: bool = False) -> Dataset:
    """Reads labelled texts or pairs. Pairs that share a text are linked, so that they stay in one split."""
    data = labelled_dataset(source, columns, numbers=numbers)
    return linked_by_sides(data) if columns.pair_column else data


def unlabelled_dataset(source: SplitTables, columns: ColumnOptions) -> Dataset:
    """Every row in order, empty ones too. Of several splits, the test split.

    Args:
        source: The tables of each split.
        columns: The columns that the user named. The others are detected.

    Returns:
        The rows, with labels if a column plainly holds them. That column is also among the user's other columns.

    Example:
        >>> from trader_jax.data.table import Table
        >>> table = Table("reviews", {"id": ["7", "8"], "text": ["fine", ""]})
        >>> list(unlabelled_dataset(SplitTables({"all": [table]}), ColumnOptions()).texts)
        ['fine', '']
    """
    if len(source.tables) > 1 and "test" not in source.tables:
        names = ", ".join(table.name for tables in source.tables.values() for table in tables)
        raise UserError(f"The data has several splits and no test split: {names}. Name one with --data or --parts.")
    split = "test" if "test" in source.tables else next(iter(source.tables))
    notes = list(source.notes)
    if len(source.tables) > 1:
        notes.append("Of the data's splits, only the test split is used.")
    tables = [find_texts(table, columns) for table in source.tables[split]]
    rows = _concatenate_tables([(split, roles) for roles in tables])
    labels = ParsedLabels({})
    every = np.ones(len(rows), bool)
    with contextlib.suppress(UserError):
        try:
            if not set(map(label_key, set(rows.labels))) <= _NO_LABEL:
                labels = _parse_labels(rows, every, tables, columns.label_separator, numbers=False)
        except ContinuousLabels:
            labels = _parse_labels(rows, every, tables, None, numbers=True)
    notes += [note for roles in tables for note in roles.notes]
    empty_texts = int((rows.fingerprints == fingerprint("")).sum())
    reading = ReadSummary(tables[0].text_column, tables[0].label_column, empty_texts, 0, tuple(dict.fromkeys(notes)))
    return dataclasses.replace(_relabelled(rows, labels), reading=reading)


def conflicting_rows(data: Dataset) -> Bool[np.ndarray, " rows"]:
    """Marks the rows whose text also occurs with another label."""
    codes = {label: code for code, label in enumerate(set(data.labels))}
    order = np.argsort(data.fingerprints)
    texts = data.fingerprints[order]
    labels = np.fromiter(map(codes.get, data.labels), np.int32, len(data))[order]
    return np.isin(data.fingerprints, texts[1:][(texts[1:] == texts[:-1]) & (labels[1:] != labels[:-1])])


def _conflict_notes(data: Dataset) -> list[str]:
    rows = np.flatnonzero(conflicting_rows(data))
    if not len(rows):
        return []
    texts = len(np.unique(data.fingerprints[rows]))
    return [
        f"Conflicting labels: {counted(texts, 'text stands', 'texts stand')} under more than one label, in "
        f"{len(rows)} rows, which are kept. "
        f"The first is {data.location(rows[0])}."
    ]


def _test_is_unlabelled(parts: Sequence[tuple[str, ColumnRoles]]) -> bool:
    """Whether the test labels are all empty, or all -1 while no other split has such a class."""
    tested = {label_key(cell) for split, roles in parts if split == "test" for cell in set(roles.labels)}
    if not tested or not tested <= _NO_LABEL:
        return False
    known = {label_key(cell) for split, roles in parts if split != "test" for cell in set(roles.labels)}
    return bool(known) and not ("-1" in tested and "-1" in known)


def _concatenate_tables(parts: Sequence[tuple[str, ColumnRoles]]) -> Dataset:
    """Concatenates the tables, and leaves the label cells unparsed."""
    tables = [roles for _, roles in parts]
    texts = chained([roles.texts for roles in tables])
    sizes = [len(roles.texts) for roles in tables]
    links = np.zeros((len(texts), int(any(roles.groups for roles in tables))), np.uint64)
    if links.size:
        groups = chained([roles.groups or blank(len(roles.texts)) for roles in tables])
        links[:, 0] = np.fromiter((fingerprint("group " + name) if name.strip() else 0 for name in groups), np.uint64)
    names = dict.fromkeys(name for roles in tables for name in roles.others)
    return Dataset(
        texts,
        chained([roles.labels for roles in tables]),
        classes=(),
        splits=np.repeat(np.array([split for split, _ in parts], object), sizes),
        row_ids=np.concatenate([roles.locations.row_ids(len(roles.texts)) for roles in tables]),
        fingerprints=np.fromiter(map(fingerprint, map(checked, texts)), np.uint64, len(texts)),
        links=links,
        columns={
            name: chained([roles.others.get(name, blank(len(roles.texts))) for roles in tables]) for name in names
        },
        locations=chained([_locations(roles, split if len(parts) > 1 else None) for split, roles in parts]),
        indented=frozenset().union(*(roles.indented for roles in tables)),
    )


def _locations(roles: ColumnRoles, split: str | None) -> Sequence[RowLocation]:
    """Each row's location. Tables in memory have no file name, so their split's name identifies them."""
    locations = roles.locations if roles.locations.file else dataclasses.replace(roles.locations, sheet=split)
    return LazyCells(len(roles.texts), locations.at)


def _parse_labels(
    rows: Dataset, used: Bool[np.ndarray, " rows"], tables: Sequence[ColumnRoles], separator: str | None, numbers: bool
) -> ParsedLabels:
    """Parses the label cells of the `used` rows."""
    is_test = rows.splits == "test"
    cells = Counter(map(str, itertools.compress(rows.labels, used & ~is_test)))
    test_cells = Counter(map(str, itertools.compress(rows.labels, used & is_test)))
    if numbers:
        return read_numbers(cells + test_cells, tables[0].label_column)
    order = [name for roles in tables for name in roles.classes]
    return read_labels(cells, test_cells, tables[0].label_column, separator, order)


def _relabelled(rows: Dataset, labels: ParsedLabels) -> Dataset:
    cleaned = [labels.by_cell.get(str(cell), "") for cell in rows.labels]
    return dataclasses.replace(rows, labels=cleaned, classes=labels.classes, multi_label=labels.multi_label)
