"""The one rule by which `auto` chooses."""

import pytest

from trader_jax.repairs.search import Attempt, Candidate, search


def candidate(name, scores, log, penalty=0.0):
    """Each round of training gives the next of `scores`."""

    def attempt(number=0):
        log.append(name)
        more = (lambda: attempt(number + 1)) if number + 1 < len(scores) else None
        return Attempt({"accuracy": scores[number], "macro_f1": 0.0}, lambda: (name, number), more)

    return Candidate(name, "", attempt, penalty)


def test_only_the_leader_trains_on_and_only_while_it_gains():
    log = []
    found = search([candidate("a", [0.6, 0.99], log), candidate("b", [0.7, 0.8, 0.75, 0.99], log)], "accuracy", 250)
    assert log == ["a", "b", "b", "b"]
    assert found.attempt.finish() == ("b", 1)
    assert [each.method for each in found.tried] == ["a", "b", "b, round 2", "b, round 3"] and found.chosen == 2


def test_the_search_stops_at_the_target():
    log = []
    scores = {"a": [0.6], "b": [0.8, 0.9], "c": [0.99]}
    assert (
        search([candidate(name, each, log) for name, each in scores.items()], "accuracy", 250, 0.8).winner.name == "b"
    )
    assert log == ["a", "b"]


@pytest.mark.parametrize(
    ("score", "penalty", "winner"), [(0.7, 0, "a"), (0.71, 0, "b"), (0.719, 1, "a"), (0.721, 1, "b")]
)
def test_a_tie_goes_to_the_earlier_and_a_penalty_counts(score, penalty, winner):
    assert (
        search([candidate("a", [0.7], []), candidate("b", [score], [], penalty)], "accuracy", 250).winner.name == winner
    )


def test_each_candidate_is_named_before_it_runs_and_one_that_does_not_apply_is_passed_over():
    log = []
    found = search(
        [Candidate("none", "", lambda: None), candidate("a", [0.5], log)], "accuracy", 250, announce=log.append
    )
    assert log == ["Candidate 1 of 2: none", "Candidate 2 of 2: a", "a"] and len(found.tried) == 1
