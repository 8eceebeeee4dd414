"""The sums that least squares needs, gathered on the host in float64 so that memory does not grow with the steps.

Unlike XLA, NumPy computes only one triangle of a symmetric product, and takes any number of steps without padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# The states and the logits at some steps, such as those of one text.
Steps = tuple[Float[np.ndarray, "steps state"], Float[np.ndarray, "steps classes"]]

# Steps in one product. Fewer spend their time on its fixed cost, and more no longer fit a CPU's cache.
STEPS_PER_PRODUCT = 2048


class Moments(NamedTuple):
    """Sufficient statistics for least squares: the count, mean and scatter matrix of `[state, logits]` rows."""

    steps: float
    mean: Float[np.ndarray, " columns"]
    scatter: Float[np.ndarray, "columns columns"]


def moments(states: Float[np.ndarray, "steps state"], logits: Float[np.ndarray, "steps classes"]) -> Moments:
    running = RunningMoments(states.shape[1], logits.shape[1])
    running.add([(states, logits)])
    return running.total()


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of all the parts' steps together."""
    steps = np.array([part.steps for part in parts])
    means = np.stack([part.mean for part in parts])
    mean = steps @ means / max(steps.sum(), 1)
    offsets = (means - mean) * np.sqrt(steps)[:, None]
    scatter = offsets.T @ offsets
    for part in parts:
        scatter += part.scatter
    return Moments(float(steps.sum()), mean, scatter)


class RunningMoments:
    """The moments of steps that come a few at a time."""

    def __init__(self, state_size: int, classes: int):
        self._state_size = state_size
        # The rows are taken relative to the first, so that a large mean does not cancel their variance.
        self._origin: Float[np.ndarray, " columns"] | None = None
        # The products of the rows `[state, logits, 1]`. The ones give the sums and the count.
        self._products = np.zeros((state_size + classes + 1,) * 2)
        self._waiting: list[Steps] = []

    def add(self, parts: Sequence[Steps]) -> None:
        steps = sum(len(states) for states, _ in self._waiting)
        earlier = len(self._waiting)
        for part in parts:
            self._waiting.append(part)
            steps += len(part[0])
            if steps >= STEPS_PER_PRODUCT:
                self._multiply()
                steps = earlier = 0
        # A product costs at least the square of the state's size, so a few steps wait for more.
        if steps >= self._state_size // 2:
            self._multiply()
        # They are copied, since a view would keep its whole batch in memory.
        self._waiting[earlier:] = [(states.copy(), logits.copy()) for states, logits in self._waiting[earlier:]]

    def total(self) -> Moments:
        self._multiply()
        steps = float(self._products[-1, -1])
        sums = self._products[-1, :-1]
        offset = sums / max(steps, 1)
        mean = offset if self._origin is None else self._origin + offset
        return Moments(steps, mean, self._products[:-1, :-1] - np.outer(sums, offset))

    def _multiply(self) -> None:
        waiting = [(states, logits) for states, logits in self._waiting if len(states)]
        self._waiting = []
        if not waiting:
            return
        if self._origin is None:
            self._origin = np.concatenate([array[0] for array in waiting[0]], dtype=np.float64)
        rows = np.empty((sum(len(states) for states, _ in waiting), len(self._products)))
        start = 0
        for states, logits in waiting:
            own = rows[start : start + len(states)]
            own[:, : self._state_size] = states
            own[:, self._state_size : -1] = logits
            own[:, :-1] -= self._origin
            start += len(states)
        rows[:, -1] = 1
        self._products += rows.T @ rows
