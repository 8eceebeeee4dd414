"""Tries candidates in order of cost, and keeps the one that scores best on the validation rows.

This is the only rule by which `auto` chooses: among repairs of the user's model, and then among models of any kind.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from trader_jax.repairs.outcome import MethodCandidate
from trader_jax.runtime.progress import Announce, keep_quiet
from trader_jax.training.tasks.selection import selection_score

Outcome = TypeVar("Outcome")
Converted = TypeVar("Converted")

# The `penalty` of a candidate whose settings or best step the validation rows chose, which flatters its score there.
TUNED = 1.0
# The leader is trained further at most so many times.
MAX_EXTRA_ROUNDS = 2
# Two fair models of one task differ on about this share of the rows, or on fewer if they have fewer errors.
USUAL_DISAGREEMENT = 0.1


def standard_error(metrics: Mapping[str, float], rows: int) -> float:
    """That of the difference between a model with these scores on so many rows, and a similar one."""
    return math.sqrt(min(USUAL_DISAGREEMENT, 1 - metrics["accuracy"]) / rows)


@dataclasses.dataclass(frozen=True, eq=False)
class Attempt(Generic[Outcome]):
    """A fitted candidate.

    Attributes:
        metrics: Its scores on the validation rows.
        finish: Gives its final form. Only the winner's is asked for, since that may mean training on.
        train_on: Gives it another round of training, where that may help.
    """

    metrics: dict[str, float]
    finish: Callable[[], Outcome]
    train_on: Callable[[], "Attempt[Outcome]"] | None = None

    def converted(self, convert: Callable[[Outcome], Converted]) -> "Attempt[Converted]":
        train_on = self.train_on
        return Attempt(
            self.metrics, lambda: convert(self.finish()), (lambda: train_on().converted(convert)) if train_on else None
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate(Generic[Outcome]):
    """One way to get a model.

    Attributes:
        name: Its key in results.
        description: What it does, as a sentence in the past tense.
        fit: Does the work. It gives None if this turns out not to apply.
        penalty: The standard errors to take off its score, for settings that the validation rows chose.
    """

    name: str
    description: str
    fit: Callable[[], Attempt[Outcome] | None]
    penalty: float = 0.0

    def converted(self, convert: Callable[[Outcome], Converted]) -> "Candidate[Converted]":
        def fit() -> Attempt[Converted] | None:
            attempt = self.fit()
            return attempt.converted(convert) if attempt else None

        return Candidate(self.name, self.description, fit, self.penalty)


class SearchResult(NamedTuple, Generic[Outcome]):
    """The best candidate, and all that were `tried`, among which it has the place `chosen`."""

    winner: Candidate[Outcome]
    attempt: Attempt[Outcome]
    tried: tuple[MethodCandidate, ...]
    chosen: int


def search(
    candidates: Sequence[Candidate[Outcome]],
    goal: str,
    rows: int,
    target: float = math.inf,
    announce: Announce = keep_quiet,
) -> SearchResult[Outcome]:
    """Fits the candidates in turn. Then trains the leader on, for as long as that gains. A tie goes to the earlier.

    Args:
        candidates: The cheapest first. At least one must apply.
        goal: The metric to raise, as `selection_score` takes it.
        rows: How many validation rows there are.
        target: The search stops once the leader has this score.
        announce: Is told each candidate's name before it runs.
    """
    tried: list[MethodCandidate] = []
    # Networks can be large, so only the leader's is kept.
    leader: SearchResult[Outcome] | None = None
    best_score = -math.inf

    def takes_lead(candidate: Candidate[Outcome], attempt: Attempt[Outcome], name: str) -> bool:
        nonlocal leader, best_score
        tried.append(MethodCandidate(name, **attempt.metrics))
        score = selection_score(attempt.metrics, goal) - candidate.penalty * standard_error(attempt.metrics, rows)
        if score <= best_score:
            return False
        leader = SearchResult(candidate, attempt, (), len(tried) - 1)
        best_score = score
        return True

    for number, candidate in enumerate(candidates, 1):
        if best_score >= target:
            break
        announce(f"Candidate {number} of {len(candidates)}: {candidate.name.replace('_', ' ')}")
        if attempt := candidate.fit():
            takes_lead(candidate, attempt, candidate.name)
    assert leader is not None

    for number in range(2, 2 + MAX_EXTRA_ROUNDS):
        if best_score >= target or leader.attempt.train_on is None:
            break
        name = f"{leader.winner.name}, round {number}"
        announce(f"Training the best candidate further, in round {number}")
        if not takes_lead(leader.winner, leader.attempt.train_on(), name):
            break
    return leader._replace(tried=tuple(tried))
