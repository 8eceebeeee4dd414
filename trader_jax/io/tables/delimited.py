"""CSV and TSV text as a grid of cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from trader_jax.errors import UserError

# Each row's line number in its file, and its cells.
Grid = list[tuple[int, list[str]]]

SEPARATORS = "\t,;|"
_LINE_END = re.compile(r"\r\n|\r|\n")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def parse(text: str, name: str, tabs: bool) -> Grid:
    """Splits a file's text into rows. `tabs` says that its name suggests tabs."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := re.match(r"sep=(.)(\r\n|\r|\n)", text, re.IGNORECASE):
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _separator(text, tabs)
    if separator is None:
        return _single_column(text)
    if separator == "\t" and (grid := _line_by_line(text)):
        return grid

    reader, grid, line = _reader(text, separator, strict=True), [], 1
    try:
        for cells in reader:
            grid.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f'{name}, line {line}: a text opens with " and is not closed properly. '
            'Put the whole text in quotes, and double each " inside it.'
        ) from None
    return grid


def _reader(text: str, separator: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str, tabs: bool) -> str | None:
    """The separator that gives the most rows the same number of cells, or None for a single column."""
    sample = text[:200_000]

    def sample_rows(separator: str) -> Iterator[list[str]]:
        # A lone quote in a TSV would swallow the rows after it.
        rows = (
            (line.split("\t") for line in _LINE_END.split(sample)) if separator == "\t" else _reader(sample, separator)
        )
        return itertools.islice(filter(None, (row for row in rows if "".join(row).strip())), 200)

    def regularity(separator: str) -> tuple[float, int]:
        rows = list(_reader(sample, separator)) if separator == "\t" else []
        views = [[len(row) for row in sample_rows(separator)], [len(row) for row in rows if any(row)]]
        best = (0.0, 0)
        for widths in filter(None, views):
            width, count = (
                Counter(width for width in widths if width > 1).most_common(1)[0] if max(widths) > 1 else (0, 0)
            )
            # A header has to come near the top. Commas in a single column of prose give no such row.
            headed = width in widths[:1] or (width in widths[:10] and count >= 0.6 * len(widths))
            best = max(best, (count / len(widths) if headed else 0.0, -widths.index(width) if width else 0))
        return best

    fits = {separator: regularity(separator) for separator in SEPARATORS}
    best = max(fits, key=lambda separator: fits[separator])
    if tabs and fits["\t"][0] >= 0.5:
        return "\t"
    return best if fits[best][0] > 0 else None


def _line_by_line(text: str) -> Grid | None:
    """Reads a TSV in which every line is a whole row, so that a lone quote merges nothing."""
    grid = [(number, line.split("\t")) for number, line in enumerate(_LINE_END.split(text), 1)]
    filled = [cells for _, cells in grid if "".join(cells).strip()]
    width = Counter(map(len, filled)).most_common(1)[0][0]
    opened = [cell for cells in filled for cell in cells if cell.startswith('"')]
    lone = [cell for cell in opened if not _QUOTED.fullmatch(cell)]
    body = itertools.dropwhile(lambda cells: len(cells) != width, filled)
    if lone and any(len(cells) != width for cells in body) and _is_strictly_quoted(text):
        return None
    if lone:
        return grid
    return [(number, [_unquoted(cell) for cell in cells]) for number, cells in grid]


def _is_strictly_quoted(text: str) -> bool:
    try:
        list(_reader(text, "\t", strict=True))
    except csv.Error:
        return False
    return True


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _single_column(text: str) -> Grid:
    """One text to a line, or to a pair of quotes. Commas are part of the text."""
    grid, line = [], 1
    for row in re.finditer(rf"(?!\Z)({_QUOTED.pattern}|[^\r\n]*)(?:{_LINE_END.pattern}|\Z)", text):
        grid.append((line, [_unquoted(row[1])] if row[1] else []))
        line += len(_LINE_END.findall(row[0]))
    return grid
