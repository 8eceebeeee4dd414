"""Tables too large for memory. They are streamed once into a memory-mapped Arrow file, and cells are read on demand."""

import bisect
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trader_jax.errors import UserError, brief

MOST_ROWS = 20_000_000
MOST_BYTES = 64 << 30
# A row has to fit in a block.
_BLOCK = 16 << 20


class Column(Sequence[str]):
    """An Arrow column as text."""

    def __init__(self, column: Any):
        self._chunks = column.chunks
        self._starts = list(itertools.accumulate(map(len, self._chunks), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[number] for number in range(len(self))[row]]
        chunk = bisect.bisect_right(self._starts, row) - 1
        return _text(self._chunks[chunk][row - self._starts[chunk]].as_py())

    def __iter__(self) -> Iterator[str]:
        return (_text(value) for chunk in self._chunks for value in chunk.to_pylist())


class Stored(NamedTuple):
    """A cell that stays on disk until `str` asks for it."""

    column: Column
    row: int

    def __str__(self) -> str:
        return self.column[self.row]


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value)


def read_large(path: Path, suffix: str, encoding: str) -> dict[str, Sequence[str]]:
    """Parquet, JSON Lines, or a CSV or TSV whose first line is its header."""
    import pyarrow

    try:
        with tempfile.NamedTemporaryFile(suffix=".arrow") as file:
            schema, batches = _batches(path, suffix, encoding)
            rows = 0
            with pyarrow.ipc.new_file(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                    rows += len(batch)
                    if rows > MOST_ROWS or file.tell() > MOST_BYTES:
                        raise UserError(f"{path} is past the limit of {MOST_ROWS:,} rows or {MOST_BYTES >> 30} GiB.")
            file.flush()
            table = pyarrow.ipc.open_file(pyarrow.memory_map(file.name)).read_all()
    except pyarrow.ArrowException as error:
        raise UserError(
            f"{path} is large, so it has to be Parquet, JSON Lines, or a regular CSV or TSV under a header, with rows "
            f"of at most {_BLOCK >> 20} MiB: {brief(error, 150)}"
        ) from None
    return {name: Column(column) for name, column in zip(table.column_names, table.columns, strict=True)}


def _batches(path: Path, suffix: str, encoding: str) -> tuple[Any, Any]:
    import pyarrow
    from pyarrow import csv, json, parquet

    if suffix == ".parquet":
        file = parquet.ParquetFile(path, pre_buffer=False)
        return file.schema_arrow, file.iter_batches(2048)
    if suffix in (".jsonl", ".ndjson", ".json"):
        reader = json.open_json(str(path), json.ReadOptions(block_size=_BLOCK))
        return reader.schema, reader
    with pyarrow.input_stream(str(path)) as stream:
        header = stream.read(1 << 16).partition(b"\n")[0]
    separator = max(",;\t|", key=lambda mark: header.count(mark.encode()))
    parsing = csv.ParseOptions(delimiter=separator, quote_char=separator != "\t" and '"', newlines_in_values=True)
    reading = csv.ReadOptions(block_size=_BLOCK, encoding=encoding)
    names = csv.open_csv(str(path), reading, parsing).schema.names
    reader = csv.open_csv(str(path), reading, parsing, csv.ConvertOptions(column_types=dict.fromkeys(names, "string")))
    return reader.schema, reader
