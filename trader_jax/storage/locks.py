"""The lock that keeps two jobs out of one work folder."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from trader_jax.errors import UserError

LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: Path, shard: int | None = None) -> Iterator[None]:
    """Locks the folder. On exit, a new folder that is still empty is removed."""
    lock = folder / f"{LOCK}{'' if shard is None else shard}"
    is_new = not folder.exists()
    # Taking a lock may truncate its file. A job's lock file is always empty, so any other is the user's.
    if lock.is_symlink() or lock.is_dir() or (lock.exists() and lock.stat().st_size):
        raise UserError(f"{lock} is not the lock of a trader-jax job, so it is left alone. Choose another work folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        acquired = filelock.FileLock(lock, timeout=0).acquire()
    except filelock.Timeout:
        raise UserError(f"Another job is running in --workdir={folder}. Wait, or choose another.") from None
    try:
        with acquired:
            yield
    finally:
        if is_new and [path.name for path in folder.iterdir()] in ([], [LOCK]):
            shutil.rmtree(folder)
