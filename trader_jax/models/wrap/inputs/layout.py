"""How a user's `encode` turns token ids into a network's arguments, and how that is inferred from sample calls.
With the layout known, any token ids can be fed to the network.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.models.wrap.failures import CannotAdapt


class PaddedBatch(NamedTuple):
    """Texts padded as the user pads them. `positions` is each token's position in its own text."""

    ids: Int[np.ndarray, "rows width"]
    real: Bool[np.ndarray, "rows width"]
    positions: Int[np.ndarray, "rows width"]
    lengths: Int[np.ndarray, " rows"]


def _segments(batch: PaddedBatch, layout: "InputLayout") -> np.ndarray:
    ends = (batch.ids == layout.separator) & batch.real
    return (ends.cumsum(axis=1) - ends > 0) & batch.real


# How each kind of argument is computed from a batch. All but `flat`, which only PyTorch needs, also work on JAX arrays.
ARGUMENT_ROLES: dict[str, Callable[[PaddedBatch, "InputLayout"], Any]] = {
    "ids": lambda batch, _: batch.ids,
    "flat": lambda batch, _: batch.ids[batch.real],
    "lengths": lambda batch, _: batch.lengths,
    "column_of_lengths": lambda batch, _: batch.lengths[:, None],
    "real": lambda batch, _: batch.real,
    "padding": lambda batch, _: ~batch.real,
    "not_pad_id": lambda batch, layout: batch.ids != layout.pad,
    "pad_id": lambda batch, layout: batch.ids == layout.pad,
    "offsets": lambda batch, _: batch.lengths.cumsum() - batch.lengths,
    "zeros": lambda batch, _: batch.ids * 0,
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

    def pad_batch(
        self, ids: Int[Any, "rows time"], lengths: Int[Any, " rows"], width: int, xp: Any = np
    ) -> PaddedBatch:
        """Lays out ids that are padded on the right. `xp` is `numpy` or `jax.numpy`."""
        starts = width - lengths if self.left else xp.zeros_like(lengths)
        offsets = xp.arange(width)[None] - starts[:, None]
        real = (offsets >= 0) & (offsets < lengths[:, None])
        positions = xp.clip(offsets, 0, ids.shape[1] - 1)
        padded_ids = xp.where(real, xp.take_along_axis(ids, positions, axis=1), self.pad)
        return PaddedBatch(padded_ids, real, positions, lengths)

    def column(self, argument: InputArgument, batch: PaddedBatch) -> Any:
        """The value of one argument for a batch. None for a constant argument."""
        if argument.role is None:
            return None
        array = ARGUMENT_ROLES[argument.role](batch, self)
        return array.T if argument.time_first else array

    def columns(self, batch: PaddedBatch) -> list[Any]:
        return [self.column(argument, batch) for argument in self.arguments]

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
            rows, batch = self.read(values)
        except (ValueError, IndexError, TypeError) as error:
            raise CannotAdapt("encode lays some texts out in another way than others") from error
        for index, (argument, value) in enumerate(zip(self.arguments, values, strict=True)):
            if not self.reproduces(argument, value, batch):
                raise CannotAdapt(f"encode's {self.name(index)} does not follow from the token ids")
        return rows

    def name(self, index: int) -> str:
        return repr(self.keys[index]) if self.keys else f"value {index + 1}"

    def reproduces(self, argument: InputArgument, value: Any, batch: PaddedBatch) -> bool:
        """Whether the argument's role, applied to the batch, gives the value that `encode` returned."""
        if argument.role is None:
            return is_constant(value) and value == argument.example
        return np.array_equal(self.column(argument, batch), as_array(value))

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
        return rows, self.pad_batch(*pad_right(rows), width)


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


def same_arguments(first: Any, second: Any) -> bool:
    pairs = zip(values_of(first), values_of(second), strict=True)
    return all(np.array_equal(as_array(one), as_array(other)) for one, other in pairs)


def infer_layout(batch: Any, shortest: Any, others: Sequence[Any]) -> InputLayout:
    """Finds a layout that explains all of these results of `encode`.

    Args:
        batch: For texts of several lengths, of which the last is one word.
        shortest: For that last text alone.
        others: For any other texts, such as a pair.
    """
    if not all(map(_is_array, values_of(batch))):
        raise CannotAdapt("encode gives rows of unequal length, or objects that are no tensors")
    unexplained = []
    for layout in _candidate_layouts(batch, shortest):
        try:
            samples = [(values, layout.read(values)[1]) for values in map(values_of, (batch, shortest, *others))]
        except (ValueError, IndexError, TypeError):
            continue
        # A pair's second text begins after the token that ends a lone text.
        _, one_word = samples[1]
        last_token = one_word.ids[one_word.real][-1:]
        layout = dataclasses.replace(layout, separator=int(last_token.sum()))
        arguments = [_with_role(layout, index, samples) for index in range(len(layout.arguments))]
        if all(arguments):
            return dataclasses.replace(layout, arguments=tuple(filter(None, arguments)))
        if arguments[layout.ids_index]:
            unexplained.append(layout.name(arguments.index(None)))
    if unexplained:
        raise CannotAdapt(f"encode's {unexplained[0]} is not a mask, lengths or offsets for its token ids")
    raise CannotAdapt("encode gives no tensor of token ids")


def _is_array(value: Any) -> bool:
    try:
        as_array(value)
    except (ValueError, TypeError, RuntimeError):
        return False
    return True


def _with_role(layout: InputLayout, index: int, samples: list[tuple[list[Any], PaddedBatch]]) -> InputArgument | None:
    """The argument with the first role that reproduces it in all samples, or None."""
    argument = layout.arguments[index]
    roles = [role for role in ARGUMENT_ROLES if role not in ("ids", "flat", *LENGTH_READERS)] + list(LENGTH_READERS)
    options = [InputArgument(argument.example, role, time_first) for role in roles for time_first in (False, True)]
    for option in [argument] if argument.role or is_constant(argument.example) else options:
        if all(layout.reproduces(option, values[index], batch) for values, batch in samples):
            return option
    return None


def _candidate_layouts(batch: Any, shortest: Any) -> Iterator[InputLayout]:
    """Layouts that say only which argument holds the ids, and which one, if any, tells the lengths."""
    values = values_of(batch)
    alone = values_of(shortest)
    container = container_of(batch)
    keys = tuple(batch) if container is dict else ()
    arrays = [index for index, value in enumerate(values) if not is_constant(value)]
    if len(values) != len(alone):
        return
    for index in arrays:
        ids = as_array(values[index])
        single = as_array(alone[index])
        if ids.ndim not in (1, 2) or ids.dtype.kind not in "iuf" or (ids % 1).any():
            continue
        length_arguments: list[Any] = list(itertools.product(set(arrays) - {index}, LENGTH_READERS, (False, True)))
        if ids.ndim == 2:
            # The lengths may also follow from the padding alone.
            length_arguments.append(None)
        for time_first, length_argument in itertools.product((False, True), length_arguments):
            arguments = [InputArgument(value) for value in values]
            arguments[index] = InputArgument(values[index], "ids" if ids.ndim == 2 else "flat", time_first)
            if length_argument:
                position, role, is_time_first = length_argument
                arguments[position] = InputArgument(values[position], role, is_time_first)
            layout = InputLayout(container, keys, tuple(arguments))
            if ids.ndim == 1:
                yield layout
            elif single.shape[time_first] == 1 and ids.shape[time_first] > 1:
                yield _with_padding(layout, (ids.T if time_first else ids)[-1], single.ravel())


def _with_padding(layout: InputLayout, padded: np.ndarray, alone: np.ndarray) -> InputLayout:
    """The padding of a one-word text is the longer run of equal ids at either end of its row."""
    leading_run = (padded == padded[0]).cumprod().sum()
    trailing_run = (padded == padded[-1])[::-1].cumprod().sum()
    left = bool(leading_run > trailing_run)
    pad = int(padded[0 if left else -1])
    is_padded_alone = len(alone) > 1 and alone[0 if left else -1] == pad
    return dataclasses.replace(layout, pad=pad, left=left, min_width=len(alone) if is_padded_alone else 1)
