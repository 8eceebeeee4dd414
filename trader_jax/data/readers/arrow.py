"""Parquet files and `datasets` objects, which are both Arrow. Class numbers become the names that the source gives."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from trader_jax.data.cells import cell_text
from trader_jax.data.readers.storing import BATCH_ROWS, TableBuilder
from trader_jax.data.readers.streams import check_rows, open_bytes
from trader_jax.data.table import Table, distinct_names
from trader_jax.errors import UserError


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            check_rows(path, file.metadata.num_rows)
            return table_of_arrow(file.schema_arrow, file.iter_batches(BATCH_ROWS, use_threads=False), str(path))
        except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):  # The disk's fault, not the file's.
                raise
            raise UserError(f"{path} is damaged or is not Parquet: {error}") from None


def table_of_arrow(schema: Any, batches: Iterable[Any], name: str) -> Table:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = distinct_names(schema.names)
    classes = {
        column: listed
        for column, field in zip(names, schema.names, strict=True)
        if (listed := _class_names(features.get(field)))
    }
    builder, categories = TableBuilder(name), {}
    for batch in batches:
        columns = {}
        for column, array in zip(names, batch.columns, strict=True):
            values = array.to_pylist()
            columns[column] = [_named(value, classes[column]) for value in values] if column in classes else values
            if schema.pandas_metadata and hasattr(array, "dictionary"):
                categories[column] = chosen_order(array.dictionary.to_pylist())
        builder.add_values(columns)
    return builder.table(classes=categories | classes)


def chosen_order(categories: Sequence[Any]) -> tuple[str, ...]:
    """The categories of a pandas column. None if they are merely sorted, as pandas leaves them."""
    names = tuple(map(cell_text, categories))
    return () if list(names) == sorted(names) else names


def _class_names(feature: Any) -> tuple[str, ...]:
    """Those of a `ClassLabel`, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    return tuple(feature["names"]) if feature.get("_type") == "ClassLabel" else _class_names(feature.get("feature"))


def _named(number: Any, classes: tuple[str, ...]) -> Any:
    """-1 is the mark of no label."""
    if isinstance(number, list):
        return None if number == [-1] else [_named(each, classes) for each in number]
    if not isinstance(number, int) or number >= len(classes):
        return number
    return classes[number] if number >= 0 else None
