"""Which column is the text and which the label. A doubt is refused, never guessed."""

import re
from collections.abc import Callable, Sequence

from trader_jax.config import nearest
from trader_jax.data.labels import label_key
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted
from trader_jax.io.tables.formats import LABEL_NAMES, TEXT_NAMES, Table, column_key
from trader_jax.io.tables.large import Column, Stored

_BOOKKEEPING = re.compile(r"(.*_)?(id|idx|index)|unnamed:_\d+|__index_level_\d+__")
_SAMPLE = 2000
LONGEST_TEXT = 5_000_000


def checked(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise UserError(f"The text {text[:40]!r}… has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}.")
    return text


def text_column(table: Table, wanted: str | None) -> str:
    """The column named `text`, or else the only one that has a text's name or holds prose."""
    if column := named_column(table, wanted, "text"):
        return column
    found = _candidates(table, lambda key, cells: key in TEXT_NAMES or (key not in LABEL_NAMES and _is_prose(cells)))
    found = found or _candidates(table, lambda key, cells: key not in LABEL_NAMES and not _is_categories(cells))
    return _only(table, found or (list(table.columns) if len(table.columns) == 1 else []), "text")


def texts_of(table: Table, text: str, pair: str | None) -> Sequence[str | Stored]:
    """The text column's cells, joined with the pair column's if there is one."""
    if isinstance(cells := table.columns[text], Column) and not pair:
        return [Stored(cells, row) for row in range(len(cells))]
    first = [cell.replace(PAIR_MARK, " ") for cell in table.columns[text]]
    if not pair:
        return first
    second = named_column(table, pair, "pair") or pair
    return [PAIR_MARK.join(both) for both in zip(first, table.columns[second], strict=True)]


def label_column(table: Table, wanted: str | None, text: str) -> str:
    """The column named `label`, or else the only one with a label's name, or else the only one with few values."""
    others = Table(table.name, {name: cells for name, cells in table.columns.items() if name != text})
    if wanted and column_key(wanted) == column_key(text):
        raise UserError(f"{text!r} cannot be both the text and the label. Check --text_column and --label_column.")
    if column := named_column(others, wanted, "label"):
        return column
    found = _candidates(others, lambda key, cells: key in LABEL_NAMES)
    found = found or _candidates(others, lambda key, cells: _is_categories(cells))
    remaining = _candidates(others, lambda key, cells: not _is_prose(cells))
    return _only(table, found or (remaining if len(remaining) == 1 else []), "label")


def may_have_labels(table: Table, wanted: str | None) -> bool:
    names = {column_key(wanted)} if wanted else LABEL_NAMES
    return any(column_key(name) in names for name in table.columns)


def named_column(table: Table, wanted: str | None, role: str) -> str | None:
    """The `wanted` column, which has to be there, or else the one named `role`, in any letter case."""
    column = next((name for name in table.columns if column_key(name) == column_key(wanted or role)), None)
    if wanted and not column:
        raise UserError(
            f"{table.name} has no column {wanted!r} for --{role}_column. "
            f"Its columns are {quoted(table.columns)}.{nearest(wanted, table.columns)}"
        )
    return column


def _candidates(table: Table, fits: Callable[[str, list[str]], bool]) -> list[str]:
    found = []
    for name, cells in table.columns.items():
        filled = [cell for cell in cells[:: max(1, len(cells) // _SAMPLE)] if cell.strip()]
        # A repeated name carries its position: "text (2)".
        key = column_key(re.sub(r" \(\d+\)$", "", name))
        if filled and not _BOOKKEEPING.fullmatch(key) and fits(key, filled):
            found.append(name)
    return found


def _is_prose(cells: list[str]) -> bool:
    worded = sum(len(re.findall(r"[^\W\d]+", cell[:200])) >= 3 and " " in cell.strip() for cell in cells)
    return worded > len(cells) / 2 and not _is_categories(cells)


def _is_categories(cells: list[str]) -> bool:
    return 1 < len(set(map(label_key, cells))) <= min(len(cells) / 2, 200)


def _only(table: Table, found: list[str], role: str) -> str:
    if len(found) == 1:
        return found[0]
    doubt = (
        f"the {role} could be any of {quoted(found)}"
        if found
        else f"none of {quoted(table.columns)} looks like the {role}"
    )
    pair = ", and a pair's second text with --pair_column" if role == "text" and found else ""
    raise UserError(f"{table.name}: {doubt}. Name it with --{role}_column{pair}.")
