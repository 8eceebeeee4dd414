"""A job's work folder. It is checked before the work, locked during it, and finished by writing `result.json`.

A job is one run of a command, and its work folder is `--workdir`. It overwrites only files that `OwnedFiles` lists as
written by a job. If any other file is in its way, it refuses before any work.
"""

import contextlib
import json
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from trader_jax.config.base import Config, require
from trader_jax.errors import CannotSave, UserError, quoted
from trader_jax.models.model import Model
from trader_jax.models.wrap.scripts import script_in
from trader_jax.runtime.files import read_object, remove_scratch
from trader_jax.runtime.processes import is_main_process
from trader_jax.storage.checkpoints import CHECKPOINTS, FolderCheckpointer, check_checkpoints, read_settings
from trader_jax.storage.job_settings import (
    MODEL_FLAGS,
    differences,
    input_details,
    input_fingerprints,
    job_settings,
    settings_in,
)
from trader_jax.storage.locks import LOCK, locked
from trader_jax.storage.model_files import check_replaceable, model_folder, own_files
from trader_jax.storage.older_formats import BEGUN_BY_0_1, file_list_of_0_1
from trader_jax.storage.owned_files import FILE_LIST, MODEL, MODEL_FOLDERS, RESULT, OwnedFiles, result_text
from trader_jax.storage.provenance import environment, rows_fingerprint

Result = dict[str, Any]

REPORT = "report.html"
# The encoder's vectors of a check, which a repair reuses.
ENCODINGS = "encodings.npz"


class Workdir(contextlib.ExitStack):
    """A context manager for one job in its folder.

    Inside it, call `start`. Unless that returns a stored result, do the work, call `write` for each output, and then
    `finish`.

    Args:
        command: The command's name.
        config: Its flags, including `workdir`.
        makes_model: Whether the job saves a model.
        outputs: The names of the other files that it writes.
    """

    checkpoints: FolderCheckpointer

    def __init__(self, command: str, config: Config, *, makes_model: bool = False, outputs: Collection[str] = ()):
        super().__init__()
        require(config)
        self.command = command
        self.config = config
        self.makes_model = makes_model
        self.folder = Path(config.workdir).expanduser()
        self._names = [RESULT, MODEL, *outputs] if makes_model else [RESULT, *outputs]
        self._notes: list[str] = []
        for flag in MODEL_FLAGS:
            name = getattr(config, flag, None)
            place = self.folder.resolve()
            if name and model_folder(name) in (place, *(place / each for each in MODEL_FOLDERS)):
                raise UserError(
                    f"--workdir={self.folder} holds --{flag} and its own results. Choose another work folder."
                )
        self.owned_files = _check_folder(self.folder, self._names)
        check_checkpoints(self.folder)

    def __enter__(self) -> Self:
        return self

    def start(
        self,
        rows: Iterable[Any] = (),
        *,
        may_differ: Collection[str] = (),
        shard: int | None = None,
        object_hashes: Mapping[str, str] | None = None,
        details: Mapping[str, str] | None = None,
        released_rows: Callable[[], Iterable[Any]] | None = None,
    ) -> Result | None:
        """Locks the folder for this job, and returns the result if that very job has finished there.

        Args:
            rows: The data, as `(split, text, label)`.
            may_differ: Settings that may differ from those of the folder's earlier job, whose parts are then reused.
            shard: Jobs with different shards can run in the folder together.
            object_hashes: The fingerprints of flags that were given as objects rather than as files.
            details: Further hashes of the data and of the opened networks, by flag, for what the main ones leave out.
            released_rows: Gives the data as release 0.1.0 hashed it, where that differs from `rows`.
        """
        inherited = self.owned_files.inherited
        self.owned_files = OwnedFiles(self.folder, shard)
        self.owned_files.inherited = inherited
        if is_main_process():
            self.enter_context(locked(self.folder, shard))
        self.fingerprints = input_fingerprints(self.config, rows, object_hashes or {})
        self.fingerprints |= input_details(self.config, details or {})
        self._settings = job_settings(self.command, self.config, self.fingerprints)
        result = read_object(self.folder / RESULT) if self.owned_files.is_intact(RESULT) else {}
        self._check_same_job(result, may_differ, released_rows)
        fixed = {name: value for name, value in self._settings.items() if name not in may_differ}
        self.checkpoints = FolderCheckpointer(self.owned_files, fixed)
        if is_main_process():
            self.owned_files.add(inherited)
            if shard is None:
                self.checkpoints.tidy()
                for name in self._names:
                    remove_scratch(self.folder, name)

        lost = self._lost_outputs() if RESULT in self.owned_files.names() else []
        if lost:
            self._notes = [f"This job had finished, but {quoted(lost)} was deleted since. The job was done again."]
        is_same_request = all(result.get("config", {}).get(name) == self._settings[name] for name in may_differ)
        if result and not lost and is_same_request and shard is None:
            return self._write_result(result | {"resumed": True})
        if self.makes_model:
            check_replaceable(self.folder / MODEL)
        return None

    def _check_same_job(
        self, result: Result, may_differ: Collection[str], released_rows: Callable[[], Iterable[Any]] | None
    ) -> None:
        """Refuses the folder if it holds the work of a job with other settings or inputs."""
        earlier = read_settings(self.folder) or (settings_in(result, self.config) if result else {})
        changed = differences(earlier, self._settings, self.config, may_differ) if earlier else []
        if "command" in changed:
            what = f"a {earlier['command']} job"
        else:
            is_from_0_1 = "data" in changed and BEGUN_BY_0_1 in self.owned_files.entries()
            if is_from_0_1 and released_rows and rows_fingerprint(released_rows()) == earlier["data"]:
                changed.remove("data")
            what = f"other settings ({quoted(changed)})"
        if changed:
            self.refuse(what)

    def refuse(self, what: str) -> NoReturn:
        raise UserError(f"--workdir={self.folder} holds the work of {what}. Choose another folder, or empty this one.")

    def _lost_outputs(self) -> list[str]:
        """The job's outputs that have been deleted. The report and the encodings can be done without."""
        made = self.owned_files.names() - {REPORT, ENCODINGS}
        return [name for name in self._names if name in made and not self.owned_files.is_intact(name)]

    def write(self, name: str, content: str | bytes) -> None:
        """Writes one of the job's `outputs`."""
        self.owned_files.write(name, content)

    def finish(self, result: Result, models: Mapping[str, Model] | None = None) -> Result:
        """Saves the models, each in the folder of its name, and then `result.json`, which marks the job as finished."""
        job = rows_fingerprint(sorted(self._settings.items()))
        notes = result.get("notes", ())
        run = {"job": job, "seed": self.config.seed, "inputs": self.fingerprints, **environment()}
        result = {"command": self.command, "resumed": self.checkpoints.resumed} | result | {"run": run}
        self.checkpoints.mark_used()
        unsaved = _write_models(self.owned_files, models or {})
        if self._notes or unsaved:
            result["notes"] = [*self._notes, *unsaved, *notes]
        self._write_result(result)
        self.checkpoints.drop_arrays()
        return result

    def _write_result(self, result: Result) -> Result:
        self.owned_files.write(RESULT, result_text(result))
        return result


def _write_models(owned_files: OwnedFiles, models: Mapping[str, Model]) -> list[str]:
    """Returns a note for each model that cannot be saved. The rest of the work is still worth keeping then."""
    notes = []
    for name, model in models.items():
        try:
            owned_files.write_model(model, name)
        except CannotSave as reason:
            notes.append(f"{name}/ was not written. {reason} In Python, it is result.{name} of the first run.")
    return notes


def _check_folder(folder: Path, names: Collection[str]) -> OwnedFiles:
    """Checks before the work that these names can be written in the folder, and returns the folder's file list."""
    place = folder.resolve()
    nearest = next(path for path in (place, *place.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"--workdir={folder} cannot be written to: {error.strerror} ({nearest}).") from None
    owned_files = OwnedFiles(folder)
    owned_files.inherited = file_list_of_0_1(folder)
    owned_files.check_writable(names)
    return owned_files


def save_result(
    folder: str | Path, result: Result, files: Mapping[str, str | bytes], models: Mapping[str, Model]
) -> None:
    """Writes a run that had no work folder as a job would have: `files` and `models` by name, and `result.json`.

    It replaces nothing but an earlier save of the same result.
    """
    folder = Path(folder).expanduser()
    owned_files = _check_folder(folder, [RESULT, *files, *models])
    with locked(folder) if is_main_process() else contextlib.nullcontext():
        earlier = read_object(folder / RESULT)
        unmarked = {"resumed": None}
        is_same = earlier | unmarked == json.loads(result_text(result)) | unmarked
        if not is_same and (earlier or read_settings(folder)):
            raise UserError(f"{folder} holds the work of another run. Choose another folder, or empty this one.")
        if is_main_process():
            owned_files.add(owned_files.inherited)
        for note in _write_models(owned_files, models):
            warnings.warn(note, stacklevel=3)
        for name, content in {**files, RESULT: result_text(result)}.items():
            owned_files.write(name, content)


def check_output(out: str, *inputs: str | None, folder: bool = False) -> Path:
    """The path of a file to write, which must not be an input, nor a file of a job or a saved model.

    With `folder`, it is the path of a folder to write, which must be new or empty.
    """
    path = Path(out).expanduser().resolve()
    if folder and path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"--out={out} exists, and will not be replaced. Name a new or empty folder.")
    if path.is_dir() and not folder:
        raise UserError(f"--out={out} is a folder. Name a file.")
    for name in filter(None, inputs):
        script = script_in(name)
        source = model_folder(name) or Path(script.file if script else name).expanduser().resolve()
        if path.is_file() and path.is_relative_to(source):
            raise UserError(f"--out={out} would overwrite an input. Name another file.")
    for parent in path.parents:
        name = path.relative_to(parent).parts[0]
        if _is_jobs_own(parent, name) or any(name == Path(file).parts[0] for file in own_files(parent)):
            raise UserError(f"--out={out} is among the files of the job or model in {parent}. Name another place.")
    return path


def _is_jobs_own(folder: Path, name: str) -> bool:
    """Whether a job in this folder has made a file or folder of this name, or is going to."""
    made = {entry for entry, _ in OwnedFiles(folder).entries() | file_list_of_0_1(folder)}
    reserved = name in (RESULT, REPORT, MODEL, CHECKPOINTS) or name.startswith((FILE_LIST, LOCK))
    return bool(made) and (reserved or name in made)
