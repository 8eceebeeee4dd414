"""Saves progress under `checkpoints/` in a job's work folder (`--workdir`), so that an interrupted job can resume."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from trader_jax.errors import UserError
from trader_jax.runtime.checkpointer import Checkpointer, Part, content_hash
from trader_jax.runtime.files import previous_folder, read_object, remove_scratch, replacing, scratch_beside, write_text
from trader_jax.runtime.processes import is_main_process
from trader_jax.storage.arrays import load_arrays, save_arrays
from trader_jax.storage.owned_files import OwnedFiles

CHECKPOINTS = "checkpoints"
SECONDS_BETWEEN_SAVES = 10.0
# Saving takes about this share of the time at most, so large models and parallel trainings are saved less often.
SAVING_SHARE = 0.03
# Roughly what Orbax needs for a save, however small.
SECONDS_FOR_A_SAVE = 0.2
# A placeholder checksum in `OwnedFiles` (the list of a job's files) for a folder of arrays, which holds the real one.
_ARRAYS = "arrays"


def read_settings(workdir: Path) -> dict[str, Any]:
    """The settings of the job that has saved work in this folder. They are empty if none has."""
    settings = read_object(workdir / CHECKPOINTS / "settings.json")
    return settings if {"command", "data", "seed"} <= settings.keys() else {}


def check_checkpoints(workdir: Path) -> None:
    """Refuses a `checkpoints/` that another program made."""
    folder = workdir / CHECKPOINTS
    is_unused = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    if folder.is_symlink() or not (is_unused or read_settings(workdir)):
        raise UserError(
            f"{folder} exists, and has no settings.json of a trader-jax job. "
            "It will not be changed. Choose another work folder."
        )


class FolderCheckpointer(Checkpointer):
    """Saves arrays with Orbax under a hash of their inputs, and finished parts as JSON under a name.

    Each is a file or folder of its own, so that separate processes can share the work folder. The `settings` are
    written with the first of them: a job that fails on its input leaves the folder free for a corrected one.
    """

    def __init__(self, owned_files: OwnedFiles, settings: dict[str, Any]):
        self.folder = owned_files.folder / CHECKPOINTS
        self.resumed = False
        self._owned_files = owned_files
        self._settings = settings
        self._names_at_start = {path.name for path in self.folder.glob("*")}
        self._start = monotonic()
        self._seconds_saving = 0.0
        self._saving = threading.Lock()
        self._unsaved_since: dict[str, float] = {}

    def mark_used(self) -> None:
        """Writes `settings.json`, which reserves the folder for this job."""
        if is_main_process() and not (self.folder / "settings.json").exists():
            self._owned_files.write(f"{CHECKPOINTS}/settings.json", json.dumps(self._settings, indent=1))

    def get(self, name: str) -> Any:
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except (OSError, ValueError):
            raise _damaged(path) from None

    def once(self, name: str, work: Callable[[], Part]) -> Part:
        earlier = self.get(name)
        if earlier is not None:
            self.resumed |= f"{name}.json" in self._names_at_start
            return earlier
        text = json.dumps(work())
        self.mark_used()
        write_text(self.folder / f"{name}.json", text)
        return json.loads(text)

    def name_for(self, kind: str, inputs: Any) -> str:
        return f"{kind}-{content_hash(inputs)}"

    def restore(self, name: str) -> list[np.ndarray] | None:
        self._unsaved_since[name] = monotonic()
        # All processes must restore the same state, and only process 0 is sure to see what this run has saved.
        if not (self.folder / name).exists() or (jax.process_count() > 1 and name not in self._names_at_start):
            return None
        self.resumed |= name in self._names_at_start
        return _verified_arrays(self.folder / name)

    def should_save(self, name: str) -> bool:
        return self._is_overdue(name) and self._can_afford_a_save()

    def _is_overdue(self, name: str) -> bool:
        return monotonic() - self._unsaved_since[name] >= SECONDS_BETWEEN_SAVES

    def _can_afford_a_save(self) -> bool:
        return self._seconds_saving + SECONDS_FOR_A_SAVE <= SAVING_SHARE * (monotonic() - self._start)

    def save(self, name: str, arrays: list[Any]) -> None:
        """Saves the arrays, unless the work was so short that saving would slow the job. Redoing it gives the same
        result.
        """
        if not (is_main_process() and (self.should_save(name) or self._is_overdue(name) or self._can_afford_a_save())):
            return
        self.mark_used()
        with self._saving, replacing(self.folder / name) as new:
            start = monotonic()
            arrays = [np.asarray(array) for array in arrays]
            save_arrays({"arrays": arrays, "checksum": _checksum(arrays)}, new)
            self._owned_files.add([(f"{CHECKPOINTS}/{name}", _ARRAYS)])
            self._unsaved_since[name] = monotonic()
            self._seconds_saving += monotonic() - start

    def tidy(self) -> None:
        """Removes half-written files of a killed job, and restores any checkpoint that it was replacing."""
        remove_scratch(self.folder)
        for path in self._saved_arrays():
            if previous_folder(path).exists() and not path.exists():
                previous_folder(path).rename(path)
                self._names_at_start.add(path.name)

    def _saved_arrays(self) -> list[Path]:
        return [self._owned_files.folder / name for name, listed in self._owned_files.entries() if listed == _ARRAYS]

    def drop_arrays(self) -> None:
        if not is_main_process():
            return
        for path in self._saved_arrays():
            for folder in (path, previous_folder(path)):
                if folder.parent == self.folder and folder.is_dir():
                    # Moved aside first, so that a kill leaves no half of a checkpoint under its name.
                    with scratch_beside(folder) as scratch:
                        folder.rename(scratch / folder.name)


def _verified_arrays(folder: Path) -> list[np.ndarray]:
    try:
        saved = load_arrays(folder)
    except Exception:  # Orbax reports damage with errors of many classes, plain Exception among them.
        raise _damaged(folder) from None
    if not np.array_equal(saved["checksum"], _checksum(saved["arrays"])):
        raise _damaged(folder)
    return saved["arrays"]


def _checksum(arrays: list[np.ndarray]) -> np.ndarray:
    return np.frombuffer(content_hash(arrays).encode(), np.uint8)


def _damaged(path: Path) -> UserError:
    return UserError(f"The checkpoint {path} is damaged. Delete it, and that part is done again.")
