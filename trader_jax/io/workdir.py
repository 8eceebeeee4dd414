"""A job's work folder: checked before the work, held by one job at a time, and finished with `result.json`."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from trader_jax.config import WorkOptions, require
from trader_jax.errors import UserError
from trader_jax.io.checkpoints import Checkpoints
from trader_jax.io.files import SCRATCH, write_text
from trader_jax.io.provenance import environment, file_fingerprint, rows_fingerprint
from trader_jax.io.saved_models import check_replaceable, model_folder, save_model
from trader_jax.models.text_model import TextModel
from trader_jax.training.sharding import is_leader

Result = dict[str, Any]

# A job is the same if these hold the same, wherever they lie.
_DATA = ("workdir", "data", "validation_data", "test_data", "data_root")
_MODELS = ("model", "other_model")
_FILES = (*_MODELS, "vectors", "weights", "vocab", "tokenizer", "verify")


class Workdir(contextlib.ExitStack):
    """A job enters it, reads its data, and calls `claim` and then `finish`."""

    checkpoints: Checkpoints

    def __init__(self, command: str, config: WorkOptions, *, makes_model: bool = False, outputs: Collection[str] = ()):
        super().__init__()
        self.outputs = outputs
        require(config)
        self.command, self.config, self.makes_model = command, config, makes_model
        self.folder = Path(config.workdir).expanduser()
        self._check()

    def __enter__(self) -> Self:
        return self

    def _check(self) -> None:
        """Finds out before the work, rather than after it, that its results cannot be written."""
        folder = self.folder.resolve()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise UserError(f"--workdir={self.folder} cannot be written to: {error.strerror} ({nearest}).") from None
        if self.makes_model:
            check_replaceable(folder / "model")
        for flag in _MODELS:
            if (name := getattr(self.config, flag, None)) and model_folder(name) in (folder, folder / "model"):
                raise UserError(
                    f"--workdir={self.folder} holds --{flag} and its own results. Choose another work folder."
                )

    def claim(
        self,
        rows: Iterable[Any] = (),
        *,
        free: Collection[str] = (),
        shard: int | None = None,
        held: Mapping[str, str] | None = None,
    ) -> Result | None:
        """Locks the folder for this config on these `rows`, and returns the result if that very job has finished.

        Settings named in `free` may differ from an earlier job's. Jobs with different `shard`s can run together.
        `held` has the fingerprints of flags that were given as objects rather than as files.
        """
        if is_leader():
            self._lock(shard)
        config = {name: value for name, value in dataclasses.asdict(self.config).items() if name not in _DATA}
        files = {flag: file_fingerprint(config[flag]) for flag in _FILES if config.get(flag)} | dict(held or {})
        self.fingerprints = {"data": rows_fingerprint(rows), **files}
        settings = {name: value for name, value in (config | self.fingerprints).items() if name not in free}
        self._job = rows_fingerprint([self.command, *settings.items()])
        self.checkpoints = Checkpoints(self.folder, {"command": self.command, **settings})
        path = self.folder / "result.json"
        whole = path.exists() and (not self.makes_model or (self.folder / "model").is_dir())
        if free or not whole:
            return None
        with contextlib.suppress(ValueError):
            earlier = json.loads(path.read_bytes())
            if earlier.get("run", {}).get("job") == self._job:
                return self._write(earlier | {"resumed": True})
        return None

    def _lock(self, shard: int | None) -> None:
        if not self.folder.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.callback(self._remove_if_unused)
        try:
            self.enter_context(filelock.FileLock(self.folder / f".lock{'' if shard is None else shard}", timeout=0))
        except filelock.Timeout:
            raise UserError(f"Another job is running in --workdir={self.folder}. Wait, or choose another.") from None
        # What a killed job was in the middle of writing.
        for scratch in [*self.folder.glob(f".*{SCRATCH}"), *self.folder.glob(f"checkpoints/.*{SCRATCH}")]:
            if shard is None:
                shutil.rmtree(scratch)

    def _remove_if_unused(self) -> None:
        if [path.name for path in self.folder.iterdir()] in ([], [".lock"]):
            shutil.rmtree(self.folder)

    def finish(self, result: Result, model: TextModel | None = None) -> Result:
        """Saves the model, and then `result.json`."""
        run = {"job": self._job, "seed": self.config.seed, "inputs": self.fingerprints, **environment()}
        result = {"command": self.command, "resumed": self.checkpoints.resumed} | result | {"run": run}
        self.checkpoints.mark_used()
        if model:
            save_model(model, self.folder / "model")
        self._write(result)
        self.checkpoints.drop_arrays()
        return result

    def write(self, name: str, text: str) -> None:
        """Writes one of the job's `outputs`."""
        write_text(self.folder / name, text)

    def _write(self, result: Result) -> Result:
        write_text(
            self.folder / "result.json", json.dumps(result, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        )
        return result


def check_output(out: str, *inputs: str) -> Path:
    """The path of a file to write, which must not be one that the job reads."""
    path = Path(out).expanduser().resolve()
    if path.is_dir():
        raise UserError(f"--out={out} is a folder. Name a file.")
    if path.exists() and any(
        path.is_relative_to(model_folder(name) or Path(name).expanduser().resolve()) for name in inputs
    ):
        raise UserError(f"--out={out} would overwrite an input. Name another file.")
    return path
