"""`--corrections`: applies what a person wrote in the column `correction` of `labels.csv`. No file is changed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trader_jax.config.base import nearest
from trader_jax.config.data import ColumnOptions, ReadOptions
from trader_jax.data.cells import cell_text, cell_value
from trader_jax.data.dataset import CorrectionCounts, Dataset, Label, Review, names_in
from trader_jax.data.label_cells import EXCEL_ERRORS
from trader_jax.data.labels import in_class_order, label_key, tidy
from trader_jax.data.readers.formulas import unescape_formula
from trader_jax.data.readers.sources import read_data
from trader_jax.data.row_matching import RowDescription, RowFinder
from trader_jax.data.row_table import location_column, own_column_names
from trader_jax.data.table import Table, column_key
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted

# The columns of `labels.csv` that come before each row's location and the user's own.
LABEL_COLUMNS = (
    *("split", "row", "label", "suggested", "doubt", "flagged", "random_sample", "correction", "text", "text_pair"),
    *("given_label", "earlier_corrections", "text_hash"),
)
# What a correction may say in place of a class. Where a class has such a name, the word goes in parentheses.
CONFIRM = "ok"
DROP = "drop"
NO_LABELS = "none"
NEW_CLASS = "new:"
_LISTED_LINES = 3


@dataclasses.dataclass(frozen=True)
class _Line:
    """One line of a file of corrections. `given_label` is filled in where an earlier round had reviewed the row."""

    row: RowDescription
    correction: str
    label: str
    given_label: str
    earlier_corrections: int


@dataclasses.dataclass(frozen=True)
class _Verdict:
    label: Label
    shown: Label
    place: str


def apply_corrections(data: Dataset, corrections: Any, columns: ColumnOptions = ColumnOptions()) -> Dataset:  # noqa: B008
    """The rows with a person's labels. A dropped row stays, without a label, until the rows are split.

    Args:
        data: The rows as the data file has them.
        corrections: A file or a table with the columns `text` and `correction`, or several, of which the later wins.
        columns: The user's names for the second text and for what stands between labels.

    Example:
        >>> data = Dataset.of(["fine", "dull", "?"], ["neg", "neg", "pos"])
        >>> corrected = apply_corrections(data, {"text": ["?", "fine", "dull"], "correction": ["drop", "pos", "ok"]})
        >>> corrected.labels, corrected.reading.corrections
        (['pos', 'neg', ''], CorrectionCounts(changed=1, confirmed=1, dropped=1, unmatched=0))
    """
    if not data.classes:
        raise UserError("--corrections is for labels that are classes.")
    files = [list(_lines(table, data, columns)) for table in _tables(corrections)]
    lines = [line for file in files for line in file]
    filled = [line for line in lines if line.correction]
    reader = _LabelReader(data, [line.correction for line in filled], columns.label_separator)
    finder = RowFinder(data)
    verdicts: dict[int, _Verdict] = {}
    unmatched: list[_Line] = []
    for file in files:
        found, missing = _verdicts(file, data, finder, reader)
        verdicts |= found
        unmatched += missing
    if unmatched and not verdicts:
        raise UserError(
            f"No correction matches a text of the data: {_places(unmatched)}. Give the data that labels.csv was made "
            "from, with the same --text_column and --pair_column."
        )

    labels = list(data.labels)
    reviews: list[Review | None] = [None] * len(data)
    for row, verdict in verdicts.items():
        reviews[row] = Review(labels[row], verdict.shown)
        labels[row] = verdict.label
    dropped = sum(verdict.label == "" for verdict in verdicts.values())
    confirmed = sum(verdict.label == data.labels[row] for row, verdict in verdicts.items())
    counts = CorrectionCounts(len(verdicts) - confirmed - dropped, confirmed, dropped, len(unmatched))
    notes = (*data.reading.notes, *_notes(data, lines, unmatched, verdicts, finder, reader))
    reading = dataclasses.replace(data.reading, notes=notes, corrections=counts)
    return dataclasses.replace(data, labels=labels, classes=reader.classes_of(labels), reviews=reviews, reading=reading)


def correction_cell(label: Label, in_data: Sequence[str]) -> str:
    """The correction that gives a row this label again. `in_data` are the classes of the uncorrected data."""
    if not names_in(label):
        return f"({NO_LABELS if isinstance(label, tuple) else DROP})"
    return "|".join(name if name in in_data else f"{NEW_CLASS} {name}" for name in names_in(label))


def _tables(corrections: Any) -> Iterator[Table]:
    if isinstance(corrections, str) and "," in corrections and not Path(corrections).expanduser().exists():
        corrections = [name.strip() for name in corrections.split(",") if name.strip()]
    is_several = isinstance(corrections, list | tuple) and not any(map(_is_record, corrections))
    for number, source in enumerate(corrections if is_several else [corrections], 1):
        is_file = isinstance(source, str | os.PathLike)
        if is_file and Path(source).expanduser().is_dir():
            raise UserError(f"--corrections={source} is a folder. Name a file, such as {Path(source, 'labels.csv')}.")
        try:
            # The data's own reading flags do not apply: this file started as one of ours.
            tables = read_data(source, None, None, ReadOptions(), ["correction", "text_hash"]).tables
        except UserError as error:
            if "--encoding" in str(error):
                raise UserError(f"{source} is not UTF-8 text. Save it as 'CSV UTF-8', or as a workbook.") from None
            raise
        name = f"table {number} of the corrections" if is_several else "the corrections"
        for table in (table for part in tables.values() for table in part):
            yield table if is_file else dataclasses.replace(table, name=name)


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and all(isinstance(cell, str | int | float | None) for cell in item.values())


def _lines(table: Table, data: Dataset, columns: ColumnOptions) -> Iterator[_Line]:
    by_key = {column_key(unescape_formula(name)): cells for name, cells in table.columns.items()}

    def column(*names: str | None) -> Sequence[str] | None:
        return next((by_key[key] for name in names if name and (key := column_key(name)) in by_key), None)

    texts = column("text", data.reading.text_column)
    corrections = column("correction")
    if texts is None or corrections is None:
        raise UserError(
            f"Corrections need the columns 'text' and 'correction', as in the labels.csv of a check, and {table.name} "
            f"has {quoted(table.columns, 20)}. A row's number alone could lead to another text."
        )
    pairs = column("text_pair", columns.pair_column) if PAIR_MARK in data.texts[0] else None
    is_ours = column("text_hash") is not None or column("suggested") is not None
    shown_as = own_column_names(data.columns, LABEL_COLUMNS if is_ours else ())
    own = {name: cells for name in data.columns if name != "correction" or is_ours if (cells := column(shown_as[name]))}
    named = {name: column(name) for name in ("text_hash", "given_label", "earlier_corrections", "split", "row")}
    named |= {"label": column("label", data.reading.label_column), "pair": pairs, "correction": corrections}
    named["file"] = column(location_column(table.columns, "file"))
    for position, text in enumerate(texts):
        cell = {name: cells[position] if cells else "" for name, cells in named.items()}
        location = table.locations.at(position)
        place = f"{table.name}, line {location.line}" if location.line else f"{table.name}, row {location.row}"
        correction, label, given = (_typed(cell[name]) for name in ("correction", "label", "given_label"))
        own_cells = {name: cells[position] for name, cells in own.items()} if correction else {}
        identity = (cell["text_hash"].strip(), given or label, cell["split"], cell["file"], cell["row"], own_cells)
        earlier = tidy(cell["earlier_corrections"])
        description = RowDescription(place, text, cell["pair"], *identity)
        yield _Line(description, correction, label, given, int(earlier) if earlier.isdecimal() else 0)


def _typed(cell: str) -> str:
    """A label cell without our apostrophe. A lookup formula that found nothing leaves an error, which means empty."""
    cell = unescape_formula(cell).strip()
    return "" if cell in EXCEL_ERRORS else cell


class _LabelReader:
    """Reads label cells as the data's classes, and as those that any correction declares with `new:`."""

    def __init__(self, data: Dataset, corrections: Sequence[str], separator: str | None):
        self._data = data
        self._separator = separator if separator and separator != "none" else "|"
        self._names = {label_key(name): name for name in data.classes}
        for part in (part for cell in dict.fromkeys(corrections) for part in self._parts(cell)):
            if name := _declared_class(part):
                self._names.setdefault(label_key(name), name)

    def classes_of(self, labels: Sequence[Label]) -> tuple[str, ...]:
        """The data's classes and then the new ones, without those that the corrections have emptied."""
        used = {name for label in set(labels) for name in names_in(label)}
        emptied = {name for label in set(self._data.labels) for name in names_in(label)} - used
        kept = [name for name in self._data.classes if name not in emptied]
        return (*kept, *in_class_order(used - set(kept)))

    def label(self, cell: str) -> Label | None:
        """None unless the cell names known classes, and only one where a text has one."""
        if self._data.multi_label and self._is_word(cell, NO_LABELS):
            return ()
        names = list(map(self._name, self._parts(cell)))
        known = [name for name in self._names.values() if name in names]
        if None in names or not known:
            return None
        return tuple(known) if self._data.multi_label else known[0]

    def corrected(self, line: _Line, in_data: Label) -> Label:
        """The label that a line's correction gives its row, which is empty for a row that it drops."""
        if self._is_word(line.correction, DROP):
            return ""
        if self._is_word(line.correction, CONFIRM):
            # The person agreed with the label on their line, whatever the data file says now.
            label = self.label(line.label) if line.label else in_data
            return in_data if label is None else label
        label = self.label(line.correction)
        if label is None:
            raise UserError(f"{line.row.place}: {self._problem(line.correction)}")
        return label

    def _problem(self, cell: str) -> str:
        if not self._data.multi_label and "|" in cell and all(map(self._name, cell.split("|"))):
            return f"the correction {cell!r} names several classes, and each text of the data has one."
        typed = next((part for part in self._parts(cell) if self._name(part) is None), cell)
        names = list(self._names.values())
        hint = nearest(typed, names) or nearest(typed.casefold(), [*names, CONFIRM, DROP])
        return (
            f"the correction {typed[:60]!r} is no class of the data.{hint} Write one of {quoted(names, 20)}; "
            f"{CONFIRM!r} to confirm the label; {DROP!r} to leave the row out; or '{NEW_CLASS} NAME' for a new class."
        )

    def _parts(self, cell: str) -> list[str]:
        if not self._data.multi_label or label_key(cell) in self._names:
            return [cell]
        value = cell_value(cell)
        parts = map(cell_text, value) if isinstance(value, list) else cell.replace(self._separator, "|").split("|")
        return [part.strip() for part in parts if part.strip()]

    def _name(self, part: str) -> str | None:
        known = self._names.get(label_key(part)) or self._names.get(label_key(_declared_class(part)))
        if known or (value := _number(part)) is None:
            return known
        # A spreadsheet shows 1.50 as 1.5, or as 1,5.
        equal = [name for name in self._names.values() if _number(name) == value]
        return equal[0] if len(equal) == 1 else None

    def _is_word(self, cell: str, word: str) -> bool:
        key = label_key(cell)
        return key in (word, f"({word})") and key not in self._names


def _declared_class(part: str) -> str:
    return tidy(part[len(NEW_CLASS) :]) if part.casefold().startswith(NEW_CLASS) else ""


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _verdicts(
    file: Sequence[_Line], data: Dataset, finder: RowFinder, reader: _LabelReader
) -> tuple[dict[int, _Verdict], list[_Line]]:
    """One file's verdict on each row, and its corrections that match none."""
    verdicts: dict[int, _Verdict] = {}
    unmatched = []
    for line in file:
        if not line.correction:
            continue
        rows = finder.find(line.row)
        if not rows:
            unmatched.append(line)
        for row in rows:
            in_data = data.labels[row]
            shown = reader.label(line.row.label)
            verdict = _Verdict(reader.corrected(line, in_data), in_data if shown is None else shown, line.row.place)
            earlier = verdicts.setdefault(row, verdict)
            if earlier.label != verdict.label:
                raise UserError(
                    f"{earlier.place} and {verdict.place} give different corrections to {data.location(row)} of the "
                    "data, or to copies of its text that cannot be told apart. Make them agree, or empty one."
                )
    return verdicts, unmatched


def _notes(
    data: Dataset,
    lines: Sequence[_Line],
    unmatched: Sequence[_Line],
    verdicts: Mapping[int, _Verdict],
    finder: RowFinder,
    reader: _LabelReader,
) -> Iterator[str]:
    """Every way in which a person's work may not have had the effect that they meant."""
    if not any(line.correction for line in lines):
        yield "Nothing is filled in under 'correction' in --corrections."
    if unmatched:
        yield f"Corrections that were not applied or kept, since no row of the data has the text: {_places(unmatched)}."

    def has_other_label(line: _Line) -> bool:
        rows = [row for row in finder.copies(line.row) if row not in verdicts]
        return len(rows) == 1 and reader.label(line.label) != data.labels[rows[0]]

    unfilled = (line for line in lines if line.label and not line.correction and not line.given_label)
    if edited := [line for line in unfilled if len(finder.copies(line.row)) == 1 and has_other_label(line)]:
        yield (
            f"Lines whose 'label' is not the data's, and that have no correction: {_places(edited)}. Only the column "
            "'correction' is applied."
        )
    overruled = [row for row, verdict in verdicts.items() if data.labels[row] not in (verdict.shown, verdict.label)]
    if overruled:
        yield (
            f"The data's label has changed since the review in {len(overruled):,} of the corrected rows, such as "
            f"{data.location(overruled[0])}. The corrections were applied all the same."
        )
    expected = max((line.earlier_corrections for line in lines), default=0)
    earlier = [line for line in lines if line.given_label or (line.correction and line.earlier_corrections < expected)]
    present = len({(line.row.text_hash, line.row.file, tidy(line.row.row)) for line in earlier})
    if present < expected:
        yield (
            f"Corrections of earlier rounds are missing: labels.csv ended with {expected:,} of them, and the given "
            f"lines have {present:,}. Give the earlier files too, as in --corrections=first.csv,second.csv."
        )


def _places(lines: Sequence[_Line]) -> str:
    listed = "; ".join(f"{line.row.place} ({line.row.text[:40]!r})" for line in lines[:_LISTED_LINES])
    return listed if len(lines) <= _LISTED_LINES else f"{listed}; and {len(lines) - _LISTED_LINES:,} more"
