"""Keeps compiled programs and the texts' vectors for the command line. The Python API leaves JAX's settings alone.

JAX's own size limit is not used: it reads every entry at each write, and stops for good after an interrupted one. The
folder is checked and trimmed once, as a command starts.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from trader_jax.runtime.cache_folder import ENCODINGS_VARIABLE, cache_folder

# Past this, the programs that were used longest ago are deleted.
MOST_BYTES = 1 << 30
# JAX's name for an entry. Nothing else in the folder is touched.
_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")
# Entries that are older than this file's modification time have already been checked for damage.
_CHECKED = ".checked"


@contextlib.contextmanager
def keeping_encodings() -> Iterator[None]:
    """Inside it the texts' vectors go to the cache folder, unless the user has named another."""
    if ENCODINGS_VARIABLE in os.environ or not (folder := cache_folder()):
        yield
        return
    os.environ[ENCODINGS_VARIABLE] = str(folder / "encodings")
    try:
        yield
    finally:
        del os.environ[ENCODINGS_VARIABLE]


def keep_compiled_programs() -> None:
    """A cache that was set up in JAX itself stays as it is."""
    import jax

    if jax.config.jax_compilation_cache_dir or not (folder := cache_folder()):  # type: ignore[attr-defined]
        return
    # A full disk must not stop a command here. The next one checks the same entries again.
    with contextlib.suppress(OSError):
        _trim(folder)
        _remove_damaged(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX then compiles the program, and the next command removes what a failed write left.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")


def _entries(folder: Path) -> dict[str, os.stat_result]:
    entries = {}
    for entry in os.scandir(folder):
        if _ENTRY.fullmatch(entry.name):
            # Another command may be trimming the folder too.
            with contextlib.suppress(FileNotFoundError):
                entries[entry.path] = entry.stat()
    return entries


def _trim(folder: Path) -> None:
    entries = _entries(folder)
    excess = sum(stat.st_size for stat in entries.values()) - MOST_BYTES
    for path in sorted(entries, key=lambda path: max(entries[path].st_atime, entries[path].st_mtime)):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= entries[path].st_size


def _remove_damaged(folder: Path) -> None:
    """JAX writes an entry in place and never replaces it, so one that was cut short would stay for ever."""
    from jax._src.compilation_cache import decompress_executable

    marker = folder / _CHECKED
    checked = marker.stat().st_mtime_ns if marker.exists() else 0
    new = {path: stat.st_ctime_ns for path, stat in _entries(folder).items() if stat.st_ctime_ns >= checked}
    for path in map(Path, new):
        try:
            decompress_executable(path.read_bytes())
        except Exception:  # Each compression library has its own class of error.
            path.unlink(missing_ok=True)
    newest = max(new.values(), default=checked)
    marker.touch()
    os.utime(marker, ns=(newest, newest))
