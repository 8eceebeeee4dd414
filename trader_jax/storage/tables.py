"""Writes columns as CSV, TSV, Excel, JSON or Parquet, and reads a work folder's tables back.

A user's text is never written in a way that a spreadsheet would run as a formula.
"""

import csv
import gzip
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from trader_jax.data.cells import cell_text, is_nested
from trader_jax.data.labels import is_number
from trader_jax.data.readers.delimited import allow_long_cells
from trader_jax.data.readers.formats import file_format
from trader_jax.data.readers.formulas import escape_formula, unescape_formula
from trader_jax.data.row_table import RowTable, location_column
from trader_jax.errors import UserError, quoted
from trader_jax.runtime.files import replacing

Columns = Mapping[str, Sequence[Any]]

# CSV under one of these names would mislead whoever opens it. Any other name that is not in `_WRITERS` gets CSV.
_OTHER_FORMATS = re.compile(
    r"\.(xls[mb]?|ods|numbers|docx?|pdf|html?|xml|md|ya?ml|arrow|feather|pq|orc|avro|pkl|pickle|np[yz]|h5|hdf5?"
    r"|db|sqlite3?|sav|dta|rds|zip|bz2|xz|zst|lz4|7z|tar|tgz)"
)
_TEXT_COLUMNS = ("text", "text_pair")
_SHEET_ROWS = 1_048_575
_SHEET_CELL = 32_767
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# Excel keeps 15 digits, and would drop the zeros of 007.
_SHEET_NUMBER = re.compile(r"(?=.{1,15}$)(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])")
Rows = Sequence[Mapping[str, Any]]


def _float_or_none(cell: str) -> float | None:
    return float(cell) if cell else None


def _int_if_whole(cell: str) -> int | str | None:
    return int(cell) if cell.isdecimal() else cell or None


# The findings that are not text. A user's column is always text, whatever its name and its cells.
_FINDING_TYPES: dict[str, dict[str, Callable[[str], Any]]] = {
    "errors.csv": {"confidence": _float_or_none},
    "labels.csv": {
        "doubt": _float_or_none,
        "flagged": "True".__eq__,
        "random_sample": _int_if_whole,
        "earlier_corrections": _int_if_whole,
    },
}


def check_format(path: str | Path) -> None:
    """Refuses, before any work, a name that promises a format which cannot be written."""
    if _OTHER_FORMATS.fullmatch(suffix := file_format(Path(path))):
        raise UserError(f"{path}: {suffix} cannot be written. End the name in one of {quoted(_WRITERS)}, or add .gz.")


def write_table(path: str | Path, columns: Columns) -> None:
    """Writes columns of texts, numbers, lists or None. The file appears whole or not at all.

    Args:
        path: Its name ends in `.csv`, `.tsv`, `.xlsx`, `.jsonl`, `.json` or `.parquet`, and perhaps `.gz`.
        columns: The cells of each column.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_table(f"{folder}/out.jsonl", {"text": ["fine"], "p": [0.5]})
        ...     Path(folder, "out.jsonl").read_text()
        '{"text": "fine", "p": 0.5}\\n'
    """
    path = Path(path)
    check_format(path)
    write = _WRITERS.get(file_format(path), _WRITERS[".csv"])
    with replacing(path) as new, (gzip.open if path.suffix.lower() == ".gz" else open)(new, "wb") as file:
        write(file, {name: list(map(_plain, cells)) for name, cells in columns.items()})


def csv_text(columns: Columns, separator: str = ",") -> str:
    """The columns as CSV. A text that a spreadsheet would run as a formula gets an apostrophe before it."""
    stream = io.StringIO()
    _write_rows(stream, columns, separator)
    return stream.getvalue()


def _write_rows(stream: IO[str], columns: Columns, separator: str) -> None:
    writer = csv.writer(stream, delimiter=separator)
    writer.writerow(map(escape_formula, columns))
    writer.writerows(zip(*(_csv_cells(name, cells) for name, cells in columns.items()), strict=True))


def _write_separated(file: IO[bytes], columns: Columns, separator: str) -> None:
    with io.TextIOWrapper(file, "utf-8", newline="") as stream:
        _write_rows(stream, columns, separator)


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, str):
        return cell_text(cell)
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _holds_numbers(name: str, cells: Sequence[Any]) -> bool:
    """Whether a column of strings, such as labels or one of the user's own, holds only numbers."""
    texts = (cell for cell in cells if isinstance(cell, str) and cell)
    return name not in _TEXT_COLUMNS and all(is_number(cell) and not cell.startswith("+") for cell in texts)


def _csv_cells(name: str, cells: Sequence[Any]) -> Iterator[str]:
    may_be_number = name == "prediction" or _holds_numbers(name, cells)

    def shown(cell: Any) -> str:
        if isinstance(cell, str):
            return cell if may_be_number and is_number(cell) else escape_formula(cell)
        return f"{cell:.7g}" if isinstance(cell, float | np.floating) else cell_text(cell)

    return map(shown, cells)


def _records(columns: Columns) -> Iterator[str]:
    rows = zip(*columns.values(), strict=True)
    return (json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False, default=cell_text) for row in rows)


def _write_parquet(file: IO[bytes], columns: Columns) -> None:
    import pyarrow.parquet

    def array(cells: Sequence[Any]) -> Any:
        try:
            return pyarrow.array(cells)
        except (pyarrow.ArrowException, OverflowError):  # A Parquet column has one type.
            return pyarrow.array(list(map(cell_text, cells)))

    pyarrow.parquet.write_table(pyarrow.table({name: array(cells) for name, cells in columns.items()}), file)


def _write_workbook(file: IO[bytes], columns: Columns) -> None:
    import openpyxl

    shown = [[name, *_sheet_cells(name, cells)] for name, cells in columns.items()]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def typed(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = openpyxl.cell.WriteOnlyCell(sheet, _NOT_IN_XML.sub(lambda mark: f"_x{ord(mark[0]):04X}_", value))
        cell.data_type = "s"  # Else =1+1 would be a formula, and #N/A an error.
        return cell

    for row in zip(*shown, strict=True):
        sheet.append(list(map(typed, row)))
    content = io.BytesIO()
    book.save(content)
    file.write(content.getbuffer())


def _sheet_cells(name: str, cells: Sequence[Any]) -> list[Any]:
    values = [cell_text(cell) if is_nested(cell) else cell for cell in cells]
    texts = [value for value in values if isinstance(value, str) and value]
    if len(values) > _SHEET_ROWS or max(map(len, texts), default=0) > _SHEET_CELL:
        raise UserError(
            f"A workbook holds {_SHEET_ROWS:,} rows and {_SHEET_CELL:,} characters a cell, and column {name!r} "
            "needs more. Write .csv or .parquet."
        )
    if name in _TEXT_COLUMNS or not all(map(_SHEET_NUMBER.fullmatch, texts)):
        return values
    return [json.loads(value or "null") if isinstance(value, str) else value for value in values]


def _write_lines(file: IO[bytes], columns: Columns) -> None:
    file.writelines(f"{record}\n".encode() for record in _records(columns))


_WRITERS: dict[str, Callable[[Any, Columns], object]] = {
    ".csv": lambda file, columns: _write_separated(file, columns, ","),
    ".tsv": lambda file, columns: _write_separated(file, columns, "\t"),
    ".xlsx": _write_workbook,
    ".jsonl": _write_lines,
    ".ndjson": _write_lines,
    ".json": lambda file, columns: file.write(("[\n" + ",\n".join(_records(columns)) + "\n]\n").encode()),
    ".parquet": _write_parquet,
}


def table_text(name: str, rows: Rows) -> str:
    """The rows as JSON Lines or CSV, as the file's name says."""
    if name.endswith(".jsonl"):
        return "".join(json.dumps(row) + "\n" for row in rows)
    return csv_text(RowTable.of(rows).columns)


def read_rows(path: Path) -> Rows:
    """The rows that `table_text` was given for this file."""
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        allow_long_cells()
        lines = [list(map(unescape_formula, cells)) for cells in csv.reader(file) if cells]
    names = lines[0] if lines else []
    types = {"row": int, **_FINDING_TYPES.get(path.name, {})}
    if file_column := location_column(names, "file"):
        types[file_column] = lambda cell: cell or None
    if file_column and (line_column := location_column(names, "line")):
        types[line_column] = _int_if_whole
    return RowTable(
        {name: [types.get(name, str)(cells[place]) for cells in lines[1:]] for place, name in enumerate(names)}
    )
