"""Progress on standard error: bars in a terminal, and a few lines for each stage in a log. Both say the time left."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from trader_jax.runtime.devices import device_notice
from trader_jax.runtime.progress import Progress


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    announce = functools.cache(_announce_device)
    if not sys.stderr.isatty():
        yield functools.partial(_log_stage, announce)
        return
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.TimeElapsedColumn())
    with rich.progress.Progress(*columns, console=rich.console.Console(stderr=True), transient=True) as bars:

        def start(stage: str, total: int) -> Callable[[int], None]:
            announce()
            for finished in bars.task_ids[:-8]:
                bars.remove_task(finished)
            return functools.partial(bars.advance, bars.add_task(stage, total=total))

        yield start


def _announce_device() -> None:
    device, warning = device_notice()
    print(device + (f"\nWarning: {warning}" if warning else ""), file=sys.stderr, flush=True)


def _log_stage(announce: Callable[[], None], stage: str, total: int) -> Callable[[int], None]:
    """Speaks at the first advance, so that input which is refused before any work gives one message only."""
    done, total, foretold = 0, max(total, 1), False
    # The pace is taken from the first advance on, since that one includes compiling.
    first: tuple[float, int] | None = None

    def advance(amount: int) -> None:
        nonlocal done, first, foretold
        announce()
        before, done, now = done, done + amount, time.monotonic()
        first = first or (now, done)
        minutes = (now - first[0]) / max(done - first[1], 1) * (total - done) / 60 if now - first[0] > 2 else 0
        if not before or 4 * done // total > 4 * before // total or (minutes >= 1 and not foretold):
            foretold |= minutes >= 1
            left = f", about {minutes:.0f} min left" * (minutes >= 1)
            print(f"{stage}: {done / total:.0%}{left}", file=sys.stderr, flush=True)

    return advance
