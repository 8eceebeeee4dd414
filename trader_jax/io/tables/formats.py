"""A table of named columns, from a file or from `datasets`. Every cell is text, so `NA` and `123` stay as typed."""

import contextlib
import gzip
import io
import json
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trader_jax.data.table import LABEL_NAMES, TEXT_NAMES, Table, column_key
from trader_jax.errors import UserError, quoted
from trader_jax.io.tables import delimited
from trader_jax.io.tables.delimited import Grid
from trader_jax.io.tables.large import Column, read_large

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
# How far down a header may stand, under titles and notes.
_HEADER_DEPTH = 20
# More than this, once decompressed, is streamed to disk. A workbook cannot be, and is refused.
BYTES_IN_MEMORY = 256 << 20


def file_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, encoding: str = "utf-8", expected: Iterable[str] = ()) -> Table:
    """Reads one file. `expected` column names help to find a header under a title."""
    suffix = file_format(path)
    if not path.is_file():
        raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is not a file.")
    if suffix not in SUFFIXES:
        raise UserError(f"{path} is not a table that can be read. Its name should end in one of {quoted(SUFFIXES)}.")
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(BYTES_IN_MEMORY + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged or is not gzip: {error}") from None
    if _unpacked_size(content, suffix) > BYTES_IN_MEMORY:
        del content
        if suffix == ".xlsx":
            raise UserError(f"{path} unpacks to over {BYTES_IN_MEMORY >> 20} MiB, a workbook's limit. Save it as CSV.")
        return Table(str(path), read_large(path, suffix, encoding))
    if suffix == ".parquet":
        return _read_parquet(content, str(path))
    known = TEXT_NAMES | LABEL_NAMES | {column_key(name) for name in expected}
    if suffix == ".xlsx":
        return _from_grid(_read_sheet(content, str(path), known), str(path), known)
    text = decode(content, encoding, path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _from_records(_read_json(text, str(path)), str(path))
    return _from_grid(delimited.parse(text, str(path), tabs=suffix != ".csv"), str(path), known)


def _unpacked_size(content: bytes, suffix: str) -> int:
    """What a damaged file is, its reader says."""
    with contextlib.suppress(zipfile.BadZipFile, ValueError, OSError):
        if suffix == ".xlsx":
            return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if suffix == ".parquet":
            import pyarrow.parquet

            facts = pyarrow.parquet.read_metadata(io.BytesIO(content))
            return sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
    return len(content)


def from_dataset(dataset: Any, name: str) -> Table:
    """Converts a `datasets.Dataset`. Class numbers become their names, and -1 stays as the mark of no label."""
    columns: dict[str, Sequence[str]] = {}
    table = dataset.with_format("arrow")[:]
    for column in dataset.column_names:
        if table[column].nbytes > BYTES_IN_MEMORY // 4 and "string" in str(table[column].type):
            columns[column] = Column(table[column])
            continue
        names, values = getattr(dataset.features[column], "names", None), table[column].to_pylist()
        columns[column] = [names[value] if names and value not in (None, -1) else _cell(value) for value in values]
    return Table(name, columns)


def decode(content: bytes, encoding: str, path: Path) -> str:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise UserError(f"--encoding={encoding} is not a known encoding.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text[:100]:
        raise UserError(
            f"{path} is not {encoding} text. Name its encoding, such as --encoding=cp1252 or --encoding=utf-16."
        )
    return text


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # JSON can hold half of a surrogate pair, which no file can.
    return str(value).encode(errors="replace").decode()


def _read_parquet(content: bytes, name: str) -> Table:
    import datasets
    import pyarrow.parquet

    try:
        return from_dataset(datasets.Dataset(pyarrow.parquet.read_table(io.BytesIO(content))), name)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{name} is damaged or is not Parquet: {error}") from None


def _read_sheet(content: bytes, name: str, known: frozenset[str]) -> Grid:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError, zlib.error) as error:
        raise UserError(f"{name} is damaged or is not an Excel workbook: {error}") from None
    sheets = {
        sheet.title: [(number, list(map(_cell, row))) for number, row in enumerate(sheet.values, 1)]
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    filled = {title: grid for title, grid in sheets.items() if any(any(cells) for _, cells in grid)}
    headed = {
        title: grid
        for title, grid in filled.items()
        if any(_names_in(cells, known) for _, cells in grid[:_HEADER_DEPTH])
    }
    if len(headed or filled) > 1:
        raise UserError(f"{name} has data on several sheets ({quoted(headed or filled)}). Save each as its own file.")
    return next(iter((headed or filled).values()), [])


def _read_json(text: str, name: str) -> list[Any]:
    """The records of JSON Lines, of an array, or of a table as pandas writes it."""
    decoder, space, values = json.JSONDecoder(), re.compile(r"\s*"), []
    position = len(text) - len(text.lstrip())
    try:
        while position < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
            position += len(space.match(text, position)[0])  # type: ignore[index]
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if len(values) != 1 or not isinstance(whole := values[0], dict | list):
        return values
    if isinstance(whole, list):
        return whole
    if isinstance(whole.get("columns"), list) and all(isinstance(row, list) for row in whole.get("data", [None])):
        return [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
    nested = {key: rows for key, rows in whole.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)}
    if len(nested) > 1:
        raise UserError(f"{name} holds several lists of rows ({quoted(nested)}). Save each as its own file.")
    if nested or not all(isinstance(column, dict | list) for column in whole.values()):
        return next(iter(nested.values()), values)
    rows: dict[Any, dict[str, Any]] = {}
    for column, cells in whole.items():
        for index, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(index, {})[column] = cell
    return list(whole.values()) if all(map(str.isdigit, whole)) else list(rows.values())


def _from_records(records: list[Any], name: str) -> Table:
    spellings: dict[str, str] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise UserError(f'{name}, record {number}: expected an object such as {{"text": ..., "label": ...}}.')
        rows.append({spellings.setdefault(column_key(key), key.strip()): value for key, value in record.items()})
    if not spellings:
        raise UserError(f"{name} has no rows.")
    return Table(name, {column: [_cell(row.get(column)) for row in rows] for column in spellings.values()})


def _names_in(cells: list[str], known: frozenset[str]) -> int:
    return sum(column_key(cell) in known for cell in cells)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _from_grid(grid: Grid, name: str, known: frozenset[str]) -> Table:
    rows = [(line, cells) for line, cells in grid if _filled(cells)]
    if not rows:
        raise UserError(f"{name} has no rows.")
    header, start = _find_header([cells for _, cells in rows], known)
    names = _distinct_names(header)
    keys = list(map(column_key, header))
    # In one column, a quoted empty text is a row. Elsewhere an empty row is a spreadsheet's spacing.
    first_line = rows[start][0] if start < len(rows) else math.inf
    kept = [row for row in grid if row[0] >= first_line and (_filled(row[1]) or (len(names) == 1 and len(row[1]) == 1))]
    body = []
    for line, cells in kept:
        if _filled(cells[len(names) :]):
            raise UserError(
                f"{name}, line {line}: {len(cells)} cells under {len(names)} columns. "
                "A text that holds the separator has to stand in quotes."
            )
        # Files that were joined repeat their header.
        if len(names) == 1 or column_key(cells[-1]) != keys[-1] or list(map(column_key, cells)) != keys:
            body.append(cells + [""] * (len(names) - len(cells)))
    if not body:
        raise UserError(f"{name} has a header but no rows.")
    return Table(name, {column: [cells[index] for cells in body] for index, column in enumerate(names)})


def _find_header(rows: list[list[str]], known: frozenset[str]) -> tuple[list[str], int]:
    """The header and the index of the first row under it. A file without one gets the names 1, 2 and so on."""
    top = rows[:_HEADER_DEPTH]
    usual = Counter(map(_filled, rows[:200])).most_common(1)[0][0]
    enough = min(usual, 2)

    def is_data(index: int) -> bool:
        """A label comes again further down its column, and a column's name does not."""
        below = [cells for cells in rows[index + 1 : index + 1000] if cells != rows[index]]
        cells = enumerate(rows[index])
        return any(cell.strip() and any(other[at : at + 1] == [cell] for other in below) for at, cell in cells)

    named = [index for index, cells in enumerate(top) if _filled(cells) >= enough and _names_in(cells, known)]
    wide = [index for index, cells in enumerate(top) if _filled(cells) >= max(enough, usual - 1)] or [0]
    for index in sorted(named, key=lambda index: -_names_in(top[index], known)):
        if not any(map(is_data, (earlier for earlier in wide if earlier < index))):
            return top[index], index + 1
    first = wide[0]
    if is_data(first) or any(len(cell.split()) > 5 for cell in top[first]):
        return [str(number) for number in range(1, len(top[first]) + 1)], first
    return top[first], first + 1


def _distinct_names(header: list[str]) -> list[str]:
    names = [cell.strip() or f"Unnamed: {index}" for index, cell in enumerate(header)]
    counts = Counter(map(column_key, names))
    return [f"{name} ({index})" if counts[column_key(name)] > 1 else name for index, name in enumerate(names, 1)]
