"""Collects the rows that a reader produces: in lists, and past a memory budget in a memory-mapped Arrow file.

Every reader uses `TableBuilder`, so a table's size decides only where it is stored, and never how it is parsed.
"""

import functools
import itertools
import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

from trader_jax.data.cells import LazyCells, cell_text, chained, is_nested
from trader_jax.data.readers.streams import check_rows
from trader_jax.data.table import Table
from trader_jax.errors import UserError

BYTES_IN_MEMORY = 256 << 20
MAX_BYTES = 64 << 30
BATCH_ROWS = 2048
# Python's memory overhead for each string in a list.
_CELL_BYTES = 57
Row = TypeVar("Row")


def batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """The rows in lists of `BATCH_ROWS`."""
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, BATCH_ROWS)):
        yield batch


class TableBuilder:
    """Takes a table's rows batch by batch. A column may be missing from any batch."""

    def __init__(self, name: str):
        self.name = name
        self.rows = 0
        self._chunks: dict[str, list[Sequence[str]]] = {}
        self._nested: set[str] = set()
        self._bytes = 0

    def add_values(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Adds values of any type."""
        self._nested.update(name for name, values in columns.items() if any(map(is_nested, values)))
        self.add({name: list(map(cell_text, values)) for name, values in columns.items()})

    def add(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Adds rows whose cells are already strings."""
        rows = len(next(iter(columns.values()), ()))
        check_rows(self.name, self.rows + rows)
        self._bytes += sum(sum(map(len, cells)) + _CELL_BYTES * rows for cells in columns.values())
        for name in columns:
            if name not in self._chunks:
                self._chunks[name] = [[""] * self.rows]
        for name, chunks in self._chunks.items():
            cells = columns.get(name, [""] * rows)
            chunks.append(self._arrow_file.write(cells) if self._bytes > BYTES_IN_MEMORY else list(cells))
        self.rows += rows

    @functools.cached_property
    def _arrow_file(self) -> "_ArrowFile":
        return _ArrowFile(self.name)

    def table(self, notes: Iterable[str] = (), classes: Mapping[str, tuple[str, ...]] | None = None) -> Table:
        """The finished table. No rows may be added afterwards."""
        if not self.rows:
            raise UserError(f"{self.name} has no rows.")
        columns = {name: chained(chunks) for name, chunks in self._chunks.items()}
        return Table(self.name, columns, classes or {}, frozenset(self._nested), tuple(notes))


class _ArrowFile:
    """Chunks of text columns in a temporary Arrow file, which is deleted with the last reference to a chunk.

    All chunks must be written before the first is read.
    """

    def __init__(self, table_name: str):
        import pyarrow  # Slow to import, and only large tables need it.

        self._table_name = table_name
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._schema = pyarrow.schema({"cells": pyarrow.large_string()})
        self._writer = pyarrow.ipc.new_stream(self._file, self._schema)
        self._chunk_count = 0

    def write(self, cells: Sequence[str]) -> LazyCells[str]:
        """Stores the cells, and returns a sequence that reads them from the file."""
        import pyarrow

        self._writer.write_batch(pyarrow.record_batch([cells], schema=self._schema))
        if self._file.tell() > MAX_BYTES:
            raise UserError(f"{self._table_name} is past the limit of {MAX_BYTES >> 30} GiB.")
        number = self._chunk_count
        self._chunk_count += 1
        return LazyCells(len(cells), lambda row: self._chunks[number][row].as_py())

    @functools.cached_property
    def _chunks(self) -> list[Any]:
        """One Arrow array for each chunk. They point into the mapped file, so nothing is copied."""
        import pyarrow

        self._writer.close()
        self._file.flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return [batch.column(0) for batch in pyarrow.ipc.open_stream(pyarrow.py_buffer(mapped))]
