"""Finds the `InputLayout` that explains what a user's `encode` returned for some sample texts."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.layout import (
    ARGUMENT_ROLES,
    LENGTH_READERS,
    InputArgument,
    InputLayout,
    PaddedBatch,
    as_array,
    container_of,
    is_constant,
    values_of,
)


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
        if all(layout.reproduces(option, values[index], grid) for values, grid in samples):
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
