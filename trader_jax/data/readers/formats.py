"""The registry of file formats, and `read_file`, which picks one by the file's name or by `--data_format`.

To add a format, add a module to this package with a function that is decorated with `file_reader`.

Text formats are parsed here rather than by a library that infers types, so that `NA` and `123` stay as typed.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from trader_jax.config.data import ReadOptions
from trader_jax.data.cells import cell_text
from trader_jax.data.readers.streams import TextFile, decoding
from trader_jax.data.table import LABEL_NAMES, TEXT_NAMES, SplitTables, Table, column_key, one_table
from trader_jax.errors import UserError, quoted
from trader_jax.registry import Registry

# Returns one table, or several if the format can hold them.
Reader = Callable[[TextFile, "ReadRequest"], Table | SplitTables]
ReaderType = TypeVar("ReaderType", bound=Reader)


class ReadRequest:
    """The reading options, and what the readers have learned so far in one call of `read_data`.

    Attributes:
        options: The reading flags.
        expected: The normalized names of the columns that the user or the task asked for.
        parts: The names in `--parts`.
        parts_read: Those that were found so far, so that a misspelt one can be refused at the end.
        replaced: The splits that `--validation_data` and `--test_data` will replace.
    """

    def __init__(self, options: ReadOptions, expected: Iterable[str] = ()):
        self.options = options
        # A file without a header has columns named 1, 2 and so on, and such a name is not in the file.
        self.expected = frozenset(column_key(name) for name in expected if name and not name.isdigit())
        self.parts = [name.strip() for name in (options.parts or "").split(",") if name.strip()]
        self.parts_read: set[str] = set()
        self.replaced: set[str] = set()

    def is_name(self, cell: str) -> bool:
        """Whether a cell is a usual or an expected name of a column."""
        key = column_key(cell[:200])
        return key in TEXT_NAMES or key in LABEL_NAMES or key in self.expected


@dataclasses.dataclass(frozen=True)
class FileFormat:
    """A reader, and the file suffixes that select it."""

    read: Reader
    suffixes: tuple[str, ...]


FORMATS: Registry[FileFormat] = Registry("trader_jax.data.readers")


def file_reader(name: str, *suffixes: str) -> Callable[[ReaderType], ReaderType]:
    """A decorator that registers a reader as `--data_format=NAME`, and for files with these suffixes."""

    def register(read: ReaderType) -> ReaderType:
        FORMATS.add(name, FileFormat(read, suffixes))
        return read

    return register


@functools.cache
def formats_by_suffix() -> dict[str, str]:
    """The name of the format for each known suffix."""
    return {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def file_format(path: Path) -> str:
    """The suffix in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, request: ReadRequest) -> SplitTables:
    """The tables in one file, each of which remembers the file's path."""
    if not path.is_file():
        raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is not a file.")
    kind = request.options.data_format or formats_by_suffix().get(file_format(path))
    if not kind:
        raise UserError(
            f"{path} is not a table that can be read. Its name should end in one of {quoted(formats_by_suffix())}, "
            "or --data_format should name its format."
        )
    content = FORMATS[kind].read(TextFile(path, request.options.encoding), request)
    source = one_table(content) if isinstance(content, Table) else content
    tables = {
        split: [table.located(file=cell_text(str(path))) for table in tables] for split, tables in source.tables.items()
    }
    return dataclasses.replace(source, tables=tables)


def read_table(path: Path, encoding: str = "utf-8", expected: Iterable[str] = ()) -> Table:
    """Reads a file that holds one table. `expected` column names help to find a header under a title."""
    source = read_file(path, ReadRequest(ReadOptions(encoding=encoding), expected))
    tables = [table for tables in source.tables.values() for table in tables]
    if len(tables) > 1:
        raise UserError(f"{path} holds several tables ({quoted(table.name for table in tables)}). Give one.")
    return tables[0]


def decode(content: bytes, encoding: str, path: Path) -> str:
    """A whole file's bytes as text, without a byte-order mark. A wrong encoding raises `UserError`."""
    with decoding(path, encoding):
        text = content.decode(encoding).removeprefix("\ufeff")
        if "\0" in text[:100]:
            raise UnicodeError
    return text
