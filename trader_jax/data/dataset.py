"""`Dataset`, which every command works on: texts, their labels, each row's origin, and the user's other columns."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt64

from trader_jax.data.cells import LazyCells, chained
from trader_jax.data.labels import is_padded_number, tidy
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint

# The split of rows that came without one.
UNSPLIT = "all"
# One class, or in multi-label data all the classes of a row. An empty text means that the row has no label.
Label = str | tuple[str, ...]
Rows = Int[np.ndarray, " some"] | Bool[np.ndarray, " rows"] | Sequence[int]


class RowSubset(Sequence[Any]):
    """A view of some rows of a column. Nothing is copied, so a column that is stored on disk stays there."""

    def __init__(self, cells: Sequence[Any], rows: Int[np.ndarray, " some"]):
        self._cells: Sequence[Any] = cells._cells if isinstance(cells, RowSubset) else cells
        self._rows: np.ndarray = cells._rows[rows] if isinstance(cells, RowSubset) else rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self._cells[number] for number in self._rows[row].tolist()]
        return self._cells[int(self._rows[row])]

    def __iter__(self) -> Iterator[Any]:
        return map(self._cells.__getitem__, self._rows.tolist())


@dataclasses.dataclass(frozen=True)
class ReadSummary:
    """How a table was read, for the user to confirm."""

    text_column: str = "text"
    label_column: str = "label"
    empty_texts: int = 0
    empty_labels: int = 0
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of texts and labels.

    Attributes:
        texts: Each row's text. `PAIR_MARK` joins the parts of a pair.
        labels: Each row's label, spelled as in `classes`.
        classes: The names of the classes. Empty where labels are numbers, or where there are none.
        splits: The split that each row came in: `train`, `validation`, `test` or `UNSPLIT`.
        row_ids: Each row's position in its own table as pandas counts it, from 0.
        fingerprints: A hash of each text, which is equal for duplicates.
        links: Hashes of the groups that each row belongs to, such as its author or its premise, padded with 0. Rows
            that share one must stay in the same split.
        columns: The user's other columns, as text.
        multi_label: Whether each label is a tuple of classes.
        reading: How the table was read.
        locations: Where each row came from. Empty for rows that no reader made; `location` serves both.
        indented: The texts that start with spaces outside a CSV's quotes.
    """

    texts: Sequence[str]
    labels: Sequence[Label]
    classes: tuple[str, ...]
    splits: Shaped[np.ndarray, " rows"]
    row_ids: Int[np.ndarray, " rows"]
    fingerprints: UInt64[np.ndarray, " rows"]
    links: UInt64[np.ndarray, "rows links"]
    columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    multi_label: bool = False
    reading: ReadSummary = dataclasses.field(default_factory=ReadSummary)
    locations: Sequence[RowLocation] = ()
    indented: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        texts: Sequence[str],
        labels: Sequence[Label] | None = None,
        *,
        splits: Sequence[str] | None = None,
        links: Sequence[Sequence[int]] = (),
        **others: Any,
    ) -> "Dataset":
        """Builds a data set from clean texts and labels. `others` are further fields; `classes` defaults to sorted
        order.
        """
        labels = [""] * len(texts) if labels is None else labels
        linked = np.zeros((len(texts), max(map(len, links), default=0)), np.uint64)
        for row, own in enumerate(links):
            linked[row, : len(own)] = own
        usual: dict[str, Any] = {
            "classes": tuple(sorted({name for label in set(labels) for name in names_in(label)})),
            "splits": np.array([UNSPLIT] * len(texts) if splits is None else splits, object),
            "row_ids": np.arange(len(texts)),
            "fingerprints": np.fromiter(map(fingerprint, texts), np.uint64, len(texts)),
            "multi_label": bool(len(labels)) and isinstance(labels[0], tuple),
        }
        return cls(texts, labels, links=linked, **usual | others)

    def __len__(self) -> int:
        return len(self.texts)

    def location(self, row: int) -> RowLocation:
        """Where the user finds this row: its position, file and line."""
        return self.locations[row] if self.locations else RowLocation(int(self.row_ids[row]))

    def take(self, rows: Rows) -> "Dataset":
        """The rows with these numbers, or those that a mask marks."""
        numbers = np.arange(len(self))[np.asarray(rows) if len(rows) else np.zeros(0, int)]
        return dataclasses.replace(
            self,
            texts=RowSubset(self.texts, numbers),
            labels=RowSubset(self.labels, numbers),
            splits=self.splits[numbers],
            row_ids=self.row_ids[numbers],
            fingerprints=self.fingerprints[numbers],
            links=self.links[numbers],
            columns={name: RowSubset(cells, numbers) for name, cells in self.columns.items()},
            locations=RowSubset(self.locations, numbers) if self.locations else (),
        )

    def sample(self, most: int | None, seed: int) -> "Dataset":
        """At most so many rows, drawn at random and kept in their order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[: most or None]))

    def with_notes(self, *notes: str) -> "Dataset":
        """A copy with more notes for the user."""
        return dataclasses.replace(self, reading=dataclasses.replace(self.reading, notes=self.reading.notes + notes))

    @functools.cached_property
    def keys(self) -> UInt64[np.ndarray, "rows keys"]:
        """The hashes by which a row counts as seen: its text's fingerprint, then its `links`. The fingerprint pads
        missing links.
        """
        own = self.fingerprints[:, None]
        return np.hstack([own, np.where(self.links == 0, own, self.links)])

    def split_sizes(self) -> dict[str, int]:
        """How many rows came in each split."""
        return dict(Counter(self.splits.tolist()))

    def class_counts(self) -> dict[str, int]:
        counts = Counter(name for label in self.labels for name in names_in(label))
        return {name: counts[name] for name in self.classes}

    def contents(self) -> Iterator[tuple[str, str, Label]]:
        """Each row's split, text and label, normalized for the hash that identifies a job.

        Stored work folders depend on this form: it has no spaces before an unquoted CSV cell, and no zero padding in a
        label that is a whole number.
        """
        texts = map(self._unindented, self.texts) if self.indented else self.texts
        numbers = {name: tidy(name) for name in self.classes if is_padded_number(name)}
        labels = (_renamed(label, numbers) for label in self.labels) if numbers else self.labels
        return zip(self.splits.tolist(), texts, labels, strict=True)

    def _unindented(self, text: str) -> str:
        return PAIR_MARK.join(part.lstrip(" ") if part in self.indented else part for part in text.split(PAIR_MARK))


def _renamed(label: Label, names: Mapping[str, str]) -> Label:
    return tuple(names.get(name, name) for name in label) if isinstance(label, tuple) else names.get(label, label)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Parts of one data set, end to end. They have the same classes and columns."""
    if not parts:
        return Dataset.of([])
    return dataclasses.replace(
        parts[0],
        texts=chained([part.texts for part in parts]),
        labels=chained([part.labels for part in parts]),
        splits=np.concatenate([part.splits for part in parts]),
        row_ids=np.concatenate([part.row_ids for part in parts]),
        fingerprints=np.concatenate([part.fingerprints for part in parts]),
        links=np.concatenate([part.links for part in parts]),
        columns={name: chained([part.columns[name] for part in parts]) for name in parts[0].columns},
        locations=chained([LazyCells(len(part), part.location) for part in parts]),
    )


def names_in(label: Label) -> tuple[str, ...]:
    """The classes that a label names: none, one or several."""
    if isinstance(label, tuple):
        return label
    return (label,) if label else ()
