"""Work saved under `checkpoints/`, so that a job that was killed goes on where it stood."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trader_jax.errors import UserError, quoted
from trader_jax.io.files import replacing, write_text
from trader_jax.training.memory import Memory, content_hash
from trader_jax.training.sharding import is_leader

SECONDS_BETWEEN_SAVES = 10.0
# A large model is saved less often, so that saving takes at most this share of the time.
SAVING_SHARE = 0.03


class Checkpoints(Memory):
    """Arrays are kept under a hash of the inputs that they come from, and finished parts as JSON under a name.

    Each is a file of its own, so that separate processes can share the folder. The `settings` are written with the
    first of them: a job that fails on its input leaves the folder free for a corrected one.
    """

    def __init__(self, workdir: Path, settings: dict[str, Any]):
        self.folder, self.resumed = workdir / "checkpoints", False
        self._settings = json.loads(json.dumps(settings))
        self._earlier = {path.name for path in self.folder.glob("*")}
        self._next_save: dict[str, float] = {}
        earlier = self.get("settings") or {}
        if changed := [name for name in earlier if earlier[name] != self._settings.get(name)]:
            what = f"a {earlier['command']} job" if "command" in changed else f"other settings ({quoted(changed)})"
            raise UserError(f"--workdir={workdir} holds the work of {what}. Choose another folder, or delete this one.")

    def _read(self, file: str, reader: Callable[[Path], Any]) -> Any:
        path = self.folder / file
        if not path.exists():
            return None
        try:
            return reader(path)
        except (ValueError, EOFError, KeyError, NotImplementedError, OSError, zipfile.BadZipFile):
            raise UserError(f"The checkpoint {path} is damaged. Delete it, and that part is done again.") from None

    def mark_used(self) -> None:
        if not (self.folder / "settings.json").exists():
            write_text(self.folder / "settings.json", json.dumps(self._settings, indent=1))

    def get(self, name: str) -> Any:
        return self._read(f"{name}.json", lambda path: json.loads(path.read_bytes()))

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, which has to be JSON. It is not run if an earlier job finished it."""
        if (earlier := self.get(name)) is not None:
            self.resumed |= f"{name}.json" in self._earlier
            return earlier
        text = json.dumps(work())
        self.mark_used()
        write_text(self.folder / f"{name}.json", text)
        return json.loads(text)

    def name_for(self, kind: str, inputs: Any) -> str:
        return f"{kind}-{content_hash(inputs)}"

    def recall(self, name: str) -> list[np.ndarray] | None:
        self._next_save[name] = time.monotonic() + SECONDS_BETWEEN_SAVES
        arrays = self._read(f"{name}.npz", _arrays)
        self.resumed |= arrays is not None and f"{name}.npz" in self._earlier
        return arrays

    def due(self, name: str) -> bool:
        return time.monotonic() >= self._next_save[name]

    def keep(self, name: str, arrays: list[Any]) -> None:
        if not is_leader():
            return
        start = time.monotonic()
        self.mark_used()
        with replacing(self.folder / f"{name}.npz") as path:
            np.savez(path, *arrays)
        self._next_save[name] = start + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - start) / SAVING_SHARE)

    def drop_arrays(self) -> None:
        for path in self.folder.glob("*.npz") if is_leader() else ():
            path.unlink()


def _arrays(path: Path) -> list[np.ndarray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        return [stored[name] for name in stored.files]
