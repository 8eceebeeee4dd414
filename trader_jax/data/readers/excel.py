"""Excel workbooks."""

import dataclasses
import functools
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trader_jax.data.cells import cell_text
from trader_jax.data.readers.formats import ReadRequest, file_reader
from trader_jax.data.readers.headers import HEADER_DEPTH, Line, filled, table_of_lines
from trader_jax.data.readers.parts import read_parts
from trader_jax.data.readers.streams import MAX_BYTES_AT_ONCE, TextFile, open_bytes
from trader_jax.data.table import SplitTables, one_table
from trader_jax.errors import UserError

# Excel's spelling of a control character, such as `_x000D_` for a carriage return.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_UNCALCULATED = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")


@file_reader("xlsx", ".xlsx")
def read_workbook(file: TextFile, request: ReadRequest) -> SplitTables:
    """Reads the sheets that `--parts` names, or else those that look like data."""
    import openpyxl

    path = file.path
    with open_bytes(path) as stream:
        content = stream.read(MAX_BYTES_AT_ONCE + 1)
    try:
        uncalculated = _inspect_archive(content, path)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: lines for sheet in book.worksheets if (lines := _lines(sheet))}
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is damaged or is not an Excel workbook: {error}") from None
    if not sheets:
        raise UserError(f"{path} has no rows.")

    def read_sheet(title: str) -> SplitTables:
        name = f"{path} ({title})" if len(sheets) > 1 else str(path)
        table = table_of_lines(_with_empty_rows(sheets[title]), name, request)
        return one_table(table.located(sheet=title if len(book.worksheets) > 1 else None))

    visible = {title: lines for title, lines in sheets.items() if book[title].sheet_state == "visible"} or sheets
    readers = {title: functools.partial(read_sheet, title) for title in sheets}
    source = read_parts(readers, str(path), request, likely=_likely(visible, request), in_file=True)
    note = f"{path}: {uncalculated} formulas have no saved result, and are read as empty. Save it again in Excel."
    return dataclasses.replace(source, notes=(*source.notes, note)) if uncalculated else source


def _inspect_archive(content: bytes, path: Path) -> int:
    """Refuses a workbook that is too large, and counts the formulas that were never calculated."""
    archive = zipfile.ZipFile(io.BytesIO(content)) if len(content) <= MAX_BYTES_AT_ONCE else None
    if not archive or sum(member.file_size for member in archive.infolist()) > MAX_BYTES_AT_ONCE:
        raise UserError(f"{path} unpacks to over {MAX_BYTES_AT_ONCE >> 20} MiB, a workbook's limit. Save it as CSV.")
    return sum(len(_UNCALCULATED.findall(archive.read(name))) for name in archive.namelist() if "worksheets/" in name)


def _lines(sheet: Any) -> list[Line]:
    """The rows that are not empty, all of one width."""
    sheet.reset_dimensions()  # Some programs write a wrong size.
    rows = (list(map(_text, row)) for row in sheet.rows)
    lines = [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]
    width = max((len(cells) for _, cells in lines), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in lines]


def _with_empty_rows(lines: list[Line]) -> Iterator[Line]:
    """Puts the empty rows back, so that row numbers match those of pandas."""
    cells = dict(lines)
    empty = [""] * len(lines[0][1])
    return ((number, cells.get(number, empty)) for number in range(1, lines[-1][0] + 1))


def _text(cell: Any) -> str:
    if cell.data_type == "e":
        return ""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):  # An id that is shown as 00123.
        return str(cell.value).zfill(len(cell.number_format))
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), cell_text(cell.value))


def _likely(sheets: dict[str, list[Line]], request: ReadRequest) -> list[str]:
    """The sheets that may hold the data: those with a usual column name, and those that are not much shorter than the
    longest.
    """
    widths = {title: max(filled(cells) for _, cells in lines) for title, lines in sheets.items()}
    wide = [title for title in sheets if widths[title] >= min(2, max(widths.values()))]
    longest = max(len(sheets[title]) for title in wide)
    return [
        title
        for title, lines in sheets.items()
        if (title in wide and len(lines) > longest / 5)
        or (len(lines) > 1 and any(request.is_name(cell) for _, cells in lines[:HEADER_DEPTH] for cell in cells))
    ]
