"""Labelled texts, read from the data flags."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trader_jax.config import DataOptions, TableOptions
from trader_jax.data import columns
from trader_jax.data.labels import class_names, label_key
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.io.tables.formats import Table
from trader_jax.io.tables.large import Stored
from trader_jax.io.tables.sources import UNSPLIT, read_source


class Example(NamedTuple):
    """`fingerprint` is the same for copies of a text."""

    cell: str | Stored
    label: str
    fingerprint: int

    @property
    def text(self) -> str:
        return self.cell if isinstance(self.cell, str) else str(self.cell).replace(PAIR_MARK, " ")


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Rows by the split that they came in, and what a user should know of how they were read."""

    parts: dict[str, list[Example]]
    classes: tuple[str, ...]
    text_column: str
    label_column: str
    empty_texts: int = 0
    empty_labels: int = 0
    notes: tuple[str, ...] = ()

    @property
    def rows(self) -> list[Example]:
        return [row for part in self.parts.values() for row in part]

    def contents(self) -> Iterator[tuple[str, str, str]]:
        return ((split, row.text, row.label) for split, part in self.parts.items() for row in part)

    def class_counts(self) -> dict[str, int]:
        counts = Counter(row.label for row in self.rows)
        return {name: counts[name] for name in self.classes}


def label_examples(
    parts: Mapping[str, Sequence[tuple[str | Stored, str]]], text_column: str = "text", label_column: str = "label"
) -> Labelled:
    """Cleans `(text, label)` pairs: one spelling for each class, and no row without a text or a label."""
    notes, parts = [], dict(parts)
    known = {label_key(label) for split, pairs in parts.items() if split != "test" for _, label in pairs}
    if "test" in parts and known and {label_key(label) for _, label in parts["test"]} <= {"", *({"-1"} - known)}:
        del parts["test"]
        instead = (
            "The validation split is scored instead." if "validation" in parts else "Give a labelled validation split."
        )
        notes.append(f"The test split is unlabelled, so it is not scored. {instead}")

    usable: dict[str, list[Example]] = {split: [] for split in parts}
    empty_texts = empty_labels = 0
    for split, part in parts.items():
        for cell, label in part:
            if not (text := columns.checked(str(cell))).strip():
                empty_texts += 1
            elif not label_key(label):
                empty_labels += 1
            else:
                usable[split].append(Example(cell, label, fingerprint(text)))
    if empty_texts or empty_labels:
        notes.append(f"Rows left out: {empty_texts} with an empty text, {empty_labels} with an empty label.")
    # Spellings are settled without the test rows, so that nothing in a model depends on them.
    names = {label_key(name): name for name in class_names(row.label for row in usable.get("test", []))}
    others = (row.label for split, part in usable.items() if split != "test" for row in part)
    names |= {label_key(name): name for name in class_names(others)}
    if not names:
        raise UserError(f"No row has both a text in {text_column!r} and a label in {label_column!r}.")
    for rows in usable.values():
        for number, row in enumerate(rows):
            rows[number] = row._replace(label=names[label_key(row.label)])
    return Labelled(
        usable, class_names(names.values()), text_column, label_column, empty_texts, empty_labels, tuple(notes)
    )


def read_tables(options: DataOptions, usual: Iterable[str] = ()) -> dict[str, list[Table]]:
    """Reads `--data`, `--validation_data` and `--test_data`."""
    expected = [name for name in (options.text_column, options.label_column, *usual) if name]
    tables = read_source(options.data, options.encoding, expected)
    for split, source in (("validation", options.validation_data), ("test", options.test_data)):
        if source:
            found = read_source(source, options.encoding, expected)
            if split not in found and len(found) > 1:
                raise UserError(f"--{split}_data={source} has several splits, and none is named {split}.")
            tables[split] = found.get(split) or next(iter(found.values()))
    if list(tables) == ["train"]:
        tables = {UNSPLIT: tables["train"]}
    return tables


def read_labelled(options: DataOptions) -> Labelled:
    tables = read_tables(options)
    parts: dict[str, list[tuple[str | Stored, str]]] = {}
    chosen: list[tuple[str, str]] = []
    for split in sorted(tables, key=[UNSPLIT, "train", "validation", "test"].index):
        for table in tables[split]:
            text, label = _columns(table, options, chosen[0] if chosen else None, may_lack_labels=split == "test")
            labels = table.columns[label] if label else [""] * len(table.columns[text])
            parts.setdefault(split, []).extend(
                zip(columns.texts_of(table, text, options.pair_column), labels, strict=True)
            )
            chosen.append((text, label))
    return label_examples(parts, *chosen[0])


def _columns(
    table: Table, options: DataOptions, earlier: tuple[str, str] | None, may_lack_labels: bool
) -> tuple[str, str]:
    """A table's text and label columns: those of the first file, if it has them."""
    if earlier and set(earlier) <= set(table.columns):
        return earlier
    text = columns.text_column(table, options.text_column)
    if earlier and may_lack_labels and earlier[0] == text and not columns.may_have_labels(table, options.label_column):
        return text, ""
    return text, columns.label_column(table, options.label_column, text)


def read_texts(options: TableOptions) -> list[str]:
    """Every row's text, in order, empty ones too."""
    expected: Iterable[str] = [options.text_column] if options.text_column else []
    by_split = read_source(options.data, options.encoding, expected)
    if len(by_split) > 1 and "test" not in by_split:
        raise UserError(f"{options.data} has several splits and no test split. Name one file with --data.")
    tables = by_split.get("test") or next(iter(by_split.values()))
    return [
        columns.checked(str(text))
        for table in tables
        for text in columns.texts_of(table, columns.text_column(table, options.text_column), options.pair_column)
    ]
