"""Finds the `Layout` that explains what a user's `encode` returned for some sample texts."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.layout import (
    LENGTHS,
    ROLES,
    Grid,
    Layout,
    Slot,
    as_array,
    container_of,
    is_constant,
    values_of,
)


def same_arguments(first: Any, second: Any) -> bool:
    pairs = zip(values_of(first), values_of(second), strict=True)
    return all(np.array_equal(as_array(one), as_array(other)) for one, other in pairs)


def learn_layout(batch: Any, shortest: Any, others: Sequence[Any]) -> Layout:
    """Finds a layout that explains all of these results of `encode`.

    Args:
        batch: For texts of several lengths, of which the last is one word.
        shortest: For that last text alone.
        others: For any other texts, such as a pair.
    """
    if not all(map(_is_array, values_of(batch))):
        raise CannotAdapt("encode gives rows of unequal length, or objects that are no tensors")
    unexplained = []
    for layout in _guesses(batch, shortest):
        try:
            samples = [(values, layout.read(values)[1]) for values in map(values_of, (batch, shortest, *others))]
        except (ValueError, IndexError, TypeError):
            continue
        # A pair's second text begins after the token that ends a lone text.
        layout = dataclasses.replace(layout, separator=int(samples[1][1].ids[samples[1][1].real][-1:].sum()))
        slots = [_with_role(layout, index, samples) for index in range(len(layout.slots))]
        if all(slots):
            return dataclasses.replace(layout, slots=tuple(filter(None, slots)))
        if slots[layout.ids_index]:
            unexplained.append(layout.name(slots.index(None)))
    if unexplained:
        raise CannotAdapt(f"encode's {unexplained[0]} is not a mask, lengths or offsets for its token ids")
    raise CannotAdapt("encode gives no tensor of token ids")


def _is_array(value: Any) -> bool:
    try:
        as_array(value)
    except (ValueError, TypeError, RuntimeError):
        return False
    return True


def _with_role(layout: Layout, index: int, samples: list[tuple[list[Any], Grid]]) -> Slot | None:
    slot = layout.slots[index]
    roles = [role for role in ROLES if role not in ("ids", "flat", *LENGTHS)] + list(LENGTHS)
    options = [Slot(slot.example, role, time_first) for role in roles for time_first in (False, True)]
    for option in [slot] if slot.role or is_constant(slot.example) else options:
        if all(layout.explains(option, values[index], grid) for values, grid in samples):
            return option
    return None


def _guesses(batch: Any, shortest: Any) -> Iterator[Layout]:
    """Layouts that say only which argument holds the ids, and which one, if any, tells the lengths."""
    values, alone = values_of(batch), values_of(shortest)
    container = container_of(batch)
    keys = tuple(batch) if container is dict else ()
    arrays = [index for index, value in enumerate(values) if not is_constant(value)]
    if len(values) != len(alone):
        return
    for index in arrays:
        ids, single = as_array(values[index]), as_array(alone[index])
        if ids.ndim not in (1, 2) or ids.dtype.kind not in "iuf" or (ids % 1).any():
            continue
        tellers = [*itertools.product(set(arrays) - {index}, LENGTHS, (False, True)), *[None] * (ids.ndim == 2)]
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
