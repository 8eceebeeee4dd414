"""How a user's `encode` turns token ids into a network's arguments, and how that is inferred from sample calls.
With the layout known, any token ids can be fed to the network.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.models.wrap.failures import CannotAdapt


class PaddedBatch(NamedTuple):
    """Texts padded as the user pads them. `sources` is each token's position in its own text."""

    ids: Int[np.ndarray, "rows width"]
    real: Bool[np.ndarray, "rows width"]
    sources: Int[np.ndarray, "rows width"]
    lengths: Int[np.ndarray, " rows"]


def _segments(grid: PaddedBatch, layout: "InputLayout") -> np.ndarray:
    ends = (grid.ids == layout.separator) & grid.real
    return (ends.cumsum(axis=1) - ends > 0) & grid.real


# How each kind of argument is computed from a batch. All but `flat`, which only PyTorch needs, also work on JAX arrays.
ARGUMENT_ROLES: dict[str, Callable[[PaddedBatch, "InputLayout"], Any]] = {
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
LENGTH_READERS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "lengths": lambda array, _: array,
    "column_of_lengths": lambda array, _: array[:, 0],
    "real": lambda array, _: (array != 0).sum(axis=1),
    "padding": lambda array, _: (array == 0).sum(axis=1),
    "offsets": lambda array, tokens: np.diff(array, append=tokens),
}


@dataclasses.dataclass(frozen=True, eq=False)
class InputArgument:
    """One argument: an `example`, and its `role` in `ARGUMENT_ROLES`. One without a role is a constant."""

    example: Any
    role: str | None = None
    time_first: bool = False

    def batch_first(self, value: Any) -> np.ndarray:
        return as_array(value).T if self.time_first else as_array(value)


@dataclasses.dataclass(frozen=True, eq=False)
class InputLayout:
    """The arguments of a network as a function of token ids.

    Attributes:
        container: `dict`, `tuple` or `list`, or None for a lone argument.
        keys: The names of the arguments, in a dict.
        arguments: What each argument holds.
        pad: The id that fills a row, or -1 where texts are laid end to end.
        left: Whether the padding comes first.
        min_width: The width of a batch whose texts are all shorter.
        separator: The token after which the second text of a pair begins.
    """

    container: type | None
    keys: tuple[str, ...]
    arguments: tuple[InputArgument, ...]
    pad: int = -1
    left: bool = False
    min_width: int = 1
    separator: int = -1

    @property
    def ids_index(self) -> int:
        return next(index for index, argument in enumerate(self.arguments) if argument.role in ("ids", "flat"))

    def grid(self, ids: Int[Any, "rows time"], lengths: Int[Any, " rows"], width: int, xp: Any = np) -> PaddedBatch:
        """Lays out ids that are padded on the right. `xp` is NumPy or its JAX twin."""
        starts = width - lengths if self.left else xp.zeros_like(lengths)
        positions = xp.arange(width)[None] - starts[:, None]
        real = (positions >= 0) & (positions < lengths[:, None])
        sources = xp.clip(positions, 0, ids.shape[1] - 1)
        return PaddedBatch(xp.where(real, xp.take_along_axis(ids, sources, axis=1), self.pad), real, sources, lengths)

    def column(self, argument: InputArgument, grid: PaddedBatch) -> Any:
        """The value of one argument for a batch. None for a constant argument."""
        if argument.role is None:
            return None
        array = ARGUMENT_ROLES[argument.role](grid, self)
        return array.T if argument.time_first else array

    def columns(self, grid: PaddedBatch) -> list[Any]:
        return [self.column(argument, grid) for argument in self.arguments]

    def join(self, columns: Sequence[Any], convert: Callable[[Any, Any], Any]) -> Any:
        """What `encode` would return. `convert(column, example)` gives a column the type of its example."""
        pairs = zip(self.arguments, columns, strict=True)
        values = [
            convert(column, argument.example) if argument.role else argument.example for argument, column in pairs
        ]
        if self.container is dict:
            return dict(zip(self.keys, values, strict=True))
        return self.container(values) if self.container else values[0]

    def rows(self, encoded: Any) -> list[Int[np.ndarray, " length"]]:
        """Each text's ids without padding. It checks that they give back exactly what `encode` returned."""
        values = values_of(encoded)
        try:
            rows, grid = self.read(values)
        except (ValueError, IndexError, TypeError) as error:
            raise CannotAdapt("encode lays some texts out in another way than others") from error
        for index, (argument, value) in enumerate(zip(self.arguments, values, strict=True)):
            if not self.reproduces(argument, value, grid):
                raise CannotAdapt(f"encode's {self.name(index)} does not follow from the token ids")
        return rows

    def name(self, index: int) -> str:
        return repr(self.keys[index]) if self.keys else f"value {index + 1}"

    def reproduces(self, argument: InputArgument, value: Any, grid: PaddedBatch) -> bool:
        """Whether the argument's role, applied to the batch, gives the value that `encode` returned."""
        if argument.role is None:
            return is_constant(value) and value == argument.example
        return np.array_equal(self.column(argument, grid), as_array(value))

    def read(self, values: Sequence[Any]) -> tuple[list[np.ndarray], PaddedBatch]:
        """Takes the padding off the values that `encode` returned. Returns each text's ids, and the batch."""
        ids = self.arguments[self.ids_index].batch_first(values[self.ids_index]).astype(np.int32)
        length_arguments = [
            (argument, value)
            for argument, value in zip(self.arguments, values, strict=True)
            if argument.role in LENGTH_READERS
        ]
        if length_arguments:
            argument, value = length_arguments[0]
            lengths = LENGTH_READERS[str(argument.role)](argument.batch_first(value), ids.size).astype(np.int32)
        elif len(ids) == 1 and ids.shape[1] > self.min_width:
            # A lone text has no padding, though it may end in an unknown word that has the padding's id.
            lengths = np.array([ids.shape[1]], np.int32)
        else:
            is_token = (ids if self.left else ids[:, ::-1]) != self.pad
            lengths = np.logical_or.accumulate(is_token, axis=1).sum(axis=1, dtype=np.int32)
        if ids.ndim == 1:
            rows = np.split(ids, lengths.cumsum()[:-1])
            width = lengths.max()
        else:
            width = ids.shape[1]
            rows = [row[width - size :] if self.left else row[:size] for row, size in zip(ids, lengths, strict=True)]
        return rows, self.grid(*pad_right(rows), width)


def pad_right(rows: Sequence[np.ndarray]) -> tuple[Int[np.ndarray, "rows time"], Int[np.ndarray, " rows"]]:
    """Rows of ids padded on the right, and their lengths."""
    lengths = np.array([len(row) for row in rows], np.int32)
    ids = np.zeros((len(rows), max(lengths.max(), 1)), np.int32)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths


def as_array(value: Any) -> np.ndarray:
    """Converts a tensor of any framework to NumPy."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    return np.asarray(value)


def is_constant(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def container_of(encoded: Any) -> type | None:
    """The type that holds several arguments, or None for a single argument."""
    if isinstance(encoded, Mapping):
        return dict
    is_list_of_arrays = type(encoded) is list and encoded and hasattr(encoded[0], "shape")
    return type(encoded) if type(encoded) is tuple or is_list_of_arrays else None


def values_of(encoded: Any) -> list[Any]:
    container = container_of(encoded)
    if container is dict:
        return list(encoded.values())
    return list(encoded) if container else [encoded]
