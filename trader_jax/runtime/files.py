"""Atomic writes of files and folders, and checksums."""

import contextlib
import errno
import glob
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError
from trader_jax.runtime.processes import is_main_process

# Scratch folders have names that no file of a user's will have.
_SCRATCH_PREFIX = ".trader-jax-"
_SCRATCH_SUFFIX = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It takes `target`'s place only if the block succeeds.

    A full disk comes out as an `OSError` with its `errno`, whichever error the writing library raised.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with scratch_beside(target) as scratch:
        new = scratch / target.name
        try:
            yield new
        except UserError:
            raise
        except Exception as error:
            if code := _lack_of_room(error, new):
                raise OSError(code, os.strerror(code), str(target)) from None
            raise
        if new.is_dir() and target.is_dir():
            _replace_folder(new, target)
        else:
            new.replace(target)


@contextlib.contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `target`."""
    with tempfile.TemporaryDirectory(
        _SCRATCH_SUFFIX, f"{_SCRATCH_PREFIX}{target.name[:50]}.", target.parent
    ) as scratch:
        yield Path(scratch)


def _lack_of_room(error: Exception, written: Path) -> int | None:
    """The `errno` if a write failed for lack of space, else None.

    Some libraries only quote it in their message, and PyTorch omits it, so a test write is the fallback.
    """
    for code in _NO_ROOM:
        if os.strerror(code) in str(error):
            return code
    try:
        with (written / "probe" if written.is_dir() else written).open("ab") as file:
            file.write(bytes(1 << 16))
    except OSError as probed:
        return probed.errno if probed.errno in _NO_ROOM else None
    return None


def _replace_folder(new: Path, target: Path) -> None:
    """Moves the old folder aside, and deletes it once the new one is in place. No system call does both at once."""
    previous = previous_folder(target)
    shutil.rmtree(previous, ignore_errors=True)
    target.rename(previous)
    try:
        new.rename(target)
    except BaseException:
        previous.rename(target)
        raise
    shutil.rmtree(previous)


def previous_folder(target: Path) -> Path:
    """Where a folder's old contents are if the process was killed in the middle of replacing it."""
    return target.with_name(f".{target.name}.previous")


def remove_scratch(folder: Path, name: str | None = None) -> None:
    """Deletes what a killed process was in the middle of writing: for one name in the folder, or for all."""
    stem = "" if name is None else f"{glob.escape(name[:50])}."
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}{stem}*{_SCRATCH_SUFFIX}"):
        shutil.rmtree(scratch)


def write_text(target: Path, text: str) -> None:
    """Writes a text file whole or not at all. Of several processes, the first writes for all."""
    if is_main_process():
        with replacing(target) as path:
            path.write_bytes(encoded(text))


def encoded(text: str) -> bytes:
    return text.encode("utf-8", errors="replace")


def read_object(file: Path) -> dict[str, Any]:
    """The JSON object in a file, which may be another program's. Empty if it is absent or holds something else."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def checksum(file: Path) -> str:
    """The file's SHA-256."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def files_under(folder: Path) -> list[str]:
    """The files and links at any depth, by their paths from the folder."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)
