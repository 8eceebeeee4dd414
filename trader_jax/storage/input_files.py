"""Detects changed input files in a job that reads them one at a time, and may be extended to more of them later."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from trader_jax.errors import UserError
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.files import read_object
from trader_jax.storage.checkpoints import CHECKPOINTS
from trader_jax.storage.provenance import file_fingerprint, rows_fingerprint


class InputFiles:
    """Stores a hash of each input in the work folder once it has been read, and refuses the folder if one changes.

    An input without a stored hash is accepted. So a job can take on more inputs, a file that could not be read can be
    corrected, and folders of releases that stored no hashes still open.

    Args:
        workdir: The job's work folder. If it is empty, nothing is hashed.
        files: The files or hub names of each input, by a name that can be part of a file name.
    """

    def __init__(self, workdir: str, files: Mapping[str, Sequence[str | Path]]):
        self._workdir = workdir
        self._files = files
        self._hash = functools.cache(self._compute_hash)

    def check_unchanged(self) -> None:
        """Raises `UserError` if the folder holds work that was done on another version of an input."""
        if not self._workdir:
            return
        for name in self._files:
            stored = read_object(Path(self._workdir).expanduser() / CHECKPOINTS / f"input-{name}.json")
            if stored and stored.get("hash") != self._hash(name):
                raise UserError(
                    f"--workdir={self._workdir} holds the work of other data: the files of {name!r} have changed. "
                    "Choose another folder, or empty this one."
                )

    def record(self, checkpointer: Checkpointer, name: str) -> None:
        """Stores an input's hash. Call it after reading the input, and before saving any work that depends on it."""
        if self._workdir and checkpointer.get(f"input-{name}") is None:
            checkpointer.once(f"input-{name}", lambda: {"hash": self._hash(name)})

    def _compute_hash(self, name: str) -> str:
        return rows_fingerprint(file_fingerprint(str(file)) for file in self._files[name])
