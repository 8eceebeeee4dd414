"""A user's file as bytes or as lines of text, decompressed and within the limits."""

import contextlib
import dataclasses
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from trader_jax.errors import UserError

MOST_ROWS = 20_000_000
# What has to be in memory at once: a line, a JSON document or a workbook.
LARGEST_PIECE = 256 << 20


def check_rows(name: object, rows: int) -> None:
    if rows > MOST_ROWS:
        raise UserError(f"{name} is past the limit of {MOST_ROWS:,} rows. Give a sample of it.")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged or is not gzip: {error}") from None


@dataclasses.dataclass(frozen=True)
class TextFile:
    """Can be read any number of times, and is never held whole."""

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
            text.read(start.startswith("\ufeff"))
            yield text

    def start(self, characters: int) -> str:
        with self.open() as text:
            return text.read(characters)

    def lines(self) -> Iterator[str]:
        """Each line with its line end."""
        with self.open() as text:
            while line := text.readline(LARGEST_PIECE):
                if len(line) == LARGEST_PIECE:
                    raise UserError(f"{self.path} has a line of over {LARGEST_PIECE >> 20} MiB. Give one row a line.")
                yield line

    def check_length(self, *, quotes: bool, header: bool) -> None:
        """Refuses too many rows in seconds, by counting line ends. With `quotes`, those inside quotes do not count."""
        rows = -header
        inside = False
        unbroken = 0
        with self.open(newline=None) as text:
            while (block := text.read(1 << 22)) and unbroken < LARGEST_PIECE:
                unbroken = 0 if "\n" in block else unbroken + len(block)
                if quotes:
                    pieces = block.split('"')
                    block = '"'.join(pieces[inside::2])
                    inside ^= len(pieces) % 2 == 0
                rows += block.count("\n") - block.count("\n\n")
                check_rows(self.path, rows)
                ends_open = not block.endswith("\n")
            check_rows(self.path, rows + (rows > 0 and ends_open))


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
