"""The report's lists of texts, and the filters that a reader can combine on them."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from trader_jax.data.row_table import LOCATION_COLUMNS, location_column

Row = Mapping[str, Any]

# A page lists at most so many rows of a table, with so many characters of text in all.
MAX_ROWS = 10_000
MAX_CHARACTERS = 15_000_000
# One of the user's columns gets a filter if it has at most so many values, and they repeat.
MAX_VALUES = 200
MAX_OWN_FILTERS = 8
NOTHING = "(none)"
# Such a value is a measurement, which no one would choose from a list.
_FRACTION = re.compile(r"-?\d*[.,]\d{3,}")


@dataclasses.dataclass(frozen=True)
class Filters:
    """The filters of one list.

    Attributes:
        values: Under each filter's title its values, the commonest first.
        keys: For each row, the positions of its values. A space parts two filters, and a comma two values of one.
    """

    values: dict[str, list[str]]
    keys: list[str]


def filters(columns: Mapping[str, Iterable[Any]], rows: Sequence[Row]) -> Filters:
    """Filters for these columns, and for the user's own columns of the rows. A cell is a value or a list of them.

    Example:
        >>> filters({"Label": ["b", ["a", "b"]]}, [{"file": None, "shop": "x"}, {"file": None, "shop": "y"}])
        Filters(values={'Label': ['b', 'a'], 'shop': ['x', 'y']}, keys=['0 0', '1,0 1'])
    """
    cells = {title: list(map(_values, column)) for title, column in columns.items()}
    for name, column in _own_filters(rows).items():
        cells[f"{name} (your column)" if name in cells else name] = column
    values = {}
    keys = []
    for title, column in cells.items():
        counts = collections.Counter(itertools.chain.from_iterable(column))
        values[title] = [value for value, _ in counts.most_common()]
        positions = {value: str(position) for position, value in enumerate(values[title])}
        keys.append([",".join(positions[value] for value in cell) for cell in column])
    return Filters(values, [" ".join(column[row] for column in keys) for row in range(len(rows))])


def _values(cell: Any) -> list[str]:
    values = cell if isinstance(cell, list) else [cell]
    return [str(value) for value in values if value not in (None, "")] or [NOTHING]


def own_columns(row: Row) -> list[str]:
    """The keys that say where a row is, and then the user's own columns. They are all keys from `file` on."""
    names = list(row)
    first = location_column(names, "file")
    return names[names.index(first) :] if first else []


def _own_filters(rows: Sequence[Row]) -> dict[str, list[list[str]]]:
    names = own_columns(rows[0]) if rows else []
    positions = {location_column(names, field) for field in LOCATION_COLUMNS if field not in ("file", "sheet")}
    found = {}
    for name in (name for name in names if name not in positions):
        column = [_values(row.get(name)) for row in rows]
        distinct = set(itertools.chain.from_iterable(column))
        if 1 < len(distinct) <= min(max(len(rows) // 2, 5), MAX_VALUES) and not any(map(_FRACTION.fullmatch, distinct)):
            found[name] = column
    return dict(itertools.islice(found.items(), MAX_OWN_FILTERS))


def label_names(cell: Any, labels: Collection[str]) -> list[str]:
    """The labels in a table's cell, where bars part several."""
    text = "" if cell is None else str(cell)
    return [text] if text in labels else text.split("|")


def listed(rows: Sequence[Row], most: int = MAX_ROWS) -> list[Row]:
    """The first rows, as far as a page can hold them."""
    first = rows[:most]
    sizes = itertools.accumulate(len(row.get("text") or "") + len(row.get("text_pair") or "") for row in first)
    return [row for row, size in zip(first, sizes, strict=True) if size <= MAX_CHARACTERS]


def mistaken_for(errors: Sequence[Row], labels: Collection[str]) -> dict[str, list[tuple[str, int]]]:
    """For each label, the answers that its texts get in its place, the commonest first."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for error in errors:
        given = label_names(error["label"], labels)
        answers = label_names(error["prediction"], labels)
        for missed in (label for label in given if label not in answers):
            counts[missed].update([answer for answer in answers if answer and answer not in given] or [NOTHING])
    return {label: answers.most_common() for label, answers in counts.items()}


def with_traces(changed: Sequence[Row], examples: Sequence[Row]) -> list[tuple[Row, Row | None]]:
    """A repair's changed texts, each with the example that traces it word by word, if one does. Those come first."""
    if not changed:
        return [(_as_changed(example), example) for example in examples]

    def key(row: Row) -> tuple[Any, ...]:
        return row.get("row"), row.get("text"), row.get("text_pair")

    traced = {key(example): example for example in examples}
    pairs = [(row, traced.pop(key(row), None)) for row in listed(changed)]
    return sorted(pairs, key=lambda pair: pair[1] is None)


def _as_changed(example: Row) -> Row:
    answers = {side: example[side]["prediction"] for side in ("before", "after")}
    return {"text": " ".join(example["before"]["words"]), "change": example["kind"]} | dict(example) | answers
