"""The scales of the report's charts, and the figures that they are drawn from."""

import heapq
import math
from collections.abc import Sequence

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0", "86,180,233", "240,228,66", "110,110,110")
_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25)


def class_colour(index: int, classes: int, probability: float = 1.0) -> str:
    """A class's colour, which fades to nothing as the probability falls to chance."""
    strength = max(probability - 1 / classes, 0) / (1 - 1 / classes)
    return f"rgba({_COLOURS[index % len(_COLOURS)]},{0.55 * strength:.2f})"


def score_ticks(scores: Sequence[float]) -> list[float]:
    """At least two round values, evenly spaced, that span these scores as far as they lie between 0 and 1.

    Example:
        >>> score_ticks([0.71, 0.86])
        [0.7, 0.75, 0.8, 0.85, 0.9]
    """
    low = min(max(min(scores), 0), 1 - _STEPS[0])
    high = max(min(max(scores), 1), low + _STEPS[0])
    step = next(step for step in _STEPS if high - low <= 4 * step)
    return [round(step * count, 3) for count in range(math.floor(low / step), math.ceil(round(high / step, 6)) + 1)]


def speed_ticks(speeds: Sequence[float]) -> list[float]:
    """The powers of ten around these speeds.

    Example:
        >>> speed_ticks([140, 9000])
        [100, 1000, 10000]
    """
    return [10**power for power in range(math.floor(math.log10(min(speeds))), math.floor(math.log10(max(speeds))) + 2)]


def commonest_mistakes(confusion: Sequence[Sequence[int]], most: int = 12) -> list[tuple[int, int, int]]:
    """The largest off-diagonal cells of the confusion matrix, as `(count, true class, predicted class)`."""
    cells = ((count, true, said) for true, row in enumerate(confusion) for said, count in enumerate(row))
    return heapq.nlargest(most, (cell for cell in cells if cell[0] and cell[1] != cell[2]))
