"""A user's table as named columns of text, whatever file or object it came from."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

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
        name: What stands for the table in messages.
        columns: The cells of each column.
        classes: For a column whose source lists its classes, their names in the source's order.
        nested: The columns that hold lists or objects. Such a cell is JSON.
    """

    name: str
    columns: Mapping[str, Sequence[str]]
    classes: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    nested: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


@dataclasses.dataclass(frozen=True)
class Source:
    """All that the data flags name.

    Attributes:
        tables: The tables of each split, in the order `all`, `train`, `validation`, `test`.
        notes: What was read and what was left out, wherever that is not obvious.
    """

    tables: dict[str, list[Table]]
    notes: tuple[str, ...] = ()


def column_key(name: str) -> str:
    """Equal for column names that differ only in letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
