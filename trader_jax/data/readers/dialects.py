"""Detects how a text file is delimited: its separator, its quoting, and whether it has columns at all."""

import csv
import dataclasses
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from trader_jax.data.columns import is_categories
from trader_jax.data.readers.formats import ReadRequest
from trader_jax.data.readers.headers import HEADER_DEPTH, Line, filled, is_numeric
from trader_jax.data.table import LABEL_NAMES, TEXT_NAMES, column_key

# Of two that fit equally well the earlier wins, as `;` does over the decimal comma in `fine;4,5`.
SEPARATORS = "\t;,|"
_ROWS = 200
QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
# Besides tabs, quotes and newlines, CSV writers quote a cell that has a comma, a semicolon, or a space at either end.
_REASONS_TO_QUOTE = re.compile(r"[,;]|^ | $")


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How well one separator fits a file's first rows.

    Attributes:
        separator: The character between cells.
        rows: The rows that it gives.
        width: The commonest number of cells, of two or more. It is 0 if no row has the separator.
        regular: The share of rows that have this width.
        spaced: For each separator in those rows, whether a space follows it, as it does in prose.
        padded: Whether spaces after a separator belong to it, as in `label, text`, and not to an indented cell.
    """

    separator: str
    rows: list[list[str]]
    width: int
    regular: float
    spaced: list[list[bool]]
    padded: bool = False

    @property
    def unspaced_share(self) -> float:
        """The share of the regular rows in which some separator has no space after it."""
        return sum(not all(row) for row in self.spaced) / max(len(self.spaced), 1)

    @property
    def cuts_texts(self) -> bool:
        """Whether the separator splits a text into two columns, like the first comma in `fine, really,positive`."""
        return self.unspaced_share > 0.9 and any(map(all, list(zip(*self.spaced, strict=True))[:-1]))

    @property
    def has_header(self) -> bool:
        """Whether a row near the top names both a text and a label, which no other separator would do by chance."""
        rows = (set(map(column_key, row)) for row in self.rows[:HEADER_DEPTH] if len(row) == self.width)
        return any(keys & TEXT_NAMES and keys & LABEL_NAMES for keys in rows)

    @property
    def rank(self) -> tuple[bool, float, int]:
        """A sort key: the dialect with the largest fits the file best."""
        widths = list(map(len, self.rows))
        start = widths.index(self.width) if self.width else 0
        # A header has to come near the top. Commas in a single column of prose give no such row.
        starts_early = start == 0 or (start < 10 and self.regular >= 0.6)
        return self.has_header, self.regular * (1 + self.unspaced_share) * (1 if starts_early else 0.1), -start

    @property
    def columns(self) -> list[tuple[str, ...]]:
        return list(zip(*(row for row in self.rows if len(row) == self.width), strict=True))


def find_dialect(sample: str, tabs: bool) -> Dialect:
    """The separator that gives the most rows the same number of cells. `tabs`: the file name suggests a TSV."""
    dialects = [dialect_of(sample, separator) for separator in SEPARATORS]
    return dialects[0] if tabs and dialects[0].regular >= 0.5 else max(dialects, key=lambda dialect: dialect.rank)


def dialect_of(sample: str, separator: str) -> Dialect:
    """Measures how well one separator fits the start of a file."""
    exact = _rows(sample, separator, skip_spaces=False)
    if separator == "\t":
        # An unmatched quote makes the CSV parser join the rows after it, so plain splitting is tried too.
        unquoted = [line.split("\t") for line in re.split(r"\r\n|\r|\n", sample) if line.strip()][:_ROWS]
        rows = max(exact, unquoted, key=lambda rows: _width(rows)[1])
        return Dialect(separator, rows, *_width(rows), spaced=[[False]])
    rows = _rows(sample, separator, skip_spaces=True)
    width, regular = _width(rows)
    spaced = [[cell.startswith(" ") for cell in row[1:]] for row in exact if len(row) == width]
    return Dialect(separator, rows, width, regular, spaced, _is_padded(sample, separator, exact, width))


def _is_padded(sample: str, separator: str, rows: list[list[str]], width: int) -> bool:
    """Whether spaces after a separator are formatting, as in a file typed by hand, and not part of the cell.

    The signs are a space before an opening quote, or exactly one space after every separator.
    """
    mark = re.escape(separator)
    # The sample may end inside a quoted cell.
    outside_quotes = re.sub(rf'(?<![^{mark}\r\n])"(?:[^"]++|"")*+("|\Z)', "", sample)
    if re.search(rf'{mark} +"', outside_quotes):
        return True
    typed = [all(re.match(r" (?! )", cell) for cell in row[1:]) for row in rows if len(row) == width]
    return bool(typed) and typed[0] and sum(typed) > len(typed) / 2


def _rows(sample: str, separator: str, skip_spaces: bool) -> list[list[str]]:
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=skip_spaces)
    return list(itertools.islice(filter(filled, reader), _ROWS))


def _width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return width, count / max(len(rows), 1)


def has_columns(dialect: Dialect, request: ReadRequest, expect_columns: bool) -> bool:
    """Whether the lines are rows of cells, rather than texts that contain punctuation.

    With `expect_columns`, as for a file named `.csv`, weaker evidence is enough.
    """
    if not dialect.width:
        return False
    rows = dialect.rows
    names = max((sum(map(request.is_name, row)) for row in rows[:HEADER_DEPTH] if len(row) == dialect.width), default=0)
    regular = dialect.regular >= 0.9 and sum(filled(row) > 1 for row in rows) > len(rows) / 2
    has_header = sum(map(request.is_name, rows[0])) >= 2 or (names >= 2 and (expect_columns or dialect.regular >= 0.5))
    if not expect_columns:
        labelled = any(is_categories(cells) and max(cell.count(" ") for cell in cells) < 3 for cells in dialect.columns)
        unspaced = sum(map(any, dialect.spaced)) <= len(dialect.spaced) / 10
        named = any(map(request.is_name, rows[0]))
        return has_header or (regular and unspaced and (dialect.separator == "\t" or named or labelled))
    has_label_column = any(is_categories(cells) or all(map(is_numeric, cells)) for cells in dialect.columns)
    if has_header or (regular and (has_label_column or (bool(names) and len(rows[0]) > 1))):
        return True
    if len(rows[0]) == 1:
        return (
            dialect.unspaced_share >= 0.5
            and dialect.regular >= 0.6
            and (bool(names) or not request.is_name(rows[0][0]))
        )
    return dialect.unspaced_share >= 0.5 or (dialect.unspaced_share > 0 and any(map(request.is_name, rows[0])))


def quotes_are_text(lines: Iterable[Line]) -> bool:
    """Whether the quote characters are part of the texts, rather than CSV quoting.

    A program quotes all texts of a column, or all cells that hold certain characters, and doubles inner quotes. So
    `"great"` among unquoted texts was typed with its quotes.
    """
    quoted_for: defaultdict[int, set[frozenset[str]]] = defaultdict(set)
    unquoted_columns: set[int] = set()
    unquoted_marks: set[str] = set()
    has_inner_quote = False
    for row, cells in enumerate(cells for _, cells in lines if cells):
        for place, cell in enumerate(cells):
            if QUOTED.fullmatch(cell):
                if '"' in cell[1:-1]:
                    return False
                if cell != '""':
                    quoted_for[place].add(frozenset(_REASONS_TO_QUOTE.findall(cell[1:-1])))
            elif cell.startswith('"') and cell.count('"') % 2:  # It may go on in the next line.
                return False
            elif row and cell not in ("", "NA") and not is_numeric(cell):
                unquoted_columns.add(place)
                unquoted_marks.update(_REASONS_TO_QUOTE.findall(cell))
                has_inner_quote |= '"' in cell
    unexplained = any(marks <= unquoted_marks for place in unquoted_columns for marks in quoted_for[place])
    return has_inner_quote or unexplained
