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
class Review:
    """What is kept of a row that a person has reviewed. Its label is then theirs, or empty if they dropped the row.

    Attributes:
        in_data: The label that the data file has.
        shown: The label that the person judged. It differs from `in_data` only if the file was edited since.
    """

    in_data: Label
    shown: Label


@dataclasses.dataclass(frozen=True)
class CorrectionCounts:
    """What `--corrections` did to the rows, and how many of its lines matched none."""

    changed: int
    confirmed: int
    dropped: int
    unmatched: int


@dataclasses.dataclass(frozen=True)
class ReadSummary:
    """How a table was read, for the user to confirm."""

    text_column: str = "text"
    label_column: str = "label"
    empty_texts: int = 0
    empty_labels: int = 0
    notes: tuple[str, ...] = ()
    corrections: CorrectionCounts | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of texts and labels.

    Attributes:
        texts: Each row's text. The separator `PAIR_MARK` joins the two texts of a pair.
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
        locations: Where each row came from. May be empty, so read it through `location`.
        indented: The texts that start with spaces outside a CSV's quotes.
        reviews: Each row's review, or None for a row that has none. Empty without corrections.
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
    reviews: Sequence[Review | None] = ()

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

    def review(self, row: int) -> Review | None:
        return self.reviews[row] if self.reviews else None

    @functools.cached_property
    def reviewed(self) -> Bool[np.ndarray, " rows"]:
        """The rows that a person has corrected, confirmed or dropped."""
        if not self.reviews:
            return np.zeros(len(self), bool)
        return np.fromiter((review is not None for review in self.reviews), bool, len(self))

    @functools.cached_property
    def dropped(self) -> Bool[np.ndarray, " rows"]:
        """The rows that a person has dropped. They stay until the splitter has placed the others."""
        dropped = self.reviewed.copy()
        dropped[dropped] = [label == "" for label in RowSubset(self.labels, np.flatnonzero(dropped))]
        return dropped

    def uncorrected(self) -> "Dataset":
        """The rows with the labels of the data file."""
        if not self.reviews:
            return self
        labels = [review.in_data if review else label for label, review in zip(self.labels, self.reviews, strict=True)]
        names = sorted({name for label in set(labels) for name in names_in(label)})
        return dataclasses.replace(self, labels=labels, classes=tuple(names), reviews=())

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
            reviews=RowSubset(self.reviews, numbers) if self.reviews else (),
        )

    def sample(self, most: int | None, seed: int) -> "Dataset":
        """At most `most` rows, drawn at random and kept in their order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[: most or None]))

    def with_notes(self, *notes: str) -> "Dataset":
        """A copy with more notes for the user."""
        return dataclasses.replace(self, reading=dataclasses.replace(self.reading, notes=self.reading.notes + notes))

    @functools.cached_property
    def keys(self) -> UInt64[np.ndarray, "rows keys"]:
        """The hashes that detect overlap between splits: each row's text fingerprint, then its `links`.

        A missing link is replaced by the fingerprint.
        """
        own = self.fingerprints[:, None]
        return np.hstack([own, np.where(self.links == 0, own, self.links)])

    @functools.cached_property
    def row_keys(self) -> UInt64[np.ndarray, " rows"]:
        """A hash of each row's text, position and given split, by which a row of a part is found in the whole."""
        splits = {name: fingerprint(name) for name in set(self.splits.tolist())}
        of_split = np.fromiter(map(splits.get, self.splits.tolist()), np.uint64, len(self))
        return self.fingerprints ^ (of_split + self.row_ids.astype(np.uint64))

    def split_sizes(self) -> dict[str, int]:
        """How many rows came in each split."""
        return dict(Counter(self.splits.tolist()))

    def class_counts(self) -> dict[str, int]:
        counts = Counter(name for label in self.labels for name in names_in(label))
        return {name: counts[name] for name in self.classes}

    def contents(self) -> Iterator[tuple[str, str, Label]]:
        """Each row's split, text and label, normalized for the hash that identifies a job.

        Saved jobs store that hash, so this form must not change. It has no spaces before an unquoted CSV cell, and no
        zero padding in a label that is a whole number.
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
    has_reviews = any(part.reviews for part in parts)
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
        reviews=chained([LazyCells(len(part), part.review) for part in parts]) if has_reviews else (),
    )


def names_in(label: Label) -> tuple[str, ...]:
    """The classes that a label names: none, one or several."""
    if isinstance(label, tuple):
        return label
    return (label,) if label else ()
