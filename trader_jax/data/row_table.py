"""The one layout of every table that has a line for each of the user's rows."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from trader_jax.data.dataset import Dataset
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK

LOCATION_COLUMNS = tuple(field.name for field in dataclasses.fields(RowLocation))


class RowTable(Sequence[dict[str, Any]]):
    """Columns of equal length, which also read as a list of rows. Without rows it still has its column names."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]):
        self.columns = columns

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
    """Puts each row's text, location and own columns beside what was found about it.

    Args:
        data: The rows, in the table's order.
        findings: Columns with a cell for each row. They replace the text columns of the same name.
        first: The columns that come first. The findings, the location and the user's columns follow.
        location: The fields of `RowLocation` to show. One that no row has is left out.
        prefix: Goes before the name of a user's column that is taken by a finding or by `row`. Where the user has a
            column `file`, `line`, `sheet` or `index`, it keeps its name and ours gets `source_`.

    Example:
        >>> data = Dataset.of(["fine"], columns={"row": ["007"]})
        >>> list(row_table(data, {"doubt": [0.5]}))
        [{'row': 0, 'text': 'fine', 'doubt': 0.5, 'data_row': '007'}]
    """
    columns = {**_text_columns(data.texts), **findings}
    locations = [data.location(row) for row in range(len(data))] if location else []
    for name in filter(location.__contains__, LOCATION_COLUMNS):
        cells = [getattr(each, name) for each in locations]
        if name == "row":
            columns[name] = cells
        elif any(cell is not None for cell in cells):
            columns[_free_name(name, "source_", {*columns, *data.columns})] = cells
    for name, own in data.columns.items():
        columns[_free_name(name, prefix, {*columns, *data.columns}) if name in columns else name] = own
    return RowTable({name: columns[name] for name in (*first, *columns) if name in columns})


def _text_columns(texts: Sequence[str]) -> dict[str, Sequence[Any]]:
    parts = [text.partition(PAIR_MARK) for text in texts]
    columns: dict[str, Sequence[Any]] = {"text": [text for text, _, _ in parts]}
    if any(mark for _, mark, _ in parts):
        columns["text_pair"] = [pair for _, _, pair in parts]
    return columns


def _free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name
