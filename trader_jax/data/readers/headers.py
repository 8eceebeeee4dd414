"""Builds a table from the rows of a CSV file or a worksheet, and finds its header.

The header may stand under a title, be repeated where files were joined, or be missing.
"""

import array
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trader_jax.data.readers.formats import ReadRequest
from trader_jax.data.readers.table_builder import TableBuilder, batches
from trader_jax.data.table import Table, column_key, distinct_names
from trader_jax.errors import UserError, counted, quoted

# A line's number in its file, and its cells.
Line = tuple[int, list[str]]
# How far down a header may stand, under titles and notes.
HEADER_DEPTH = 20
_LOOKAHEAD = 1000
_MAX_WORDS_IN_NAME = 5
QUOTE_ADVICE = "A text that holds the separator has to stand in quotes."


class TableStart(NamedTuple):
    """Where a table starts among the lines that are not empty, and whether that line is a header."""

    place: int
    is_header: bool


class _DataRow(NamedTuple):
    """A row under the header. `position` is as pandas counts; `offset` also counts blank lines."""

    position: int
    offset: int
    cells: list[str]


def filled(cells: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def table_of_lines(lines: Iterable[Line], name: str, request: ReadRequest) -> Table:
    """Finds the header, and collects the rows under it.

    Args:
        lines: One entry for each row that a spreadsheet would show, including empty ones.
        name: The table's name in messages.
        request: The reading options.
    """
    lines = iter(lines)
    buffered: list[Line] = []
    first_lines: list[Line] = []
    for line in lines:
        buffered.append(line)
        if filled(line[1]):
            first_lines.append(line)
        if len(first_lines) > _LOOKAHEAD + (request.options.header_row or 0):
            break
    if not first_lines:
        raise UserError(f"{name} has no rows.")
    start = _start(first_lines, name, request)
    first_line, first = first_lines[start.place]
    header = first if start.is_header else [str(number) for number in range(1, len(first) + 1)]
    if not start.is_header or not (request.options.header_row or any(map(request.is_name, first))):
        _check_unquoted(first_lines[start.place :], name)
    above = sum(number < first_line + start.is_header for number, _ in buffered)
    body = itertools.chain(buffered[above:], lines)
    repeats: list[int] = []
    builder = TableBuilder(name)
    names = distinct_names(header)
    positions = array.array("q")
    offsets = array.array("q")
    for batch in batches(_rows(body, header, name, repeats)):
        builder.add(dict(zip(names, zip(*(row.cells for row in batch), strict=True), strict=True)))
        positions.extend(row.position for row in batch)
        offsets.extend(row.offset for row in batch)
    if not builder.rows:
        raise UserError(f"{name} has a header but no rows.")
    notes = _start_notes(first_lines, start, name, request)
    if repeats:
        notes.append(
            f"{name}: "
            f"{counted(len(repeats), 'line that repeats the header is', 'lines that repeat the header are')} left out."
        )
    return builder.table(notes).located(rows=np.asarray(positions), lines=np.asarray(offsets) + above + 1)


def _rows(lines: Iterable[Line], header: list[str], name: str, repeats: list[int]) -> Iterator[_DataRow]:
    """Yields the data rows, padded to the header's width. Lines that repeat the header are added to `repeats`."""
    width = len(header)
    keys = list(map(column_key, header))
    last = header[-1].strip().casefold()
    can_repeat = width > 1 and not "".join(header).isdigit()
    position = -1
    for offset, (number, cells) in enumerate(lines):
        # pandas skips a blank line, and counts a row of empty cells.
        if not cells or (len(cells) == 1 < width and not cells[0].strip()):
            continue
        position += 1
        # In one column, a quoted empty text is a row. Elsewhere an empty row is a spreadsheet's spacing.
        if not any(map(str.strip, cells)) and not width == len(cells) == 1:
            continue
        if len(cells) != width:
            if filled(cells[width:]):
                raise UserError(
                    f"{name}, line {number}: {counted(len(cells), 'cell')} under {width} columns. {QUOTE_ADVICE}"
                )
            cells = (cells + [""] * width)[:width]
        # Files that were joined repeat their header, and its byte-order mark.
        if can_repeat and cells[-1].strip().casefold() == last and _keys(cells) == keys:
            repeats.append(number)
        else:
            yield _DataRow(position, offset, cells)


def _keys(cells: list[str]) -> list[str]:
    return [column_key(cell.removeprefix("\ufeff")) for cell in cells]


def _check_unquoted(first_lines: Sequence[Line], name: str) -> None:
    """Refuses a file whose texts seem to contain unquoted separators, which makes the rows differ in width."""
    first_line, first = first_lines[0]
    short = [(number, cells) for number, cells in first_lines if len(cells) < len(first)]
    if len(short) > len(first_lines) / 10:
        number, cells = short[0]
        counts = f"line {first_line} has {counted(len(first), 'cell')} and line {number} has {len(cells)}"
        raise UserError(f"{name}: {counts}. {QUOTE_ADVICE}")


def _start(first_lines: Sequence[Line], name: str, request: ReadRequest) -> TableStart:
    """Where the table starts: at `--header_row` if that is given, else where `_find_start` guesses."""
    wanted = request.options.header_row
    if wanted is None:
        return _find_start(first_lines, request)
    if wanted == 0:
        return TableStart(0, False)
    index = next((index for index, (number, _) in enumerate(first_lines) if number == wanted), None)
    if index is None:
        raise UserError(f"{name} has nothing on line {wanted}, which --header_row names.")
    return TableStart(index, True)


def _find_start(first_lines: Sequence[Line], request: ReadRequest) -> TableStart:
    """Guesses the header: a row of usual column names, else a row that does not look like data, else none."""
    rows = [cells for _, cells in first_lines]
    usual = Counter(map(filled, rows[:200])).most_common(1)[0][0]
    if max(map(filled, rows)) == 1:
        return _find_start_of_column(first_lines, request)
    enough = min(usual, 2)
    candidates = range(min(len(rows), HEADER_DEPTH))
    wide = [index for index in candidates if filled(rows[index]) >= max(enough, usual - 1)] or [0]
    names = {index: _names(rows, index, request) for index in candidates if filled(rows[index]) >= enough}
    for index in sorted(filter(names.get, names), key=lambda index: -names[index]):
        above = [earlier for earlier in wide if earlier < index]
        # Right under a likely header, a row with one usual column name may be data: `question` is also a class.
        under_names = (
            names[index] == 1 and above and _is_header_of(first_lines[above[0]], first_lines[index], index - above[0])
        )
        if not under_names and not any(_is_data(rows, earlier) for earlier in above):
            return TableStart(index, True)
    first = rows[wide[0]]
    # pandas numbers the columns of a frame that has no names.
    numbered = [cell for cell in first if cell] == list(map(str, range(filled(first)))) and filled(first) > 1
    if numbered:
        return TableStart(wide[0], True)
    # A title such as `Exported, 2024-05-01` may be as wide as the header under it.
    heads = itertools.takewhile(lambda index: not (_is_data(rows, index) or any(map(_is_sentence, rows[index]))), wide)
    above_data = list(heads)
    if above_data:
        plain = (index for index in above_data[:3] if _is_plain([cell.strip() for cell in rows[index]]))
        return TableStart(next(plain, above_data[0]), True)
    # No header. Empty cells count towards the width here, so a row with an empty label is not skipped as a title.
    return TableStart(list(map(len, rows)).index(len(first)), False)


def _find_start_of_column(first_lines: Sequence[Line], request: ReadRequest) -> TableStart:
    """As `_find_start`, for a table with one column."""
    cells = ["".join(row).strip() for _, row in first_lines]
    for index, (number, _) in enumerate(first_lines[:3]):
        under_title = index and (number > first_lines[index - 1][0] + 1 or cells[index] == "text")
        if request.is_name(cells[index]) and (under_title or not index):
            return TableStart(index, True)
    words = [len(cell.split()) for cell in cells]
    like_the_rest = words[0] >= max(2, statistics.median(words) / 2) or cells[0].endswith((".", "!"))
    return TableStart(0, len(cells) > 1 and not (like_the_rest or _is_sentence(cells[0]) or cells[0] in cells[1:]))


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > _MAX_WORDS_IN_NAME


def _is_plain(cells: Sequence[str]) -> bool:
    """Whether each cell could be a name: it is short, and starts with a letter."""
    return all(re.match(r"[^\W\d]|$", cell) and not _is_sentence(cell) for cell in cells)


def _is_header_of(line: Line, row: Line, rows_between: int) -> bool:
    """Whether `line` could be the header of `row`: it has plain names, and unlike a title no empty line after it."""
    return _is_plain(line[1]) and filled(line[1]) >= filled(row[1]) - 1 > 0 and row[0] - line[0] == rows_between


def _below(rows: Sequence[list[str]], index: int, place: int) -> list[str]:
    """The cells under row `index` in column `place`, without repeats of that whole row."""
    return [cells[place] for cells in rows[index + 1 :] if len(cells) > place and cells != rows[index]]


def _names(rows: Sequence[list[str]], index: int, request: ReadRequest) -> int:
    """How many of a row's cells are usual names of columns, and not one of their column's few values."""
    named = {place: _below(rows, index, place) for place, cell in enumerate(rows[index]) if request.is_name(cell)}
    return sum(rows[index][place] not in below or len(set(below)) > 0.8 * len(below) for place, below in named.items())


def _is_data(rows: Sequence[list[str]], index: int) -> bool:
    """Whether a row looks like data: one of its cells recurs in its column, or is a number among numbers."""
    for place, cell in enumerate(rows[index]):
        below = _below(rows, index, place)
        if cell.strip() and (cell in below or (below and all(map(is_numeric, [cell, *below])))):
            return True
    return False


def is_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[+-]?\d+([.,]\d+)?\s*", cell))


def _start_notes(first_lines: Sequence[Line], start: TableStart, name: str, request: ReadRequest) -> list[str]:
    """Tells the user about a skipped title, and about a header that was only guessed."""
    number, first = first_lines[start.place]
    notes = []
    if start.place:
        title = quoted([" ".join(" ".join(first_lines[0][1]).split())])
        notes.append(f"{name}: what stands above line {number} is left out as a title, from {title} on.")
    if request.options.header_row is not None:
        return notes
    if not start.is_header:
        notes.append(
            f"{name} has no header, so its columns are numbered from 1. If it has, pass --header_row={number}."
        )
    elif any(map(_is_sentence, first)) or not any(map(request.is_name, first)):
        notes.append(f"{name}: line {number} is read as the header ({quoted(first)}). If not, pass --header_row=0.")
    return notes
