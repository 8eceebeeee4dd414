"""Tracks which files a job (one run of a command) wrote in its `--workdir`, so that no user's file is overwritten."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trader_jax.errors import UserError, quoted
from trader_jax.runtime.files import checksum, encoded, replacing
from trader_jax.runtime.processes import is_main_process, wait_for_all
from trader_jax.storage.model_files import check_replaceable, own_files

if TYPE_CHECKING:
    from trader_jax.models.model import Model

# Not hidden, so that `cp folder/*` takes it along.
FILE_LIST = "trader-jax.files"
RESULT = "result.json"
MODEL = "model"
TEACHER = "teacher"
BEST = "best"
MODEL_FOLDERS = (MODEL, TEACHER, BEST)


def result_text(result: dict[str, Any]) -> str:
    return json.dumps(result, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def content_checksum(path: Path) -> str:
    """The checksum of a file, or of a saved model's own files together."""
    if not path.is_dir():
        return checksum(path)
    return hashlib.sha256(json.dumps({name: checksum(path / name) for name in own_files(path)}).encode()).hexdigest()


class OwnedFiles:
    """The list of files that jobs wrote in a folder, stored there as lines of `CHECKSUM NAME`.

    A file may be replaced only while its checksum is listed. The line is added before the file is moved into place, so
    a killed job leaves no unlisted file. Each shard of a job writes its own list, and reads all lists.
    """

    def __init__(self, folder: Path, shard: int | None = None):
        self.folder = folder
        self.path = folder / f"{FILE_LIST}{'' if shard is None else shard}"
        # Entries that were inferred for a folder of release 0.1.0, which has no list.
        self.inherited: set[tuple[str, str]] = set()

    def entries(self) -> set[tuple[str, str]]:
        """Pairs of a name and a checksum."""
        lines = (line for path in self.folder.glob(f"{FILE_LIST}*") for line in path.read_bytes().splitlines())
        pairs = (os.fsdecode(line).partition(" ") for line in lines)
        return {(name, listed) for listed, _, name in pairs if name} | self.inherited

    def names(self) -> set[str]:
        return {name for name, _ in self.entries()}

    def add(self, entries: Iterable[tuple[str, str]]) -> None:
        # The line break comes first, so that a line truncated by a full disk does not corrupt the next.
        lines = "".join(f"\n{listed} {name}" for name, listed in entries)
        if lines:
            with self.path.open("ab") as file:
                file.write(os.fsencode(lines))

    def is_intact(self, name: str) -> bool:
        """Whether this name holds just what a job wrote there. A job writes no links."""
        path = self.folder / name
        if path.is_symlink() or not path.exists():
            return False
        content = content_checksum(path)  # Before the list is read: another shard may be replacing the file.
        return (name, content) in self.entries()

    def check_writable(self, names: Iterable[str]) -> None:
        """Refuses names that hold anything but what a job wrote there."""
        taken = [name for name in names if self._is_taken(name) and not self.is_intact(name)]
        if changed := [name for name in taken if name in self.names()]:
            raise UserError(
                f"In {self.folder}, {quoted(changed)} is not what the job wrote there: it was damaged, edited or "
                "swapped since. It will not be overwritten. To keep your edits, as for --corrections, choose another "
                "work folder. Or move or delete it, and the same command makes it again."
            )
        if taken:
            raise UserError(
                f"{self.folder} already holds {quoted(taken)}, which no trader-jax job made there. "
                "It will not be overwritten. Choose another work folder."
            )

    def _is_taken(self, name: str) -> bool:
        path = self.folder / name
        is_empty_model_folder = name in MODEL_FOLDERS and path.is_dir() and not any(path.iterdir())
        return path.is_symlink() or (path.exists() and not is_empty_model_folder)

    def write(self, name: str, content: str | bytes) -> None:
        """Writes a file, and lists it. Of several processes, the first writes for all."""
        if is_main_process():
            self.check_writable([name])
            with replacing(self.folder / name) as new:
                new.write_bytes(content if isinstance(content, bytes) else encoded(content))
                self.add([(name, checksum(new))])

    def write_model(self, model: "Model", name: str = MODEL) -> None:
        """Saves the model in a folder of this name, and lists it."""
        from trader_jax.storage.saved_models import write_model  # It loads JAX, which a finished job does without.

        if is_main_process():
            self.check_writable([name])
            check_replaceable(self.folder / name)
            with replacing(self.folder / name) as new:
                write_model(model, new)
                self.add([(name, content_checksum(new))])
        wait_for_all()
