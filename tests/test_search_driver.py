"""The driver that batches searches and keeps them within a budget."""

import numpy as np
import pytest

from trader_jax.probes.driver import Budget, GradientRequest, count_passes, run_in_groups, run_searches
from trader_jax.probes.large_models import grow_subsets
from trader_jax.probes.sis import GRADIENT_COST


def doubling(start, rounds):
    value = start
    for _ in range(rounds):
        (value,) = yield [value]
    return value


def logged(calls, function):
    def evaluate(inputs):
        calls.append(inputs)
        return function(np.array(inputs))

    return evaluate


def test_searches_share_calls_and_each_gets_its_own_outputs():
    calls = []
    searches = [doubling(1, 3), doubling(5, 0), doubling(7, 1)]
    assert run_searches(logged(calls, lambda values: 2 * values), searches) == [8, 5, 14]
    assert calls == [[1, 7], [2], [4]]


def test_a_budget_is_spent_on_searches_that_can_finish():
    budget = Budget(10)
    searches = [doubling(1, 4) for _ in range(5)]
    results = run_searches(lambda values: 2 * np.array(values), searches, budget=budget, expected_costs=[4] * 5)
    assert results == [16, 16, None, None, None]
    assert budget.spent == 10


def test_gradients_have_calls_of_their_own_and_cost_more():
    def with_gradient():
        (slope,) = yield GradientRequest([3])
        (value,) = yield [slope]
        return value

    calls = []
    gradient_calls = []
    results = run_searches(
        logged(calls, lambda values: 2 * values),
        [count_passes(doubling(1, 1)), count_passes(with_gradient())],
        gradients=logged(gradient_calls, np.negative),
    )
    assert results == [(2, 1), (-6, GRADIENT_COST + 1)]
    assert gradient_calls == [[3]]
    assert calls == [[1, -3]]


def test_groups_grow_while_the_budget_covers_them():
    groups = []

    def search(rows):
        groups.append(rows.tolist())
        return rows.tolist()

    results = run_in_groups(search, np.arange(10)[::-1], Budget(65), cost=lambda result: 10)
    assert groups == [[9], [8], [7, 6], [5, 4]]
    assert results == [None] * 4 + [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("seed", range(5))
def test_a_grown_subset_takes_one_gradient_and_no_pass_twice(seed):
    weights = np.random.default_rng(seed).permutation([4.0, 3, 2, 1, *[0.1] * 16])
    asked = []

    def answer(masks, gradient):
        asked.extend((gradient, mask.tobytes()) for _, mask in masks)
        # The gradient is wrong about the order of the best words.
        return np.array([(9 - weights) * (weights > 1) if gradient else mask @ weights for _, mask in masks])

    (numbers,), _ = grow_subsets(answer, np.array([20]), np.array([8.5]), 1)
    assert sorted(weights[numbers == 0]) == [2, 3, 4]
    assert len(asked) == len(set(asked)) <= 12 and sum(gradient for gradient, _ in asked) == 1
