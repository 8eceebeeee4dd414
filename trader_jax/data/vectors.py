"""Word vectors, and a streaming reader of GloVe, word2vec and fastText files that keeps only the wanted words."""

import dataclasses
import gzip
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Float

from trader_jax.data.tokenizer import normalize
from trader_jax.errors import UserError, counted

# Files list common words first. This many are kept in addition to the data's words, for later inference.
COMMON_WORDS = 100_000
MAX_DIM = 8192
LONGEST_LINE = 64 * MAX_DIM
MAX_FILE_WORDS = 20_000_000

# A word's bytes, its vector, and its place in the file.
Entry = tuple[bytes, Float[np.ndarray, " dim"], str]


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """Word vectors.

    Attributes:
        words: The words that were kept, in lower case.
        table: Their vectors.
        distinct: The number of different words in the source.
        duplicates: The number of repeated words that were dropped.
        skipped: The number of words that were dropped for not being UTF-8.
    """

    words: list[str]
    table: Float[np.ndarray, "words dim"]
    distinct: int
    duplicates: int = 0
    skipped: int = 0


@dataclasses.dataclass(frozen=True)
class VectorSource:
    """Vectors that are read only once it is known which words are wanted."""

    name: str
    read: Callable[[Counter[str]], Vectors]


def read_vectors(path: Path, wanted: Container[str] = frozenset(), common: int = COMMON_WORDS) -> Vectors:
    """Keeps the first `common` words and the `wanted` ones. A lower-case entry wins over `Word` and `WORD`."""
    if not path.is_file():
        raise UserError(f"The vector file {path} does not exist.")
    kept: dict[str, np.ndarray] = {}
    seen: set[str] = set()
    duplicates = skipped = 0
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for raw, vector, place in _entries(file, path):  # type: ignore[arg-type]
                if not np.isfinite(vector).all():
                    raise UserError(f"{path}, {place}: the vector holds NaN or an infinite value.")
                try:
                    word = raw.decode()
                except UnicodeDecodeError:
                    skipped += 1
                    continue
                if word in seen:
                    duplicates += 1
                    continue
                seen.add(word)
                if len(seen) > MAX_FILE_WORDS:
                    raise UserError(f"{path} is past the limit of {MAX_FILE_WORDS:,} words.")
                key = word if word == word.lower() else normalize(word)
                is_wanted = len(seen) <= common or key in wanted
                keep = key == word if key in kept else is_wanted
                if keep:
                    kept[key] = vector
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{path} is cut off or damaged after line {len(seen) + duplicates + skipped}: {error}"
        ) from None
    if not kept:
        raise UserError(f"{path} holds no word vectors.")
    return Vectors(list(kept), np.stack(list(kept.values())), len(seen), duplicates, skipped)


def _lines(file: IO[bytes], path: Path) -> Iterator[bytes]:
    while line := file.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise UserError(
                f"{path} has a line of over {LONGEST_LINE:,} bytes. Vectors have at most {MAX_DIM} numbers."
            )
        yield line


def _entries(file: IO[bytes], path: Path) -> Iterator[Entry]:
    """Yields every entry of a text or binary file, with or without a `count dim` header."""
    first = next(_lines(file, path), b"").removeprefix(b"\xef\xbb\xbf")
    fields = first.split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        yield from _text_entries(itertools.chain([first], _lines(file, path)), path, None, 1)
        return
    count, dim = map(int, fields)
    if not 0 < dim <= MAX_DIM:
        raise UserError(f"{path}, line 1: vectors of {dim} numbers are not supported; the limit is {MAX_DIM}.")
    start = file.tell()
    is_text = any(_trailing_numbers(file.readline(MAX_DIM * 32)) >= min(dim, 4) for _ in range(2))
    file.seek(start)
    read = 0
    for entry in _text_entries(_lines(file, path), path, dim, 2) if is_text else _binary_entries(file, path, dim):
        read += 1
        yield entry
    if read < count:
        raise UserError(
            f"{path} is cut off after line {read + 1}: its header promises {counted(count, 'word')}, and it has {read}."
        )


def _trailing_numbers(line: bytes) -> int:
    def is_number(field: bytes) -> bool:
        try:
            float(field)
        except ValueError:
            return False
        return True

    return len(list(itertools.takewhile(is_number, reversed(line.split()[1:]))))


def _text_entries(lines: Iterator[bytes], path: Path, dim: int | None, first_line: int) -> Iterator[Entry]:
    if dim is None:
        sample = list(itertools.islice(lines, 50))
        widths = Counter(_trailing_numbers(line) for line in sample if line.strip())
        dim = widths.most_common(1)[0][0] if widths else 1
        lines = itertools.chain(sample, lines)
        if dim > MAX_DIM:
            raise UserError(f"{path}, line 1: vectors of {dim} numbers are not supported; the limit is {MAX_DIM}.")
        if not dim:
            raise UserError(f"{path}, line 1: expected a word and its numbers, as in a GloVe, word2vec or .vec file.")
    for number, line in enumerate(lines, first_line):
        # Bytes split on ASCII spaces only, so a no-break space stays inside its word.
        fields = line.rsplit(None, dim)
        if not fields:
            continue
        if len(fields) == dim and line[:1].isspace():
            fields.insert(0, b" ")
        try:
            if len(fields) <= dim:
                raise ValueError
            with np.errstate(over="ignore"):
                vector = np.array(list(map(float, fields[1:])), np.float32)
        except ValueError:
            raise UserError(f"{path}, line {number}: expected a word and {dim} numbers.") from None
        # Some real words end in a number ("route 66"), but not in a decimal or in two.
        extra = _trailing_numbers(fields[0]) if b" " in fields[0] else 0
        if extra > 1 or (extra and b"." in fields[0].split()[-1]):
            raise UserError(f"{path}, line {number}: {dim + extra} numbers, where the file's vectors have {dim}.")
        yield fields[0], vector, f"line {number}"


def _binary_entries(file: IO[bytes], path: Path, dim: int) -> Iterator[Entry]:
    buffer = b""
    position = 0
    size = 4 * dim
    for number in itertools.count(1):
        if len(buffer) - position < size + 4096:
            buffer = buffer[position:] + file.read(1 << 20)
            position = 0
        space = buffer.find(b" ", position)
        if space < 0 and not buffer[position:].strip():
            return
        if space < 0 or space + 1 + size > len(buffer):
            raise UserError(f"{path} is cut off or damaged at word {number} (line {number + 1}).")
        # Some writers end each vector with a newline, and some do not.
        word = buffer[position:space].lstrip(b"\n")
        yield word, np.frombuffer(buffer, "<f4", dim, space + 1).copy(), f"word {number} (line {number + 1})"
        position = space + 1 + size
