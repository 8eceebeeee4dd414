"""The order of causes, and which of them gets an error that several explain."""

import numpy as np

from trader_jax.checks.findings import Cause, Priority
from trader_jax.checks.ranking import rank_causes

# Of 100 rows, the first 40 are errors.
WRONG = np.arange(100) < 40


def cause(kind, rows=(), gain=None, errors=None, **others):
    errors = len(rows) if errors is None else errors
    return Cause(kind, "", errors, (), "", rows=tuple(rows), gain=gain, **others)


def kinds(*causes):
    return [each.kind for each in rank_causes(causes, WRONG)]


def test_the_forecast_decides_and_not_the_number_of_errors():
    many = cause("many", range(20), gain=0.02)
    few = cause("few", range(20, 25), gain=0.05)
    untried = cause("untried", range(25, 37))
    assert kinds(many, untried, few) == ["few", "untried", "many"]


def test_errors_that_are_only_guessed_come_after_those_that_are_there():
    guessed = cause("guessed", errors=30, hidden=30, gain=0.3, hidden_is_guess=True)
    assert kinds(guessed, cause("there", [0])) == ["there", "guessed"]


def test_errors_that_a_measured_fault_hides_count_like_those_of_untried_advice():
    leak = cause("leak", errors=10, hidden=10)
    assert kinds(cause("fewer", range(9)), leak) == ["leak", "fewer"]
    assert kinds(leak, cause("more", range(11))) == ["more", "leak"]


def test_a_general_cause_follows_a_specific_one_only_if_that_gains_most_of_the_same():
    general = cause("general", range(30), gain=0.2, priority=Priority.GENERAL)
    assert kinds(general, cause("specific", range(15), gain=0.15)) == ["specific", "general"]
    assert kinds(general, cause("specific", range(5), gain=0.05)) == ["general", "specific"]


def test_a_symptom_is_dropped_where_a_deeper_cause_has_its_errors():
    deeper = cause("deeper", range(20), gain=0.1, errors=10)
    assert kinds(deeper, cause("symptom", range(12, 22), priority=Priority.SYMPTOM)) == ["deeper"]
    assert kinds(deeper, cause("symptom", range(18, 28), priority=Priority.SYMPTOM)) == ["deeper", "symptom"]


def test_each_error_goes_to_one_cause_and_a_doubtful_label_to_no_general_one():
    general = cause("general", range(20), priority=Priority.GENERAL)
    specific = cause("specific", [3, 2, 1, 0], errors=2)
    doubtful = np.isin(np.arange(100), [3, 19])
    first, second = rank_causes([specific, general], WRONG, doubtful)
    assert (second.assigned, second.errors) == ((3, 2), 2)
    assert (first.assigned, first.errors) == ((0, 1, *range(4, 19)), 17)
