"""A user's table as named columns of text, whatever file or object it came from."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trader_jax.data.dataset import UNSPLIT
from trader_jax.data.location import TableLocations

# Column names that suggest a column of texts, or one of labels.
TEXT_NAMES = frozenset(
    {"text", "texts", "sentence", "sentences", "review", "reviews", "review_text", "comment", "comments", "content"}
    | {"body", "message", "tweet", "document", "description", "summary", "question", "phrase", "utterance"}
)
LABEL_NAMES = frozenset(
    {"label", "labels", "class", "target", "sentiment", "category", "oracle", "polarity", "intent", "topic", "y"}
)


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of equal length. Every cell is text, so `NA` and `123` stay as typed, and a missing cell is empty.

    Attributes:
        name: The table's name in messages.
        columns: The cells of each column.
        classes: For a column whose source lists its classes, their names in the source's order.
        nested: The columns that hold lists or objects. Such a cell is JSON.
        notes: Messages for the user about what the reader skipped or guessed.
        split_into_columns: A function that reads the file again as delimited columns, for when labels are needed.
            It is set if the file was read as one text per line, though its lines hold a delimiter (`Well, fine`).
        locations: Where its rows are in the user's file or object.
        indented: The cells that start with spaces outside any quotes. See `Dataset.contents`.
        reserved: The columns of logged answers, which are neither the texts nor the labels.
    """

    name: str
    columns: Mapping[str, Sequence[str]]
    classes: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    nested: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    split_into_columns: Callable[[], "Table"] | None = None
    locations: TableLocations = dataclasses.field(default_factory=TableLocations)
    indented: frozenset[str] = frozenset()
    reserved: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def located(self, **known: Any) -> "Table":
        """The same table, with these fields of its `TableLocations` filled in."""
        return dataclasses.replace(self, locations=dataclasses.replace(self.locations, **known))


@dataclasses.dataclass(frozen=True)
class SplitTables:
    """The tables that `--data`, `--validation_data` and `--test_data` name, before their columns are interpreted.

    Attributes:
        tables: The tables of each split, in the order `all`, `train`, `validation`, `test`.
        notes: What was read and what was left out, wherever that is not obvious.
    """

    tables: dict[str, list[Table]]
    notes: tuple[str, ...] = ()


def column_key(name: str) -> str:
    """Equal for column names that differ only in letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def distinct_names(header: Sequence[str]) -> list[str]:
    """A name for each column. An empty or repeated name gets the column's position."""
    names = [cell.strip() or f"Unnamed: {index}" for index, cell in enumerate(header)]
    counts = Counter(map(column_key, names))
    return [f"{name} ({index})" if counts[column_key(name)] > 1 else name for index, name in enumerate(names, 1)]


def one_table(table: Table) -> SplitTables:
    """A single table whose rows have no split."""
    return SplitTables({UNSPLIT: [table]}, table.notes)
