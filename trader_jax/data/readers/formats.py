"""One file as tables. Its format follows from its name, or from `--data_format`.

Text formats are parsed here rather than by a library that infers types, so that `NA` and `123` stay as typed.
"""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

from trader_jax.config.data import ReadOptions
from trader_jax.data.cells import cell_text
from trader_jax.data.readers.arrow import read_parquet
from trader_jax.data.readers.delimited import read_delimited
from trader_jax.data.readers.lines import read_fasttext, read_lines
from trader_jax.data.readers.parts import one_table
from trader_jax.data.readers.records import read_json
from trader_jax.data.readers.request import Request
from trader_jax.data.readers.streams import TextFile, decoding
from trader_jax.data.readers.workbooks import read_workbook
from trader_jax.data.table import Source, Table
from trader_jax.errors import UserError, quoted

# A new format is one entry in each of these, and a choice of `--data_format`.
READERS: dict[str, Callable[[TextFile, Request], Source]] = {
    "csv": lambda file, request: one_table(read_delimited(file, "csv", request)),
    "tsv": lambda file, request: one_table(read_delimited(file, "tsv", request)),
    "txt": lambda file, request: one_table(read_delimited(file, "txt", request)),
    "lines": lambda file, request: one_table(read_lines(file)),
    "fasttext": lambda file, request: one_table(read_fasttext(file)),
    "json": read_json,
    "parquet": lambda file, request: one_table(read_parquet(file.path)),
    "xlsx": lambda file, request: read_workbook(file.path, request),
}
SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".txt": "txt", ".parquet": "parquet", ".xlsx": "xlsx"}
SUFFIXES |= {".json": "json", ".jsonl": "json", ".ndjson": "json"}


def file_format(path: Path) -> str:
    """The suffix in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, request: Request) -> Source:
    if not path.is_file():
        raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is not a file.")
    kind = request.options.data_format or SUFFIXES.get(file_format(path))
    if not kind:
        raise UserError(
            f"{path} is not a table that can be read. Its name should end in one of {quoted(SUFFIXES)}, "
            "or --data_format should name its format."
        )
    source = READERS[kind](TextFile(path, request.options.encoding), request)
    tables = {
        split: [table.located(file=cell_text(str(path))) for table in tables] for split, tables in source.tables.items()
    }
    return dataclasses.replace(source, tables=tables)


def read_table(path: Path, encoding: str = "utf-8", expected: Iterable[str] = ()) -> Table:
    """Reads a file that holds one table. `expected` column names help to find a header under a title."""
    source = read_file(path, Request(ReadOptions(encoding=encoding), expected))
    tables = [table for tables in source.tables.values() for table in tables]
    if len(tables) > 1:
        raise UserError(f"{path} holds several tables ({quoted(table.name for table in tables)}). Give one.")
    return tables[0]


def decode(content: bytes, encoding: str, path: Path) -> str:
    with decoding(path, encoding):
        text = content.decode(encoding).removeprefix("\ufeff")
        if "\0" in text[:100]:
            raise UnicodeError
    return text
