"""What every result says of its data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from trader_jax.data.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """How the data was read. `truncated` counts the texts that the model does not read to their end."""

    rows: int
    classes: Mapping[str, int]
    text_column: str
    label_column: str
    empty_texts: int
    empty_labels: int
    truncated: int | None = None
    splits: Mapping[str, int] | None = None

    @classmethod
    def of(cls, data: Dataset, **more: Any) -> "DataFacts":
        read = data.reading
        columns = (read.text_column, read.label_column)
        return cls(len(data), data.class_counts(), *columns, read.empty_texts, read.empty_labels, **more)
