"""Progress on standard error: bars in a terminal, and a few lines for each stage in a log. Both say the time left."""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from trader_jax.errors import printable
from trader_jax.runtime.devices import device_notice
from trader_jax.runtime.progress import Progress


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    name_device = functools.cache(_announce_device)
    if not sys.stderr.isatty():
        yield functools.partial(_log_stage, name_device)
        return
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.TimeElapsedColumn())
    with rich.progress.Progress(*columns, console=rich.console.Console(stderr=True), transient=True) as bars:

        def start(stage: str, total: int) -> Callable[[int], None]:
            name_device()
            for finished in bars.task_ids[:-8]:
                bars.remove_task(finished)
            return functools.partial(bars.advance, bars.add_task(stage, total=total))

        yield start


def announce(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def _announce_device() -> None:
    device, warning = device_notice()
    print(device + (f"\nWarning: {warning}" if warning else ""), file=sys.stderr, flush=True)


def _log_stage(name_device: Callable[[], None], stage: str, total: int) -> Callable[[int], None]:
    return _StageLog(name_device, stage, max(total, 1)).advance


@dataclasses.dataclass
class _StageLog:
    """Prints a line at each quarter of a stage.

    Nothing is printed before the first advance, so that input which is refused before any work gives one message only.
    """

    name_device: Callable[[], None]
    stage: str
    total: int
    done: int = 0
    has_estimated: bool = False
    # The pace is measured from the first advance on, since that one includes compiling.
    start_time: float | None = None
    done_at_start: int = 0

    def advance(self, amount: int) -> None:
        self.name_device()
        before = self.done
        self.done += amount
        if self.start_time is None:
            self.start_time = time.monotonic()
            self.done_at_start = self.done
        minutes = self._minutes_left(time.monotonic() - self.start_time)
        is_new_quarter = 4 * self.done // self.total > 4 * before // self.total
        if before and not is_new_quarter and (minutes < 1 or self.has_estimated):
            return
        line = f"{self.stage}: {self.done / self.total:.0%}"
        if minutes >= 1:
            self.has_estimated = True
            line += f", about {minutes:.0f} min left"
        print(line, file=sys.stderr, flush=True)

    def _minutes_left(self, elapsed: float) -> float:
        if elapsed <= 2:
            return 0
        return elapsed / max(self.done - self.done_at_start, 1) * (self.total - self.done) / 60
