"""The callback through which long work reports its progress."""

from collections.abc import Callable

# Called with a stage's name and its amount of work; the result is called with each amount done.
Progress = Callable[[str, int], Callable[[int], None]]
# Called with a sentence that the user should see now, while the work runs.
Announce = Callable[[str], None]


def silent(stage: str, total: int) -> Callable[[int], None]:
    """A `Progress` that reports nothing."""
    return lambda done: None


def within(progress: Progress, part: str) -> Progress:
    """The same progress, with the name of a part of the work before each stage."""
    return lambda stage, total: progress(f"{part}: {stage}", total)


def keep_quiet(message: str) -> None:
    """An `Announce` that shows nothing."""
