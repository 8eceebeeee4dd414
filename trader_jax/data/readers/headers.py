"""Rows of cells, from a CSV or a sheet, as a table: where its header is, and whether it has one."""

import array
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trader_jax.data.readers.formats import Request
from trader_jax.data.readers.table_builder import TableBuilder, batches
from trader_jax.data.table import Table, column_key, distinct_names
from trader_jax.errors import UserError, quoted

# A line's number in its file, and its cells.
Line = tuple[int, list[str]]
# How far down a header may stand, under titles and notes.
HEADER_DEPTH = 20
_LOOKAHEAD = 1000
_LONGEST_NAME = 5
QUOTE_ADVICE = "A text that holds the separator has to stand in quotes."


class Start(NamedTuple):
    """Where a table starts among the lines that are not empty, and whether that line is a header."""

    place: int
    is_header: bool


class _Row(NamedTuple):
    """A row under the header. `position` is as pandas counts; `offset` also counts the blank lines that it skips."""

    position: int
    offset: int
    cells: list[str]


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def table_of_grid(lines: Iterable[Line], name: str, request: Request) -> Table:
    """`lines` has one entry for each row that a spreadsheet shows, empty ones too."""
    lines = iter(lines)
    ahead: list[Line] = []
    top: list[Line] = []
    for line in lines:
        ahead.append(line)
        if filled(line[1]):
            top.append(line)
        if len(top) > _LOOKAHEAD + (request.options.header_row or 0):
            break
    if not top:
        raise UserError(f"{name} has no rows.")
    start = _start(top, name, request)
    first_line, first = top[start.place]
    header = first if start.is_header else [str(number) for number in range(1, len(first) + 1)]
    if not start.is_header or not (request.options.header_row or any(map(request.is_name, first))):
        _check_unquoted(top[start.place :], name)
    above = sum(number < first_line + start.is_header for number, _ in ahead)
    body = itertools.chain(ahead[above:], lines)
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
    notes = _start_notes(top, start, name, request)
    if repeats:
        notes.append(f"{name}: {len(repeats)} lines that repeat the header are left out.")
    return builder.table(notes).located(rows=np.asarray(positions), lines=np.asarray(offsets) + above + 1)


def _rows(lines: Iterable[Line], header: list[str], name: str, repeats: list[int]) -> Iterator[_Row]:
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
                raise UserError(f"{name}, line {number}: {len(cells)} cells under {width} columns. {QUOTE_ADVICE}")
            cells = (cells + [""] * width)[:width]
        # Files that were joined repeat their header, and its byte-order mark.
        if can_repeat and cells[-1].strip().casefold() == last and _keys(cells) == keys:
            repeats.append(number)
        else:
            yield _Row(position, offset, cells)


def _keys(cells: list[str]) -> list[str]:
    return [column_key(cell.removeprefix("\ufeff")) for cell in cells]


def _check_unquoted(top: Sequence[Line], name: str) -> None:
    """Without a sure header to count by, a text that was cut at its commas shows in rows that are shorter."""
    first_line, first = top[0]
    short = [(number, cells) for number, cells in top if len(cells) < len(first)]
    if len(short) > len(top) / 10:
        number, cells = short[0]
        counts = f"line {first_line} has {len(first)} cells and line {number} has {len(cells)}"
        raise UserError(f"{name}: {counts}. {QUOTE_ADVICE}")


def _start(top: Sequence[Line], name: str, request: Request) -> Start:
    wanted = request.options.header_row
    if wanted is None:
        return _find_start(top, request)
    index = next((index for index, (number, _) in enumerate(top) if number == wanted), None) if wanted else 0
    if index is None:
        raise UserError(f"{name} has nothing on line {wanted}, which --header_row names.")
    return Start(index, bool(wanted))


def _find_start(top: Sequence[Line], request: Request) -> Start:
    rows = [cells for _, cells in top]
    usual = Counter(map(filled, rows[:200])).most_common(1)[0][0]
    if max(map(filled, rows)) == 1:
        return _find_start_of_column(top, request)
    enough = min(usual, 2)
    candidates = range(min(len(rows), HEADER_DEPTH))
    wide = [index for index in candidates if filled(rows[index]) >= max(enough, usual - 1)] or [0]
    names = {index: _names(rows, index, request) for index in candidates if filled(rows[index]) >= enough}
    for index in sorted(filter(names.get, names), key=lambda index: -names[index]):
        above = [earlier for earlier in wide if earlier < index]
        # One usual name proves little right under a line of names: `question` is also a class.
        under_names = names[index] == 1 and above and _is_header_of(top[above[0]], top[index], index - above[0])
        if not under_names and not any(_is_data(rows, earlier) for earlier in above):
            return Start(index, True)
    first = rows[wide[0]]
    # pandas numbers the columns of a frame that has no names.
    numbered = [cell for cell in first if cell] == list(map(str, range(filled(first)))) and filled(first) > 1
    if numbered:
        return Start(wide[0], True)
    # A title such as `Exported, 2024-05-01` may be as wide as the header under it.
    heads = itertools.takewhile(lambda index: not (_is_data(rows, index) or any(map(_is_sentence, rows[index]))), wide)
    if above_data := list(heads):
        return Start(
            next((index for index in above_data[:3] if _is_plain([*map(str.strip, rows[index])])), above_data[0]), True
        )
    # A row with an empty label is no title.
    return Start(list(map(len, rows)).index(len(first)), False)


def _find_start_of_column(top: Sequence[Line], request: Request) -> Start:
    cells = ["".join(row).strip() for _, row in top]
    for index, (number, _) in enumerate(top[:3]):
        under_title = index and (number > top[index - 1][0] + 1 or cells[index] == "text")
        if request.is_name(cells[index]) and (under_title or not index):
            return Start(index, True)
    words = [len(cell.split()) for cell in cells]
    like_the_rest = words[0] >= max(2, statistics.median(words) / 2) or cells[0].endswith((".", "!"))
    return Start(0, len(cells) > 1 and not (like_the_rest or _is_sentence(cells[0]) or cells[0] in cells[1:]))


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > _LONGEST_NAME


def _is_plain(cells: Sequence[str]) -> bool:
    """Whether each cell could be a name: it is short, and starts with a letter."""
    return all(re.match(r"[^\W\d]|$", cell) and not _is_sentence(cell) for cell in cells)


def _is_header_of(line: Line, row: Line, rows_between: int) -> bool:
    """Whether a line is a plain name for each of a row's cells, with no empty line between, as a title would have."""
    return _is_plain(line[1]) and filled(line[1]) >= filled(row[1]) - 1 > 0 and row[0] - line[0] == rows_between


def _below(rows: Sequence[list[str]], index: int, place: int) -> list[str]:
    return [cells[place] for cells in rows[index + 1 :] if len(cells) > place and cells != rows[index]]


def _names(rows: Sequence[list[str]], index: int, request: Request) -> int:
    """How many of a row's cells are usual names of columns, and not one of their column's few values."""
    named = {place: _below(rows, index, place) for place, cell in enumerate(rows[index]) if request.is_name(cell)}
    return sum(rows[index][place] not in below or len(set(below)) > 0.8 * len(below) for place, below in named.items())


def _is_data(rows: Sequence[list[str]], index: int) -> bool:
    """A label comes again further down its column, or is one number among others. A column's name does neither."""
    for place, cell in enumerate(rows[index]):
        below = _below(rows, index, place)
        if cell.strip() and (cell in below or (below and all(map(is_numeric, [cell, *below])))):
            return True
    return False


def is_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[+-]?\d+([.,]\d+)?\s*", cell))


def _start_notes(top: Sequence[Line], start: Start, name: str, request: Request) -> list[str]:
    number, first = top[start.place]
    notes = []
    if start.place:
        title = quoted([" ".join(" ".join(top[0][1]).split())])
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
