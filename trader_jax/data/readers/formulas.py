"""Escapes cells that a spreadsheet would run as formulas, such as `=1+1`, with a leading apostrophe."""

import dataclasses
import re

from trader_jax.data.cells import mapped
from trader_jax.data.table import Table

# A text that already starts with apostrophes gets one more, so that removing one always gives the text back.
_NEEDS_ESCAPE = re.compile(r"'*\s*[=+\-@]")
# How the headers of the predictions, errors.csv and labels.csv start.
_OUTPUT_HEADER = re.compile(
    r"(id,)?text,(text_pair,)?prediction,|row,text,(text_pair,)?label,prediction,confidence,|split,row,label,suggested,"
)


def escape_formula(cell: str) -> str:
    return "'" + cell if _NEEDS_ESCAPE.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell) else cell


def unescape_own_output(table: Table) -> Table:
    """Removes the apostrophes from a table that trader-jax wrote. In any other, they are part of the texts."""
    if "text" not in table.columns or not _OUTPUT_HEADER.match(",".join(table.columns) + ","):
        return table
    if any(_NEEDS_ESCAPE.match(text) and not text.startswith("'") for text in table.columns["text"]):
        return table
    columns = {unescape_formula(name): mapped(unescape_formula, cells) for name, cells in table.columns.items()}
    return dataclasses.replace(table, columns=columns)
