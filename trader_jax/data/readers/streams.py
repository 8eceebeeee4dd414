"""A user's file as bytes or as lines of text, decompressed and checked against size limits."""

import contextlib
import dataclasses
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from trader_jax.errors import UserError

MAX_ROWS = 20_000_000
# The size limit for anything that must be loaded whole: a line, a JSON document or a workbook.
MAX_BYTES_AT_ONCE = 256 << 20


def check_rows(name: object, rows: int) -> None:
    """Refuses a table with more than `MAX_ROWS` rows."""
    if rows > MAX_ROWS:
        raise UserError(f"{name} is past the limit of {MAX_ROWS:,} rows. Give a sample of it.")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Opens a file for reading, and decompresses it if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged or is not gzip: {error}") from None


@dataclasses.dataclass(frozen=True)
class TextFile:
    """A user's file, which may be gzipped. It can be read many times, and is never loaded whole."""

    path: Path
    encoding: str

    @contextlib.contextmanager
    def open(self, newline: str | None = "") -> Iterator[IO[str]]:
        """The text, after any byte-order mark."""
        with open_bytes(self.path) as file, decoding(self.path, self.encoding):
            text = io.TextIOWrapper(file, self.encoding, newline=newline)
            start = text.read(100)
            if start.count("\0") > 1:  # UTF-16 without a byte-order mark is valid UTF-8.
                raise UnicodeError
            text.seek(0)
            if start.startswith("\ufeff"):
                text.read(1)
            yield text

    def start(self, characters: int) -> str:
        """The first characters of the text."""
        with self.open() as text:
            return text.read(characters)

    def lines(self) -> Iterator[str]:
        """Each line with its line end."""
        with self.open() as text:
            while line := text.readline(MAX_BYTES_AT_ONCE):
                if len(line) == MAX_BYTES_AT_ONCE:
                    raise UserError(
                        f"{self.path} has a line of over {MAX_BYTES_AT_ONCE >> 20} MiB. Give one row a line."
                    )
                yield line

    def check_length(self, *, quotes: bool, header: bool) -> None:
        """Refuses a file with too many rows before it is parsed, by counting line ends.

        With `quotes`, line ends inside quotes do not count. With `header`, the first line does not.
        """
        rows = -1 if header else 0
        in_quotes = False
        line_length = 0
        with self.open(newline=None) as text:
            while (block := text.read(1 << 22)) and line_length < MAX_BYTES_AT_ONCE:
                line_length = 0 if "\n" in block else line_length + len(block)
                if quotes:
                    pieces = block.split('"')
                    block = '"'.join(pieces[1::2] if in_quotes else pieces[::2])
                    in_quotes ^= len(pieces) % 2 == 0
                rows += block.count("\n") - block.count("\n\n")
                check_rows(self.path, rows)
                ends_open = not block.endswith("\n")
            if rows > 0 and ends_open:
                check_rows(self.path, rows + 1)


@contextlib.contextmanager
def decoding(path: Path, encoding: str) -> Iterator[None]:
    """Turns a failure to decode into the advice to name the encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise UserError(f"--encoding={encoding} is not a known encoding.") from None
    try:
        yield
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding} text. Name its encoding, such as --encoding=cp1252 or --encoding=utf-16."
        ) from None
