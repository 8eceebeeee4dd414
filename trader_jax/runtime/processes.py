"""The processes of a job on several hosts. A program that has not imported JAX is one process, and stays without it."""

import sys
from collections.abc import Iterator

import numpy as np
from jaxtyping import Shaped

# Arrays are sent in pieces of at most so many bytes, each padded to a power of two, since JAX compiles each size.
_PIECE_BYTES = 1 << 20


def process_count() -> int:
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def process_index() -> int:
    return sys.modules["jax"].process_index() if "jax" in sys.modules else 0


def is_main_process() -> bool:
    """Whether this is process 0, which alone prints and writes files."""
    return process_index() == 0


def gathered(array: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "processes *shape"]:
    """Stacks this array from every process. It is sent as bytes, because JAX would round float64."""
    if process_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    packed = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
    return np.frombuffer(packed.tobytes(), array.dtype).reshape(len(packed), *array.shape)


def gathered_unequal(array: Shaped[np.ndarray, " own"]) -> list[Shaped[np.ndarray, " any"]]:
    """The array of every process. Their lengths may differ."""
    lengths = gathered(np.array([len(array)]))[:, 0]
    longest = np.pad(array, (0, lengths.max() - len(array)))
    stacked = np.empty((len(lengths), len(longest)), array.dtype)
    for place, pieces in _gathered_pieces(longest):
        stacked[:, place] = pieces
    return [row[:length] for row, length in zip(stacked, lengths, strict=True)]


def summed(array: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    """The sum of this array over the processes, in its own precision, and with the same bits in each."""
    if process_count() == 1:
        return array
    total = np.empty(array.size, array.dtype)
    for place, pieces in _gathered_pieces(array.reshape(-1)):
        total[place] = pieces.sum(axis=0)
    return total.reshape(array.shape)


def _gathered_pieces(array: Shaped[np.ndarray, " size"]) -> Iterator[tuple[slice, np.ndarray]]:
    step = _PIECE_BYTES // array.itemsize
    for start in range(0, len(array), step):
        piece = array[start : start + step]
        size = max(1 << (len(piece) - 1).bit_length(), 4096 // array.itemsize)
        yield slice(start, start + step), gathered(np.pad(piece, (0, size - len(piece))))[:, : len(piece)]


def wait_for_all() -> None:
    """Returns once every process has come here."""
    gathered(np.zeros(1, np.uint8))
