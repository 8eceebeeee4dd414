"""Recognises a finished job from its files' sizes and times, without opening its data, its model or JAX.

This only saves time. If anything differs, the command runs as usual, and compares the inputs by their content.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import trader_jax
from trader_jax.config.check import ENCODER_VARIABLE
from trader_jax.config.repair import LINEAR_TEACHER
from trader_jax.runtime.files import read_object, write_text
from trader_jax.storage.locks import LOCK, locked
from trader_jax.storage.owned_files import RESULT, OwnedFiles, result_text

# These commands read nothing but what their flags name.
_COMMANDS = ("train", "check", "repair", "audit", "explain", "diagnose", "compare")
_MODEL_FLAGS = ("model", "other_model", "teacher")
# Listing more files would take as long as the usual way.
_MOST_FILES = 20_000


class _CannotTell(Exception):
    """The files do not show whether the job's inputs have changed."""


class FinishedJob:
    """The record that a command line has finished, with its inputs and its work folder as they then were.

    Args:
        cache: The folder that keeps one record for each work folder.
        command: The command's name.
        flags: The flags that were given. Each text among them that names a file or folder counts as an input.
    """

    def __init__(self, cache: Path, command: str, flags: Mapping[str, Any]):
        self._command = command
        self._flags = dict(flags)
        self._folder = Path(flags["workdir"]).expanduser()
        self._record = cache / "finished" / _digest(str(self._folder.resolve()))
        # Taken before the job reads them, so that a change during the job is noticed.
        self._inputs = self._input_state()

    def stored_result(self) -> dict[str, Any] | None:
        """The job's `result.json`, if nothing has changed since `record`."""
        if not self._is_unchanged():
            return None
        with locked(self._folder):
            result = read_object(self._folder / RESULT)
            if not result["resumed"]:
                result["resumed"] = True
                OwnedFiles(self._folder).write(RESULT, result_text(result))
                self.record(result)
        return result

    def record(self, result: Mapping[str, Any]) -> None:
        """Call it when the job has finished."""
        if self._inputs is None or self._inputs != self._input_state():
            return
        # A result of release 0.1.0 has its summary in its page.
        if "summary" not in result or self._lacked_its_encoder(result):
            return
        # The job has succeeded, and a full disk must not make it fail now.
        with contextlib.suppress(OSError, _CannotTell):
            write_text(self._record, json.dumps(self._state()))

    def _is_unchanged(self) -> bool:
        try:
            return self._inputs is not None and read_object(self._record) == self._state()
        except (OSError, _CannotTell):
            return False

    def _state(self) -> dict[str, str | None]:
        outputs = [file for file in _files(self._folder) if Path(file[0]).name != LOCK]
        return {"inputs": self._inputs, "outputs": _digest(outputs)}

    def _input_state(self) -> str | None:
        """A hash of the command line, of the files that it names, and of this package's code."""
        values = {**self._flags, ENCODER_VARIABLE: os.environ.get(ENCODER_VARIABLE)}
        if self._command not in _COMMANDS or "config" in values:
            return None
        try:
            files = [_named_files(flag, value) for flag, value in sorted(values.items()) if flag != "workdir"]
            code = _files(Path(trader_jax.__file__).parent)
        except (OSError, _CannotTell):
            return None
        return _digest([self._command, sorted(values.items()), str(Path.cwd()), files, code])

    def _lacked_its_encoder(self, result: Mapping[str, Any]) -> bool:
        """Whether an encoder was wanted and could not be downloaded. With it, the job would be another one."""
        wanted = self._flags.get("encoder") or os.environ.get(ENCODER_VARIABLE) or "default"
        is_needed = self._flags.get("method", "auto") == "auto" and self._flags.get("teacher") != LINEAR_TEACHER
        return is_needed and wanted.lower() != "none" and result["run"]["inputs"].get("encoder_details") == "none"


def _named_files(flag: str, value: Any) -> list[tuple[Any, ...]]:
    if not isinstance(value, str) or not value:
        return []
    name = os.path.expanduser(value)  # noqa: PTH111
    if flag == "corrections" and "," in value and not os.path.exists(name):  # noqa: PTH110
        return [file for each in value.split(",") for file in _named_files(flag, each.strip())]
    # Unlike `Path.exists`, this takes a text that is too long for a file's name.
    if not os.path.exists(name):  # noqa: PTH110
        # A function has to be asked again, and so has the hub.
        if value.startswith("hf:") or (flag in _MODEL_FLAGS and value != LINEAR_TEACHER):
            raise _CannotTell
        return []
    files = _files(Path(name))
    # A PEFT adapter's base model is elsewhere.
    if any(file[0].endswith("adapter_config.json") for file in files):
        raise _CannotTell
    return files


def _files(path: Path) -> list[tuple[Any, ...]]:
    """Each file's name, size, inode and times. A program can set `mtime` back, but not `ctime`."""
    found: list[tuple[Any, ...]] = []
    for name, status in _walk(str(path)):
        if len(found) == _MOST_FILES or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            raise _CannotTell
        details = (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        found.append((name, *details) if stat.S_ISREG(status.st_mode) else (name,))
    return sorted(found)


def _walk(name: str) -> Iterator[tuple[str, os.stat_result]]:
    status = Path(name).stat()
    yield name, status
    if stat.S_ISDIR(status.st_mode):
        for entry in list(os.scandir(name)):
            if entry.name != "__pycache__":
                yield from _walk(entry.path)


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
