"""Collects the rows that a reader produces: in lists, and past a memory budget in a temporary file.

Every reader uses `TableBuilder`, so a table's size decides only where it is stored, and never how it is parsed. On
several hosts, a process keeps only its share of the batches in memory, and the others in that file.
"""

import array
import functools
import itertools
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

from trader_jax.data.cells import LazyCells, cell_text, chained, is_nested
from trader_jax.data.readers.streams import check_rows
from trader_jax.data.table import Table
from trader_jax.errors import UserError
from trader_jax.runtime.processes import process_count, process_index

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
        self._batches = 0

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
        is_own = self._batches % process_count() == process_index()
        is_in_memory = is_own and self._bytes <= BYTES_IN_MEMORY
        self._batches += 1
        for name, chunks in self._chunks.items():
            cells = columns.get(name, [""] * rows)
            chunks.append(list(cells) if is_in_memory else self._file.write(cells))
        self.rows += rows

    @functools.cached_property
    def _file(self) -> "_CellFile":
        return _CellFile(self.name)

    def table(self, notes: Iterable[str] = (), classes: Mapping[str, tuple[str, ...]] | None = None) -> Table:
        """The finished table. No rows may be added afterwards."""
        if not self.rows:
            raise UserError(f"{self.name} has no rows.")
        columns = {name: chained(chunks) for name, chunks in self._chunks.items()}
        return Table(self.name, columns, classes or {}, frozenset(self._nested), tuple(notes))


class _CellFile:
    """Chunks of text columns in a temporary file, which is deleted with the last reference to a chunk.

    It is read and not memory-mapped, since mapped pages would stay part of the process.
    """

    def __init__(self, table_name: str):
        self._table_name = table_name
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0
        self._lock = threading.Lock()

    def write(self, cells: Sequence[str]) -> LazyCells[str]:
        """Stores the cells, and returns a sequence that reads them from the file."""
        encoded = [cell.encode(errors="surrogatepass") for cell in cells]
        starts = array.array("q", itertools.accumulate(map(len, encoded), initial=self._size))
        if starts[-1] > MAX_BYTES:
            raise UserError(f"{self._table_name} is past the limit of {MAX_BYTES >> 30} GiB.")
        with self._lock:
            self._file.seek(self._size)
            self._file.write(b"".join(encoded))
            self._file.flush()
        self._size = starts[-1]
        return LazyCells(len(cells), lambda row: self._read(starts[row], starts[row + 1]))

    def _read(self, start: int, end: int) -> str:
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start).decode(errors="surrogatepass")
