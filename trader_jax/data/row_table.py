"""Output tables with one line for each of the user's rows, such as `errors.csv` and the predictions."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from trader_jax.data.dataset import Dataset
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK

LOCATION_COLUMNS = tuple(field.name for field in dataclasses.fields(RowLocation))
_ALWAYS_SHOWN = ("row", "file", "line")


class RowTable(Sequence[dict[str, Any]]):
    """Columns of equal length, which also read as a list of rows. Without rows it still has its column names."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]):
        self.columns = columns

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> "RowTable":
        """The table of rows that all have the same keys."""
        if isinstance(rows, RowTable):
            return rows
        return cls({name: [row[name] for row in rows] for name in (rows[0] if rows else ())})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[number] for number in range(len(self))[row]]
        return {name: cells[row] for name, cells in self.columns.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))


def row_table(
    data: Dataset,
    findings: Mapping[str, Sequence[Any]],
    *,
    first: Sequence[str] = ("row", "text", "text_pair"),
    location: Collection[str] = LOCATION_COLUMNS,
    prefix: str = "data_",
) -> RowTable:
    """Builds a table of each row's text, location and other input columns, with the result columns `findings`.

    Args:
        data: The rows, in the table's order.
        findings: Columns with a cell for each row. With a `text` among them, the rows' texts are left out.
        first: The columns that come first. The findings, the location and the user's columns follow.
        location: The fields of `RowLocation` to show. `sheet` and `index` are left out where no row has one.
        prefix: Goes before the name of a user's column that is taken by a finding or by `row`. Where the user has a
            column `file`, `line`, `sheet` or `index`, it keeps its name and the location's gets `source_`.

    Example:
        >>> data = Dataset.of(["fine"], columns={"row": ["007"]})
        >>> list(row_table(data, {"doubt": [0.5]}))
        [{'row': 0, 'text': 'fine', 'doubt': 0.5, 'file': None, 'line': None, 'data_row': '007'}]
    """
    columns = dict(findings) if "text" in findings else {**_text_columns(data.texts), **findings}
    locations = [data.location(row) for row in range(len(data))] if location else []
    for name in filter(location.__contains__, LOCATION_COLUMNS):
        cells = [getattr(each, name) for each in locations]
        if name in _ALWAYS_SHOWN or any(cell is not None for cell in cells):
            taken = columns if name == "row" else {*columns, *data.columns}
            columns[_free_name(name, "source_", taken)] = cells
    for name, shown in own_column_names(data.columns, columns, prefix).items():
        columns[shown] = data.columns[name]
    return RowTable({name: columns[name] for name in (*first, *columns) if name in columns})


def own_column_names(own: Collection[str], taken: Collection[str], prefix: str = "data_") -> dict[str, str]:
    """The name under which each of the user's columns is shown, beside result columns of the `taken` names."""
    names: dict[str, str] = {}
    for name in own:
        names[name] = _free_name(name, prefix, {*taken, *own, *names.values()}) if name in taken else name
    return names


def row_identities(data: Dataset, record: type) -> list[dict[str, Any]]:
    """Each row's text, location and other input columns, under names that no field of the dataclass `record` has."""
    fields = {field.name: [None] * len(data) for field in dataclasses.fields(record)}
    table = row_table(data, fields, first=("text", "text_pair"))
    return list(RowTable({name: cells for name, cells in table.columns.items() if name not in fields}))


def location_column(names: Iterable[str], field: str) -> str | None:
    """The name that `row_table` gave to a field of the location. It comes before any user's column like it."""
    return next((name for name in names if re.fullmatch(f"(source_)*{field}", name)), None)


def _text_columns(texts: Sequence[str]) -> dict[str, Sequence[Any]]:
    parts = [text.partition(PAIR_MARK) for text in texts]
    columns: dict[str, Sequence[Any]] = {"text": [text for text, _, _ in parts]}
    if any(mark for _, mark, _ in parts):
        columns["text_pair"] = [pair.replace(PAIR_MARK, "\n") for _, _, pair in parts]
    return columns


def _free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name
