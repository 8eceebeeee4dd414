"""How a user's `encode` lays token ids out as arguments. It is learned from its output, so that any ids can be fed."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class CannotAdapt(Exception):
    """A network cannot be run from its word vectors. The message ends the sentence "This is because ..."."""


class Grid(NamedTuple):
    """Texts padded as the user pads them. `sources` is each token's position in its own text."""

    ids: Int[np.ndarray, "rows width"]
    real: Bool[np.ndarray, "rows width"]
    sources: Int[np.ndarray, "rows width"]
    lengths: Int[np.ndarray, " rows"]


def _segments(grid: Grid, layout: "Layout") -> np.ndarray:
    ends = (grid.ids == layout.separator) & grid.real
    return (ends.cumsum(axis=1) - ends > 0) & grid.real


# What an argument can be. These work on NumPy and JAX arrays alike, but for `flat`, which only PyTorch needs.
ROLES: dict[str, Callable[[Grid, "Layout"], Any]] = {
    "ids": lambda grid, _: grid.ids,
    "flat": lambda grid, _: grid.ids[grid.real],
    "lengths": lambda grid, _: grid.lengths,
    "column_of_lengths": lambda grid, _: grid.lengths[:, None],
    "real": lambda grid, _: grid.real,
    "padding": lambda grid, _: ~grid.real,
    "not_pad_id": lambda grid, layout: grid.ids != layout.pad,
    "pad_id": lambda grid, layout: grid.ids == layout.pad,
    "offsets": lambda grid, _: grid.lengths.cumsum() - grid.lengths,
    "zeros": lambda grid, _: grid.ids * 0,
    "segments": _segments,
}
# How the lengths of the texts follow from an argument.
_LENGTHS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "lengths": lambda array, _: array,
    "column_of_lengths": lambda array, _: array[:, 0],
    "real": lambda array, _: (array != 0).sum(axis=1),
    "padding": lambda array, _: (array == 0).sum(axis=1),
    "offsets": lambda array, tokens: np.diff(array, append=tokens),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """One argument: an `example` of it, and its name in `ROLES`. One without a role is the same in every call."""

    example: Any
    role: str | None = None
    time_first: bool = False

    def upright(self, value: Any) -> np.ndarray:
        return as_array(value).T if self.time_first else as_array(value)


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The arguments of a network as a function of token ids.

    Attributes:
        container: `dict`, `tuple` or `list`, or None for a lone argument.
        keys: The names of the arguments, in a dict.
        slots: The arguments.
        pad: The id that fills a row, or -1 where texts are laid end to end.
        left: Whether the padding comes first.
        narrowest: The width of a batch whose texts are all shorter.
        separator: The token after which the second text of a pair begins.
    """

    container: type | None
    keys: tuple[str, ...]
    slots: tuple[Slot, ...]
    pad: int = -1
    left: bool = False
    narrowest: int = 1
    separator: int = -1

    @property
    def ids_index(self) -> int:
        return next(index for index, slot in enumerate(self.slots) if slot.role in ("ids", "flat"))

    def grid(self, ids: Int[Any, "rows time"], lengths: Int[Any, " rows"], width: int, xp: Any = np) -> Grid:
        """Lays out ids that are padded on the right. `xp` is NumPy or its JAX twin."""
        positions = xp.arange(width)[None] - (width - lengths[:, None]) * self.left
        real = (positions >= 0) & (positions < lengths[:, None])
        sources = xp.clip(positions, 0, ids.shape[1] - 1)
        return Grid(xp.where(real, xp.take_along_axis(ids, sources, axis=1), self.pad), real, sources, lengths)

    def column(self, slot: Slot, grid: Grid) -> Any:
        if slot.role is None:
            return None
        array = ROLES[slot.role](grid, self)
        return array.T if slot.time_first else array

    def columns(self, grid: Grid) -> list[Any]:
        return [self.column(slot, grid) for slot in self.slots]

    def join(self, columns: Sequence[Any], convert: Callable[[Any, Any], Any]) -> Any:
        """What `encode` would return. `convert(column, example)` gives a column the type of its example."""
        pairs = zip(self.slots, columns, strict=True)
        values = [convert(column, slot.example) if slot.role else slot.example for slot, column in pairs]
        if self.container is dict:
            return dict(zip(self.keys, values, strict=True))
        return self.container(values) if self.container else values[0]

    def rows(self, encoded: Any) -> list[Int[np.ndarray, " length"]]:
        """Each text's ids without padding. It checks that they give back exactly what `encode` returned."""
        values = _values(encoded)
        rows, grid = self._read(values)
        for index, (slot, value) in enumerate(zip(self.slots, values, strict=True)):
            if not self._explains(slot, value, grid):
                raise CannotAdapt(f"encode's {self._name(index)} does not follow from the token ids")
        return rows

    def _name(self, index: int) -> str:
        return repr(self.keys[index]) if self.keys else f"value {index + 1}"

    def _explains(self, slot: Slot, value: Any, grid: Grid) -> bool:
        if slot.role is None:
            return _is_constant(value) and value == slot.example
        return np.array_equal(self.column(slot, grid), as_array(value))

    def _read(self, values: Sequence[Any]) -> tuple[list[np.ndarray], Grid]:
        ids = self.slots[self.ids_index].upright(values[self.ids_index]).astype(np.int32)
        told = [(slot, value) for slot, value in zip(self.slots, values, strict=True) if slot.role in _LENGTHS]
        if told:
            slot, value = told[0]
            lengths = _LENGTHS[str(slot.role)](slot.upright(value), ids.size).astype(np.int32)
        elif len(ids) == 1 and ids.shape[1] > self.narrowest:
            # A lone text has no padding, though it may end in an unknown word that has the padding's id.
            lengths = np.array([ids.shape[1]], np.int32)
        else:
            inward = (ids if self.left else ids[:, ::-1]) != self.pad
            lengths = np.logical_or.accumulate(inward, axis=1).sum(axis=1, dtype=np.int32)
        if ids.ndim == 1:
            rows, width = np.split(ids, lengths.cumsum()[:-1]), lengths.max()
        else:
            width = ids.shape[1]
            rows = [row[width - size :] if self.left else row[:size] for row, size in zip(ids, lengths, strict=True)]
        return rows, self.grid(*stacked(rows), width)


def stacked(rows: Sequence[np.ndarray]) -> tuple[Int[np.ndarray, "rows time"], Int[np.ndarray, " rows"]]:
    """Rows of ids padded on the right, and their lengths."""
    lengths = np.array([len(row) for row in rows], np.int32)
    ids = np.zeros((len(rows), max(lengths.max(), 1)), np.int32)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return np.asarray(value)


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def _container(encoded: Any) -> type | None:
    if isinstance(encoded, Mapping):
        return dict
    is_list_of_arrays = type(encoded) is list and hasattr(encoded[0], "shape")
    return type(encoded) if type(encoded) is tuple or is_list_of_arrays else None


def _values(encoded: Any) -> list[Any]:
    container = _container(encoded)
    return list(encoded.values()) if container is dict else list(encoded) if container else [encoded]


def learn_layout(batch: Any, shortest: Any, others: Sequence[Any]) -> Layout:
    """Finds a layout that explains all of these results of `encode`.

    Args:
        batch: For texts of several lengths, of which the last is one word.
        shortest: For that last text alone.
        others: For any other texts, such as a pair.
    """
    unexplained = []
    for layout in _guesses(batch, shortest):
        try:
            samples = [(values, layout._read(values)[1]) for values in map(_values, (batch, shortest, *others))]
        except (ValueError, IndexError, TypeError):
            continue
        # A pair's second text begins after the token that ends a lone text.
        layout = dataclasses.replace(layout, separator=int(samples[1][1].ids[samples[1][1].real][-1:].sum()))
        slots = [_with_role(layout, index, samples) for index in range(len(layout.slots))]
        if all(slots):
            return dataclasses.replace(layout, slots=tuple(filter(None, slots)))
        if slots[layout.ids_index]:
            unexplained.append(layout._name(slots.index(None)))
    if unexplained:
        raise CannotAdapt(f"encode's {unexplained[0]} is not a mask, lengths or offsets for its token ids")
    raise CannotAdapt("encode gives no tensor of token ids")


def _with_role(layout: Layout, index: int, samples: list[tuple[list[Any], Grid]]) -> Slot | None:
    slot = layout.slots[index]
    roles = [role for role in ROLES if role not in ("ids", "flat", *_LENGTHS)] + list(_LENGTHS)
    options = [Slot(slot.example, role, time_first) for role in roles for time_first in (False, True)]
    for option in [slot] if slot.role or _is_constant(slot.example) else options:
        if all(layout._explains(option, values[index], grid) for values, grid in samples):
            return option
    return None


def _guesses(batch: Any, shortest: Any) -> Iterator[Layout]:
    """Layouts that say only which argument holds the ids, and which one, if any, tells the lengths."""
    values, alone = _values(batch), _values(shortest)
    container = _container(batch)
    keys = tuple(batch) if container is dict else ()
    arrays = [index for index, value in enumerate(values) if not _is_constant(value)]
    if len(values) != len(alone):
        return
    for index in arrays:
        ids, single = as_array(values[index]), as_array(alone[index])
        if ids.ndim not in (1, 2) or ids.dtype.kind not in "iuf" or (ids % 1).any():
            continue
        tellers = [*itertools.product(set(arrays) - {index}, _LENGTHS, (False, True)), *[None] * (ids.ndim == 2)]
        for time_first, teller in itertools.product((False, True), tellers):
            slots = [Slot(value) for value in values]
            slots[index] = Slot(values[index], "ids" if ids.ndim == 2 else "flat", time_first)
            if teller:
                slots[teller[0]] = Slot(values[teller[0]], *teller[1:])
            layout = Layout(container, keys, tuple(slots))
            if ids.ndim == 1:
                yield layout
            elif single.shape[time_first] == 1 and ids.shape[time_first] > 1:
                yield _with_padding(layout, (ids.T if time_first else ids)[-1], single.ravel())


def _with_padding(layout: Layout, padded: np.ndarray, alone: np.ndarray) -> Layout:
    """The padding of a one-word text is the longer run of equal ids at either end of its row."""
    left = bool((padded == padded[0]).cumprod().sum() > (padded == padded[-1])[::-1].cumprod().sum())
    pad = int(padded[0 if left else -1])
    is_padded_alone = len(alone) > 1 and alone[0 if left else -1] == pad
    return dataclasses.replace(layout, pad=pad, left=left, narrowest=len(alone) if is_padded_alone else 1)
