"""JSON and JSON Lines, and the same shapes in memory: records, columns, or lists of them under names."""

import array
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trader_jax.data.cells import is_nested
from trader_jax.data.readers.formats import ReadRequest, file_reader
from trader_jax.data.readers.parts import read_parts, split_of
from trader_jax.data.readers.streams import MAX_BYTES_AT_ONCE, TextFile
from trader_jax.data.readers.table_builder import TableBuilder, batches
from trader_jax.data.table import SplitTables, Table, column_key, distinct_names, one_table
from trader_jax.errors import UserError

_SPACE = re.compile(r"[\s\ufeff]*")


@file_reader("json", ".json", ".jsonl", ".ndjson")
def read_json(file: TextFile, request: ReadRequest) -> SplitTables:
    """Reads JSON Lines, an array, a table as pandas writes it, or an object that holds arrays."""
    name = str(file.path)
    starts = array.array("q")
    values = _values(file, starts)
    first = list(itertools.islice(values, 2))
    if len(first) != 1 or not is_nested(first[0]):
        file.check_length(quotes=False, header=False)
        return one_table(table_of_records(itertools.chain(first, values), name).located(lines=np.asarray(starts)))
    document = first[0]
    if isinstance(document, list):
        return one_table(table_of_records(document, name))
    if isinstance(document.get("columns"), list) and all(isinstance(row, list) for row in document.get("data", [None])):
        names = distinct_names(list(map(str, document["columns"])))
        return one_table(table_of_records((dict(zip(names, row, strict=False)) for row in document["data"]), name))
    if any(column_key(key) in {"text", *request.expected} and isinstance(document[key], str) for key in document):
        return one_table(table_of_records([document], name))
    parts: dict[str, Callable[[], SplitTables]] = {
        key: functools.partial(_read_part, rows, name, key)
        for key, rows in document.items()
        if isinstance(rows, list) and rows and (isinstance(rows[0], dict) or _are_splits(document, request))
    }
    if parts:
        others = [key for key, value in document.items() if isinstance(value, list) and key not in parts]
        return read_parts(parts, name, request, unreadable=others, in_file=True)
    if not all(map(is_nested, document.values())):
        return one_table(table_of_records([document], name))
    return one_table(table_of_records(_rows_of_objects(document, request), name))


def _are_splits(document: Mapping[str, Any], request: ReadRequest) -> bool:
    """Whether the object's keys name splits, such as `train` and `test`, rather than columns."""
    return "train" in map(split_of, document) and not any(map(request.is_name, document))


def _read_part(rows: list[Any], name: str, key: str) -> SplitTables:
    return one_table(table_of_records(rows, f"{name} ({key})").located(sheet=key))


def _rows_of_objects(document: dict[str, Any], request: ReadRequest) -> Iterable[Any]:
    """An object of objects holds rows under their ids, or else columns under their names."""
    inner: Any = next(iter(document.values()), {})
    has_names = isinstance(inner, dict) and any(map(request.is_name, inner)) and not any(map(request.is_name, document))
    if has_names or (
        all(map(str.isdigit, document)) and not (isinstance(inner, dict) and all(map(str.isdigit, inner)))
    ):
        return document.values()
    rows: dict[Any, dict[str, Any]] = {}
    for column, cells in document.items():
        for index, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(index, {})[column] = cell
    return rows.values()


def _values(file: TextFile, starts: array.array) -> Iterator[Any]:
    """The file's JSON values. The line on which each one starts is appended to `starts`."""
    for number, value in _numbered_values(file):
        starts.append(number)
        yield value


def _numbered_values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value with its line number. Reads JSON Lines until a line is not a whole value."""
    lines = file.lines()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (json.JSONDecodeError, RecursionError):
            yield from _multiline_values(itertools.chain([line], lines), number, str(file.path))


def _multiline_values(lines: Iterable[str], first_line: int, name: str) -> Iterator[tuple[int, Any]]:
    """Parses the rest of the file as JSON values that may span lines."""
    kept = []
    length = 0
    for line in lines:
        kept.append(line)
        length += len(line)
        if length > MAX_BYTES_AT_ONCE:
            raise UserError(
                f"{name}, line {first_line}: not a whole JSON value. Over {MAX_BYTES_AT_ONCE >> 20} MiB, a file "
                "has to be JSON Lines, with one record on each line."
            )
    text = "".join(kept)
    decoder = json.JSONDecoder()
    position = 0
    del kept
    number = first_line
    counted = 0
    try:
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            number += text.count("\n", counted, position)
            counted = position
            value, position = decoder.raw_decode(text, position)
            yield number, value
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{name}, line {first_line}: the JSON is nested too deeply.") from None


def table_of_records(records: Iterable[Any], name: str) -> Table:
    """Builds a table from dicts, lists of cells or strings. Keys that differ only in case share a column."""
    builder = TableBuilder(name)
    spellings = dict[str, str]()

    @functools.lru_cache(maxsize=1024)
    def names_of(keys: tuple[Any, ...]) -> list[str]:
        return [spellings.setdefault(column_key(key), key) for key in distinct_names(list(map(str, keys)))]

    for batch in batches(enumerate(records, 1)):
        fields = [_fields(record, number, name) for number, record in batch]
        rows = [dict(zip(names_of(tuple(record)), record.values(), strict=True)) for record in fields]
        builder.add_values({column: [row.get(column) for row in rows] for column in spellings.values()})
    return builder.table()


def _fields(record: Any, number: int, name: str) -> Mapping[Any, Any]:
    if isinstance(record, Mapping):
        return record
    # `record != record` holds for NaN, which pandas uses for a missing text.
    if isinstance(record, str) or record is None or record != record:
        return {"text": record}
    if isinstance(record, Sequence):
        return dict(zip(getattr(record, "_fields", itertools.count(1)), record, strict=False))
    raise UserError(f'{name}, record {number}: expected a text, or an object such as {{"text": ..., "label": ...}}.')
