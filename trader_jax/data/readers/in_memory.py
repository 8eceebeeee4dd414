"""Data in memory: DataFrames, `datasets` objects, dicts and lists. The user's object is only read."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trader_jax.config.data import column_name
from trader_jax.data.cells import cell_text
from trader_jax.data.readers.arrow import chosen_order, dataset_batches, table_of_arrow
from trader_jax.data.readers.formats import ReadRequest
from trader_jax.data.readers.json_records import table_of_records
from trader_jax.data.readers.parts import read_parts, split_of
from trader_jax.data.readers.streams import check_rows
from trader_jax.data.readers.table_builder import BATCH_ROWS, TableBuilder
from trader_jax.data.table import SplitTables, Table, distinct_names, one_table
from trader_jax.errors import UserError, quoted


def read_object(
    data: Any, name: str, request: ReadRequest, read_part: Callable[[Any, str], SplitTables]
) -> SplitTables:
    """Reads an object as one table, or a dict of splits as several. `read_part` reads each value of such a dict."""
    if isinstance(data, Mapping) and _holds_splits(data, request):
        readers = {str(key): functools.partial(read_part, part, f"{name} ({key})") for key, part in data.items()}
        return read_parts(readers, name, request)
    return one_table(_table(data, name))


def _is_pandas(data: Any, *kinds: str) -> bool:
    """Tests for a pandas class without importing pandas, which is slow."""
    pandas = sys.modules.get("pandas")
    return bool(pandas) and isinstance(data, tuple(getattr(pandas, kind) for kind in kinds))


def _holds_splits(data: Mapping[Any, Any], request: ReadRequest) -> bool:
    """Whether a dict maps split names to tables, rather than column names to cells."""
    if any(hasattr(part, "column_names") or _is_pandas(part, "DataFrame") for part in data.values()):
        return True
    keys = list(map(str, data))
    are_tables = all(isinstance(part, Mapping | str | os.PathLike) for part in data.values())
    if not keys or any(map(request.is_name, keys)):
        return False
    return any(map(split_of, keys)) if are_tables else all(map(split_of, keys))


def _table(data: Any, name: str) -> Table:
    if _is_pandas(data, "DataFrame"):
        return _table_of_frame(data, name)
    if hasattr(data, "with_format") and data.features:
        check_rows(name, getattr(data, "num_rows", 0))
        return table_of_arrow(data.features.arrow_schema, dataset_batches(data), name)
    if isinstance(data, Mapping):
        return _table_of_columns(list(data.items()), name)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        import pyarrow

        table = pyarrow.table(data)
        return table_of_arrow(table.schema, table.to_batches(BATCH_ROWS), name)
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        return table_of_records(_values(data), name)
    raise UserError(
        f"{name} is of type {type(data).__name__}. Give a path, a DataFrame, a datasets object, a dict or a list."
    )


def _table_of_frame(frame: Any, name: str) -> Table:
    """A named index becomes a column. An unnamed one is kept only as each row's location."""
    named = {place: level for place, level in enumerate(frame.index.names) if level not in (None, "")}
    columns = [(level, frame.index.get_level_values(place)) for place, level in named.items() if level not in frame]
    table = _table_of_columns([*columns, *frame.items()], name)
    if len(named) == frame.index.nlevels or frame.index.equals(sys.modules["pandas"].RangeIndex(len(frame))):
        return table
    return table.located(index=list(map(cell_text, _values(frame.index))))


def _table_of_columns(columns: list[tuple[Any, Any]], name: str) -> Table:
    keys = [column_name(key) for key, _ in columns]
    named = dict(zip(distinct_names(keys), (cells for _, cells in columns), strict=True))
    values = {column: _values(cells) for column, cells in named.items()}
    if len({len(cells) for cells in values.values()}) > 1:
        lengths = quoted(f"{column}: {len(cells)}" for column, cells in values.items())
        raise UserError(f"The columns of {name} differ in length: {lengths}.")
    builder = TableBuilder(name)
    builder.add_values(values)
    kinds: dict[str, Any] = {column: getattr(cells, "dtype", object) for column, cells in named.items()}
    classes = {column: chosen_order(kind.categories) for column, kind in kinds.items() if hasattr(kind, "categories")}
    return builder.table(classes=classes)


def _values(cells: Any) -> list[Any]:
    """A column's values, with None in place of `pandas.NA` and `pandas.NaT`."""
    if isinstance(cells, str) or not isinstance(cells, Iterable):
        return [cells]
    values = cells.tolist() if hasattr(cells, "tolist") else list(cells.values() if isinstance(cells, dict) else cells)
    pandas = sys.modules.get("pandas")
    return [None if value is pandas.NA or value is pandas.NaT else value for value in values] if pandas else values
