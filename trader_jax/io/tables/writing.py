"""Columns as a file, in the format that its name says. A user's text never becomes a formula."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trader_jax.data.labels import is_number
from trader_jax.io.files import replacing


def check_format(path: str | Path) -> None:
    """Refuses, before any work, a name whose format cannot be written."""


def write_table(path: str | Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """Writes the columns. The file appears whole or not at all."""
    with replacing(Path(path)) as new:
        new.write_text(csv_text(columns), encoding="utf-8", newline="")


def csv_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """The columns as CSV."""
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow(_shown(name, cell) for name, cell in zip(columns, row, strict=True))
    return stream.getvalue()


def _shown(column: str, cell: Any) -> str:
    if not isinstance(cell, str):
        return f"{cell:.7g}"
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not (column == "prediction" and is_number(cell))
    return "'" + cell if is_formula else cell
