"""Whether the quotes around a TSV's cell were added by its writer, or belong to the text."""

import re
from collections import defaultdict
from collections.abc import Iterable

from trader_jax.data.readers.grids import Line, is_numeric

QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
# Beside tabs, quotes and line ends, writers quote a cell for one of these: Excel's separators, or an outer space.
_REASONS = re.compile(r"[,;]|^ | $")


def quotes_are_text(lines: Iterable[Line]) -> bool:
    """Whether no program would have quoted the cells in this way.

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
                    quoted_for[place].add(frozenset(_REASONS.findall(cell[1:-1])))
            elif cell.startswith('"') and cell.count('"') % 2:  # It may go on in the next line.
                return False
            elif row and cell not in ("", "NA") and not is_numeric(cell):
                unquoted_columns.add(place)
                unquoted_marks.update(_REASONS.findall(cell))
                has_inner_quote |= '"' in cell
    unexplained = any(marks <= unquoted_marks for place in unquoted_columns for marks in quoted_for[place])
    return has_inner_quote or unexplained
