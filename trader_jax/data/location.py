"""Where a row of the user's data can be found again."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


@dataclasses.dataclass(frozen=True)
class RowLocation:
    """The place of one row in the user's data.

    Attributes:
        row: Its position as pandas counts it, from 0: `pandas.read_csv(file).iloc[row]` is this row.
        file: The file, as the user named it. None for an object in memory.
        line: Its line as a spreadsheet shows it, from 1. None where rows have no lines, as in Parquet.
        sheet: Which of several tables: a workbook's sheet, a JSON object's key, or the split of data in memory.
        index: Its label in a DataFrame's unnamed index, where that is not the position.

    Example:
        >>> print(RowLocation(7, "reviews.csv", 9))
        row 7 (reviews.csv, line 9)
    """

    row: int
    file: str | None = None
    line: int | None = None
    sheet: str | None = None
    index: str | None = None

    def __str__(self) -> str:
        named = {"sheet": self.sheet, "line": self.line, "index": self.index}
        parts = [self.file] if self.file else []
        parts += [f"{name} {value}" for name, value in named.items() if value is not None]
        return f"row {self.row} ({', '.join(parts)})" if parts else f"row {self.row}"


@dataclasses.dataclass(frozen=True, eq=False)
class TableLocations:
    """The fields of `RowLocation` for all rows of a table. With `rows` None, the rows are numbered from 0."""

    rows: Int[np.ndarray, " rows"] | None = None
    file: str | Sequence[str] | None = None
    lines: Int[np.ndarray, " rows"] | None = None
    sheet: str | None = None
    index: Sequence[str] | None = None

    def row_ids(self, length: int) -> Int[np.ndarray, " rows"]:
        return np.arange(length) if self.rows is None else self.rows

    def at(self, position: int) -> RowLocation:
        return RowLocation(
            position if self.rows is None else int(self.rows[position]),
            self.file if self.file is None or isinstance(self.file, str) else self.file[position],
            None if self.lines is None else int(self.lines[position]),
            self.sheet,
            None if self.index is None else self.index[position],
        )
