"""Columns whose cells hold JSON objects or lists of words."""

import dataclasses
import functools
from typing import Any

from trader_jax.data.cells import cell_text, cell_value, is_nested, mapped, sample_values
from trader_jax.data.table import Table
from trader_jax.errors import UserError

# An object with more keys is a dictionary of data, such as word counts, and not a record.
_MAX_FIELDS = 50
_MAX_DEPTH = 3


def with_fields(table: Table) -> Table:
    """The table with one more column for each field of its objects, under names such as `data.text`."""
    columns = dict(table.columns)
    nested = set(table.nested)
    parents = [name for name in columns if name in nested]
    for _ in range(_MAX_DEPTH):
        children = []
        for parent in parents:
            objects = [value for value in sample_values(columns[parent]) if isinstance(value, dict)]
            keys = dict.fromkeys(key for value in objects for key in value)
            for key in keys if len(keys) <= _MAX_FIELDS else ():
                columns.setdefault(f"{parent}.{key}", mapped(functools.partial(_field, key), columns[parent]))
                if any(is_nested(value.get(key)) for value in objects):
                    children.append(f"{parent}.{key}")
        nested.update(children)
        parents = children
    return dataclasses.replace(table, columns=columns, nested=frozenset(nested))


def _field(key: str, cell: str) -> str:
    value = cell_value(cell)
    return cell_text(value.get(key)) if isinstance(value, dict) else ""


def parent_of(table: Table, column: str) -> str | None:
    """The column of objects that this column is a field of."""
    return next((name for name in table.nested if column.startswith(f"{name}.")), None)


def holds_words(table: Table, column: str) -> bool:
    """Whether every cell is a list of words or sentences."""
    cells = table.columns[column]
    if not any(cell.startswith("[") for cell in cells[:100]):
        return False
    values = sample_values(cells)
    return any(values) and all(isinstance(value, list) and _is_words(value) for value in values)


def _is_words(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def joined_words(table: Table, column: str, cell: str) -> str:
    """A list of words or sentences as one text. Any other list, and any object, is refused."""
    value = cell_value(cell)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and _is_words(value):
        return " ".join(value)
    raise UserError(
        f"{table.name}: column {column!r} holds {'objects' if isinstance(value, dict) else 'lists'} that are not "
        f"words, such as {cell[:60]}. Name a column of texts with --text_column; a field is named as {column}.FIELD."
    )
