"""CSV, TSV and plain text files as tables."""

import collections
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator

from trader_jax.data.readers.dialects import QUOTED, Dialect, dialect_of, find_dialect, has_columns, quotes_are_text
from trader_jax.data.readers.formats import ReadRequest, file_reader
from trader_jax.data.readers.formulas import unescape_own_output
from trader_jax.data.readers.headers import QUOTE_ADVICE, Line, table_of_lines
from trader_jax.data.readers.lines import is_fasttext, read_fasttext, read_lines
from trader_jax.data.readers.streams import TextFile
from trader_jax.data.table import Table, column_key
from trader_jax.errors import UserError

_SAMPLE = 200_000
_LONGEST_CELL = 64 << 20
_DECLARED = re.compile(r"sep=(.)(\r\n|\r|\n)", re.IGNORECASE)


def allow_long_cells() -> None:
    """Raises the `csv` module's limit on a cell, which is 128 kB by default."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))


@file_reader("csv", ".csv")
def read_csv(file: TextFile, request: ReadRequest) -> Table:
    """Reads columns with any usual separator."""
    return _read_delimited(file, "csv", request)


@file_reader("tsv", ".tsv")
def read_tsv(file: TextFile, request: ReadRequest) -> Table:
    """As `read_csv`, but prefers tabs as the separator."""
    return _read_delimited(file, "tsv", request)


@file_reader("txt", ".txt")
def read_txt(file: TextFile, request: ReadRequest) -> Table:
    """Reads one text a line, unless the file clearly has columns or fastText labels."""
    return _read_delimited(file, "txt", request)


def _read_delimited(file: TextFile, kind: str, request: ReadRequest) -> Table:
    allow_long_cells()
    sample = file.start(_SAMPLE)
    options = request.options
    # Excel understands a first line such as `sep=;`.
    declared = _DECLARED.match(sample)
    separator = _given_separator(options.column_separator) or (declared and declared[1])
    if separator:
        dialect = dialect_of(sample[declared.end() if declared else 0 :], separator)
        return _read_rows(file, dialect, request, skip=bool(declared))
    if not options.data_format and is_fasttext(sample):
        return read_fasttext(file, request)
    dialect = find_dialect(sample, tabs=kind != "csv")
    expect_columns = kind == "csv" or (kind == "tsv" and dialect.separator == "\t")
    if has_columns(dialect, request, expect_columns):
        return _read_rows(file, dialect, request, is_guess=kind == "txt")
    first = column_key(re.split(r"[\r\n]", sample, maxsplit=1)[0])
    has_header = first in {"text", *request.expected} if options.header_row is None else options.header_row > 0
    if kind == "txt" and not has_header:
        table = read_lines(file, request)
    else:
        file.check_length(quotes=True, header=True)
        literal = kind == "tsv" and quotes_are_text(_split_at_tabs(file, 0))
        table = table_of_lines(_single_column(file.lines(), literal), str(file.path), request)
        if kind == "txt":
            note = f"{file.path}: line 1 is read as a header. If it is a text, pass --data_format=lines."
            table = dataclasses.replace(table, notes=(note,))
    if not dialect.width:
        return table
    return dataclasses.replace(table, split_into_columns=lambda: _read_rows(file, dialect, request, is_guess=True))


def _given_separator(flag: str | None) -> str | None:
    separator = "\t" if flag in ("tab", "\\t") else flag
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise UserError(f"--column_separator is one character other than a quote, or tab, not {flag!r}.")
    return separator


def _read_rows(file: TextFile, dialect: Dialect, request: ReadRequest, skip: int = 0, is_guess: bool = False) -> Table:
    """Reads the file as columns, after `skip` lines. With `is_guess`, a note tells the user how to override that."""
    name = str(file.path)
    if dialect.cuts_texts and not request.options.column_separator:
        raise UserError(f"{name}: every row has a cell that goes on from the one before it. {QUOTE_ADVICE}")
    file.check_length(quotes=True, header=True)
    lines = _parse_tsv(file, dialect, skip) if dialect.separator == "\t" else _parse_csv(file, dialect, skip)
    table = unescape_own_output(table_of_lines(lines, name, request))
    if dialect.separator != "\t":
        table = dataclasses.replace(table, indented=_indented_cells(table, file, dialect, skip))
    note = (
        f"{name} is read as columns separated by {dialect.separator!r}. "
        "If each line is one text, pass --data_format=lines."
    )
    has_names = sum(map(request.is_name, table.columns)) >= 2
    return dataclasses.replace(table, notes=(note, *table.notes)) if is_guess and not has_names else table


def _parse_csv(file: TextFile, dialect: Dialect, skip: int) -> Iterator[Line]:
    lines = itertools.islice(file.lines(), skip, None)
    reader = csv.reader(lines, delimiter=dialect.separator, skipinitialspace=dialect.padded, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number + skip, cells
            number = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f'{file.path}, line {number + skip}: a text opens with " and is not closed properly. '
            'Put the whole text in quotes, and double each " inside it.'
        ) from None


def _indented_cells(table: Table, file: TextFile, dialect: Dialect, skip: int) -> frozenset[str]:
    """The cells that start with a space and stood in no quotes."""
    indented = {cell for cells in table.columns.values() for cell in cells if cell.startswith(" ")}
    if indented:
        rows = csv.reader(
            itertools.islice(file.lines(), skip, None), delimiter=dialect.separator, skipinitialspace=True
        )
        indented.difference_update(itertools.chain.from_iterable(rows))
    return frozenset(indented)


def _split_at_tabs(file: TextFile, skip: int) -> Iterator[Line]:
    for number, line in itertools.islice(enumerate(file.lines(), 1), skip, None):
        text = line.rstrip("\r\n")
        yield number, text.split("\t") if text else []


def _parse_tsv(file: TextFile, dialect: Dialect, skip: int) -> Iterator[Line]:
    """Splits at tabs. Whether quotes are CSV quoting or part of the texts is decided once for the whole file."""
    raw = functools.partial(_split_at_tabs, file, skip)
    if not any(cell.startswith('"') and not QUOTED.fullmatch(cell) for _, cells in raw() for cell in cells):
        return raw() if quotes_are_text(raw()) else _parse_csv(file, dialect, skip)
    widths = (len(cells) for _, cells in raw() if any(map(str.strip, cells)))
    # If every line has the full number of cells, an unmatched quote is text, and must not join lines.
    if set(itertools.dropwhile(lambda width: width != dialect.width, widths)) == {dialect.width}:
        return raw()
    try:
        collections.deque(_parse_csv(file, dialect, skip), maxlen=0)
    except UserError:
        return raw()
    return _parse_csv(file, dialect, skip)


def _single_column(lines: Iterable[str], literal: bool) -> Iterator[Line]:
    """Yields one text for each line. A quoted text may span lines, unless quotes are `literal` text."""
    numbered = enumerate(lines, 1)
    waiting = collections.deque[tuple[int, str]]()

    def following() -> tuple[int, str] | None:
        return waiting.popleft() if waiting else next(numbered, None)

    while line := following():
        span = [line]
        quotes = line[1].count('"') if line[1].startswith('"') else 0
        length = 0
        while quotes % 2 and length < _LONGEST_CELL and (more := following()):
            span.append(more)
            quotes = quotes + more[1].count('"')
            length = length + len(more[1])
        whole = "".join(text for _, text in span).rstrip("\r\n")
        if not literal and QUOTED.fullmatch(whole):
            yield line[0], [whole[1:-1].replace('""', '"')]
        else:
            waiting.extendleft(reversed(span[1:]))
            yield line[0], [line[1].rstrip("\r\n")] if line[1].strip(" \t\r\n") else []
