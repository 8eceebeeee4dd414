"""Where cells go as they are read: into lists and, past a budget, into a memory-mapped temporary file.

Every reader ends here, so a table's size decides where it lies and never how it is read.
"""

import functools
import itertools
import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

import numpy as np

from trader_jax.data.cells import LazyCells, cell_text, chained, is_nested
from trader_jax.data.readers.streams import check_rows
from trader_jax.data.table import Table
from trader_jax.errors import UserError

BYTES_IN_MEMORY = 256 << 20
MOST_BYTES = 64 << 30
BATCH_ROWS = 2048
# What Python needs for a string beside its letters.
_CELL_BYTES = 57
Row = TypeVar("Row")


def batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, BATCH_ROWS)):
        yield batch


class TableBuilder:
    """Takes a table's rows batch by batch. A column may be missing from any batch."""

    def __init__(self, name: str):
        self.name, self.rows = name, 0
        self._chunks: dict[str, list[Sequence[str]]] = {}
        self._nested: set[str] = set()
        self._bytes = 0

    def add_values(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Adds values of any type."""
        self._nested.update(name for name, values in columns.items() if any(map(is_nested, values)))
        self.add({name: list(map(cell_text, values)) for name, values in columns.items()})

    def add(self, columns: Mapping[str, Sequence[str]]) -> None:
        rows = len(next(iter(columns.values()), ()))
        check_rows(self.name, self.rows + rows)
        self._bytes += sum(sum(map(len, cells)) + _CELL_BYTES * rows for cells in columns.values())
        for name in columns:
            if name not in self._chunks:
                self._chunks[name] = [[""] * self.rows]
        for name, chunks in self._chunks.items():
            cells = columns.get(name, [""] * rows)
            chunks.append(self._disk.write(cells) if self._bytes > BYTES_IN_MEMORY else list(cells))
        self.rows += rows

    @functools.cached_property
    def _disk(self) -> "_Disk":
        return _Disk(self.name)

    def table(self, notes: Iterable[str] = (), classes: Mapping[str, tuple[str, ...]] | None = None) -> Table:
        if not self.rows:
            raise UserError(f"{self.name} has no rows.")
        columns = {name: chained(chunks) for name, chunks in self._chunks.items()}
        return Table(self.name, columns, classes or {}, frozenset(self._nested), tuple(notes))


class _Disk:
    """Cells end to end in a temporary file, which goes when the last of its columns does."""

    def __init__(self, name: str):
        self._name = name
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.write(b"\n")  # An empty file cannot be mapped.

    def write(self, cells: Sequence[str]) -> LazyCells[str]:
        encoded = [cell.encode() for cell in cells]
        ends = np.cumsum([self._file.tell(), *map(len, encoded)])
        if ends[-1] > MOST_BYTES:
            raise UserError(f"{self._name} is past the limit of {MOST_BYTES >> 30} GiB.")
        self._file.write(b"".join(encoded))
        return LazyCells(len(cells), lambda row: self._mapped[ends[row] : ends[row + 1]].decode())

    @functools.cached_property
    def _mapped(self) -> mmap.mmap:
        self._file.flush()
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
