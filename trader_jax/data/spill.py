"""Token arrays that move to a memory-mapped temporary file once they outgrow memory."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from jaxtyping import Int

TOKENS_IN_MEMORY = 1 << 24
Tokens = Int[np.ndarray, " tokens"]


class Packer:
    """Joins arrays end to end. The file has no name, so it goes with the last reference to the result."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._file: IO[bytes] | None = None

    def add(self, tokens: Tokens) -> None:
        self._held += np.asarray(tokens, np.int32).tobytes()
        if len(self._held) > 4 * TOKENS_IN_MEMORY:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._held)
            self._held.clear()

    def finish(self) -> Tokens:
        if self._file is None:
            return np.frombuffer(self._held, np.int32)
        with self._file as file:
            file.write(self._held)
            file.flush()
            return np.asarray(np.memmap(file, np.int32, "r"))


def packed(arrays: Iterable[Tokens]) -> Tokens:
    packer = Packer()
    for array in arrays:
        packer.add(array)
    return packer.finish()


def blocks(*arrays: Tokens) -> Iterator[Tokens]:
    size = max(TOKENS_IN_MEMORY // 4, 1)
    return (array[start : start + size] for array in arrays for start in range(0, len(array), size))
