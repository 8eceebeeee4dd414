"""Progress on standard error: bars in a terminal, and a line for each stage in a log."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from trader_jax.io.devices import device_notice
from trader_jax.training.progress import Progress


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
    done, total = 0, max(total, 1)

    def advance(amount: int) -> None:
        nonlocal done
        announce()
        if not done or 4 * (done + amount) // total > 4 * done // total:
            print(f"{stage}: {(done + amount) / total:.0%}", file=sys.stderr, flush=True)
        done += amount

    return advance
