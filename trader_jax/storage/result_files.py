"""The tables of a work folder as text, and read back with the types that they had."""

import csv
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trader_jax.data.readers.delimited import allow_long_cells
from trader_jax.data.readers.formulas import unescape_formula
from trader_jax.data.row_table import RowTable, location_column
from trader_jax.storage.tables import csv_text

Rows = Sequence[Mapping[str, Any]]

# The findings that are not text. A user's column is always text, whatever its name and its cells.
_FINDING_TYPES: dict[str, dict[str, Callable[[str], Any]]] = {
    "errors.csv": {"confidence": float},
    "labels.csv": {"doubt": float, "flagged": "True".__eq__},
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
        types[line_column] = lambda cell: int(cell) if cell.isdecimal() else cell or None
    return RowTable(
        {name: [types.get(name, str)(cells[place]) for cells in lines[1:]] for place, name in enumerate(names)}
    )
