"""Converts values to and from table cells, which are always strings, and provides lazy views of columns.

A column is any sequence of cells. The views copy nothing, so a column that is stored on disk stays there.
"""

import ast
import bisect
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

_LISTS = (list, tuple, set, frozenset, np.ndarray)
_SAMPLE = 2000
Cell = TypeVar("Cell")
_PRINTED_ITEM = r"""'[^'\\]*'|"[^"\\]*"|-?\d+\.?\d*|True|False"""
# NumPy prints an array without commas, and so pandas writes it to a CSV.
_PRINTED_ARRAY = re.compile(rf"\[\s*(?:(?:{_PRINTED_ITEM})\s+)+(?:{_PRINTED_ITEM})\s*\]")


def is_nested(value: Any) -> bool:
    """Whether a value is a list or an object."""
    return not isinstance(value, str) and isinstance(value, (*_LISTS, Mapping))


def cell_text(value: Any) -> str:
    """Any value as a cell: empty if it is missing, `1` for 1.0, and JSON for a list or an object."""
    if isinstance(value, str):
        # JSON can hold half of a surrogate pair, which cannot be written as UTF-8.
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return cell_text(json.dumps(value, ensure_ascii=False, default=_plain) if is_nested(value) else str(value))


def _plain(value: Any) -> Any:
    """Converts what `json.dumps` cannot write."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return dict(value) if isinstance(value, Mapping) else cell_text(value)


def cell_value(cell: str) -> Any:
    """The list or object that a cell holds, as JSON or as Python prints it. Any other cell stays text."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    if _PRINTED_ARRAY.fullmatch(text):
        text = f"[{','.join(re.findall(_PRINTED_ITEM, text))}]"
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict):
            return value
        if is_nested(value):
            return sorted(value, key=str) if isinstance(value, set) else list(value)
    return cell


def sample_cells(cells: Sequence[str]) -> list[str]:
    """Some thousands of the cells that are not empty, from all over a column."""
    return [cell for cell in cells[:: max(1, len(cells) // _SAMPLE)] if cell.strip()]


def sample_values(cells: Sequence[str]) -> list[Any]:
    """`sample_cells`, with lists and objects parsed."""
    return list(map(cell_value, sample_cells(cells)))


class LazyCells(Sequence[Cell]):
    """Cells that are fetched by their row when they are asked for."""

    def __init__(self, length: int, fetch: Callable[[int], Cell]):
        self._rows = range(length)
        self._fetch = fetch

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        return list(map(self._fetch, self._rows[row])) if isinstance(row, slice) else self._fetch(self._rows[row])

    def __iter__(self) -> Iterator[Cell]:
        return map(self._fetch, self._rows)


def mapped(function: Callable[..., str], *columns: Sequence[str]) -> LazyCells[str]:
    """The function's value for each row of the columns."""
    return LazyCells(len(columns[0]), lambda row: function(*(cells[row] for cells in columns)))


def chained(columns: Sequence[Sequence[Cell]]) -> Sequence[Cell]:
    """Concatenates columns. The result is a lazy view unless all are lists."""
    if len(columns) == 1:
        return columns[0]
    if all(isinstance(cells, list) for cells in columns):
        return list(itertools.chain.from_iterable(columns))
    starts = list(itertools.accumulate(map(len, columns), initial=0))

    def fetch(row: int) -> Cell:
        part = bisect.bisect_right(starts, row) - 1
        return columns[part][row - starts[part]]

    return LazyCells(starts[-1], fetch)


def blank(length: int) -> LazyCells[str]:
    """A column of empty cells."""
    return LazyCells(length, lambda row: "")
