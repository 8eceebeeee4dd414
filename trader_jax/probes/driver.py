"""Runs many searches so that they share each call of the model, within a budget of forward passes.

A search is a generator. It yields a list of inputs, is sent the model's outputs for them, and returns its result:

    def effect_of_first_word(text):
        outputs = yield [text, text.partition(" ")[2]]
        return outputs.probabilities[0] - outputs.probabilities[1]

A search thus holds only its algorithm. Batching, progress and the budget are handled here.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from trader_jax.models.model import Classified
from trader_jax.probes.sis import GRADIENT_COST

T = TypeVar("T")
# The inputs are texts or masks, and the outputs a `Classified` or an array with a row for each input.
Search = Generator[list[Any], Any, T]
Evaluate = Callable[[list[Any]], Classified | np.ndarray]

MAX_CONCURRENT = 32


@dataclasses.dataclass
class Budget:
    """Counts forward passes, that is inputs given to a model. A `limit` of None allows any number."""

    limit: int | None = None
    spent: int = 0

    @property
    def remaining(self) -> int | None:
        return None if self.limit is None else max(self.limit - self.spent, 0)

    def covers(self, passes: int) -> bool:
        return self.limit is None or self.spent + passes <= self.limit

    def spend(self, passes: int) -> None:
        self.spent += passes


class GradientRequest(list):
    """Inputs for which a search wants the model's gradients rather than its outputs."""


def _cost(request: list[Any]) -> int:
    return len(request) * (GRADIENT_COST if isinstance(request, GradientRequest) else 1)


def count_passes(search: Search[T]) -> Search[tuple[T, int]]:
    """Wraps a search, so that it also returns the number of forward passes that it requested."""
    passes = 0
    outputs = None
    while True:
        try:
            request = search.send(outputs)
        except StopIteration as end:
            return end.value, passes
        passes += _cost(request)
        outputs = yield request


def run_searches(
    evaluate: Evaluate,
    searches: Sequence[Search[T]],
    *,
    gradients: Evaluate | None = None,
    budget: Budget | None = None,
    expected_costs: Sequence[int] | None = None,
    max_concurrent: int = MAX_CONCURRENT,
    advance: Callable[[int], None] = lambda count: None,
) -> list[T | None]:
    """Runs searches in their order, and joins the inputs that they request into one call of the model a round.

    A search starts only if the budget also covers the expected rest of those that are running, so that the budget
    ends on finished searches and not on many half-done ones. Once a search has run out of budget, no other starts.

    Args:
        evaluate: Gives the model's outputs for a list of inputs.
        searches: Generators that have not been started.
        gradients: Serves each `GradientRequest`.
        budget: Is charged for every request, and never exceeded.
        expected_costs: An estimate of the passes that each search needs.
        max_concurrent: The most searches that run at a time.
        advance: A progress callback, called with 1 when a search finishes.

    Returns:
        Each search's result, or None where the budget did not let it finish.
    """
    budget = budget or Budget()
    expected_costs = expected_costs or [0] * len(searches)
    results: list[T | None] = [None] * len(searches)
    waiting = collections.deque(range(len(searches)))
    requests: dict[int, list[Any]] = {}
    reserved: dict[int, int] = {}

    def resume(index: int, outputs: Any) -> None:
        try:
            requests[index] = searches[index].send(outputs)
        except StopIteration as end:
            results[index] = end.value
            del reserved[index]
            advance(1)

    def serve(call: Evaluate, indices: list[int]) -> None:
        accepted = {}
        for index in sorted(indices):
            request = requests.pop(index)
            if not budget.covers(_cost(request)):
                waiting.clear()
                continue
            budget.spend(_cost(request))
            reserved[index] = max(reserved[index] - _cost(request), 0)
            accepted[index] = request
        if not accepted:
            return
        outputs = call(list(itertools.chain.from_iterable(accepted.values())))
        start = 0
        for index, request in accepted.items():
            rows = slice(start, start + len(request))
            resume(index, outputs.take(rows) if isinstance(outputs, Classified) else outputs[rows])
            start = rows.stop

    while waiting or requests:
        while waiting and len(requests) < max_concurrent:
            if requests and not budget.covers(sum(reserved.values()) + expected_costs[waiting[0]]):
                break
            index = waiting.popleft()
            reserved[index] = expected_costs[index]
            resume(index, None)
        if gradients is not None:
            serve(gradients, [index for index in requests if isinstance(requests[index], GradientRequest)])
        serve(evaluate, [index for index in requests if not isinstance(requests[index], GradientRequest)])
    return results


def run_in_groups(
    search: Callable[[np.ndarray], Sequence[T]], order: np.ndarray, budget: Budget, cost: Callable[[T], int]
) -> list[T | None]:
    """Runs jitted searches within about a budget. They cannot be paused, and their cost is known only afterwards.

    Each group is as large as the rest of the budget covers at the mean cost so far.

    Args:
        search: Gives a result for each of some row numbers.
        order: A permutation of the row numbers.
        budget: Has a limit, which the last group may exceed.
        cost: The passes that one result took, at least 1.

    Returns:
        Each row's result, or None where the budget did not reach it.
    """
    assert budget.remaining is not None
    results: list[T | None] = [None] * len(order)
    done = 0
    rows = order[:1]
    while len(rows):
        for row, result in zip(rows, search(rows), strict=True):
            results[row] = result
            budget.spend(cost(result))
        done += len(rows)
        # The mean of a few rows is a poor estimate, so a group is at most as large as all before it.
        size = min(done, budget.remaining * done // budget.spent)
        rows = order[done : done + size]
    return results
