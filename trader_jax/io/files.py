"""Writing that either completes or leaves the old contents as they were."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trader_jax.training.sharding import from_leader, is_leader

SCRATCH = ".partial"


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It takes `target`'s place only if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", suffix=SCRATCH, dir=target.parent) as scratch:
        new = Path(scratch) / target.name
        yield new
        if not (new.is_dir() and target.is_dir()):
            new.replace(target)
            return
        # No call replaces a full folder at once, so the old one stands aside until the new one is in place.
        previous = previous_folder(target)
        shutil.rmtree(previous, ignore_errors=True)
        target.rename(previous)
        try:
            new.rename(target)
        except BaseException:
            previous.rename(target)
            raise
        shutil.rmtree(previous)


@contextlib.contextmanager
def replacing_together(target: Path) -> Iterator[Path]:
    """The same for a folder that every process writes into."""
    with replacing(target) if is_leader() else contextlib.nullcontext(target) as new:
        if is_leader():
            new.mkdir()
        yield Path(from_leader(str(new)))
        from_leader("written")
    from_leader("in place")


def previous_folder(target: Path) -> Path:
    """Where a folder's old contents are if the process was killed in the middle of replacing it."""
    return target.with_name(f".{target.name}.previous")


def write_text(target: Path, text: str) -> None:
    """Of several processes, the first writes for all."""
    if not is_leader():
        return
    with replacing(target) as path:
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
