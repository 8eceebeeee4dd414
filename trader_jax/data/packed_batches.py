"""Batches for scoring with a network that skips padding. They have very few shapes, since JAX compiles each one."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from trader_jax.data.batching import Packing, pass_width

# The real tokens of a batch. With fewer, loading the weights would dominate the time.
CAPACITY = 1024
SMALL_CAPACITY = 256
# From this many full batches on, the last few texts are not worth compiling a smaller batch for.
MANY_BATCHES = 4
# Short texts share a row in attention, so all texts up to this length need one program only.
MIN_WIDTH = 64
# For each real token: the positions of the padded batch, and those of the rows of attention.
PADDED_POSITIONS = 6
ATTENTION_POSITIONS = 1.5


def packing_of(size: int, width: int) -> Packing:
    """The `Packing` that fits every batch of `packed_rows` with this shape."""
    capacity = size * width // PADDED_POSITIONS
    return Packing(capacity, math.ceil(ATTENTION_POSITIONS * capacity / width))


def packed_rows(lengths: Int[np.ndarray, " texts"]) -> Iterator[tuple[Int[np.ndarray, " batch"], int]]:
    """Every row once, in batches with their widths. Filler rows (-1) come last."""
    waiting = _RowsByLength(lengths)
    tokens_left = int(lengths.sum())
    is_large = tokens_left >= MANY_BATCHES * CAPACITY
    while waiting.lengths:
        width = max(pass_width(waiting.lengths[-1]), MIN_WIDTH)
        capacity = CAPACITY if is_large or 2 * tokens_left > CAPACITY else SMALL_CAPACITY
        size = PADDED_POSITIONS * max(capacity, width) // width
        rows = _fill_batch(waiting, size, width)
        tokens_left -= int(lengths[rows].sum())
        yield np.pad(rows, (0, size - len(rows)), constant_values=-1), width


class _RowsByLength:
    """The rows that are in no batch yet. `lengths` has their distinct lengths in rising order."""

    def __init__(self, lengths: Int[np.ndarray, " texts"]):
        self._rows: dict[int, list[int]] = defaultdict(list)
        for row, length in enumerate(lengths.tolist()):
            self._rows[length].append(row)
        self.lengths = sorted(self._rows)

    def fits(self, room: int) -> bool:
        return bool(self.lengths) and self.lengths[0] <= room

    def pop_longest(self, room: int) -> tuple[int, int]:
        """Takes out the longest text of at most `room` tokens, and returns its row and length."""
        index = bisect.bisect_right(self.lengths, room) - 1
        length = self.lengths[index]
        row = self._rows[length].pop()
        if not self._rows[length]:
            del self.lengths[index]
        return row, length


def _fill_batch(waiting: _RowsByLength, size: int, width: int) -> list[int]:
    """First-fit decreasing bin packing: each row of attention takes the longest text that fits, until none does."""
    tokens_left, attention_rows = packing_of(size, width)
    rows: list[int] = []
    for _ in range(attention_rows or size):
        room = min(width, tokens_left)
        while len(rows) < size and waiting.fits(room):
            row, length = waiting.pop_longest(room)
            rows.append(row)
            room -= length
            tokens_left -= length
    return rows
