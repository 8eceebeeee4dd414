"""Parquet files and `datasets` objects, which are both Arrow. Class numbers become the names that the source gives."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from trader_jax.data.cells import cell_text
from trader_jax.data.readers.formats import ReadRequest, file_reader
from trader_jax.data.readers.streams import TextFile, check_rows, open_bytes
from trader_jax.data.readers.table_builder import BATCH_ROWS, TableBuilder
from trader_jax.data.table import Table, distinct_names
from trader_jax.errors import UserError
from trader_jax.runtime.processes import gathered_unequal, process_count, process_index

# On several hosts, the rows that each process reads before all processes exchange theirs.
SHARD_ROWS = 8 * BATCH_ROWS


@file_reader("parquet", ".parquet")
def read_parquet(file: TextFile, request: ReadRequest) -> Table:
    import pyarrow.parquet

    path = file.path
    with open_bytes(path) as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            check_rows(path, parquet.metadata.num_rows)
            return table_of_arrow(parquet.schema_arrow, parquet.iter_batches(BATCH_ROWS, use_threads=False), str(path))
        except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):  # An error of the operating system, not of the file's content.
                raise
            raise UserError(f"{path} is damaged or is not Parquet: {error}") from None


def table_of_arrow(schema: Any, batches: Iterable[Any], name: str) -> Table:
    """Builds a table from Arrow batches. Numbers in a `datasets.ClassLabel` column become class names."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = distinct_names(schema.names)
    classes = {
        column: listed
        for column, field in zip(names, schema.names, strict=True)
        if (listed := _class_names(features.get(field)))
    }
    builder = TableBuilder(name)
    categories = {}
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
    """The categories of a pandas column if the user ordered them. Empty if they are in pandas' default order."""
    names = tuple(map(cell_text, categories))
    return () if list(names) == sorted(names) else names


def _class_names(feature: Any) -> tuple[str, ...]:
    """The class names of a `datasets` feature that is a `ClassLabel` or a list of them. Else empty."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    return tuple(feature["names"]) if feature.get("_type") == "ClassLabel" else _class_names(feature.get("feature"))


def _named(number: Any, classes: tuple[str, ...]) -> Any:
    """The name of a class number, or of each in a list. -1 means no label."""
    if isinstance(number, list):
        return None if number == [-1] else [_named(each, classes) for each in number]
    if not isinstance(number, int) or number >= len(classes):
        return number
    return classes[number] if number >= 0 else None


def dataset_batches(dataset: Any) -> Iterator[Any]:
    """All rows of a `datasets.Dataset` as Arrow tables, in order.

    On several hosts each process reads one shard and receives the others, since the splits and the vocabulary depend
    on all rows. Every process must therefore call this.
    """
    dataset = dataset.with_format("arrow")
    processes = process_count()
    if processes == 1 or not hasattr(dataset, "num_rows"):
        yield from dataset.iter(BATCH_ROWS)
        return
    for start in range(0, dataset.num_rows, processes * SHARD_ROWS):
        block = dataset.select(range(start, min(start + processes * SHARD_ROWS, dataset.num_rows)))
        if process_index() < block.num_rows:
            own_rows = block.shard(processes, process_index(), contiguous=True)[:]
        else:
            own_rows = block[:0]
        yield from _all_gather(own_rows)


def _all_gather(own: Any) -> Iterator[Any]:
    """Sends this process's Arrow table to all processes, and yields the table of each."""
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, own.schema) as writer:
        writer.write_table(own)
    for theirs in gathered_unequal(np.frombuffer(sink.getvalue(), np.uint8)):
        yield pyarrow.ipc.open_stream(theirs.tobytes()).read_all()
