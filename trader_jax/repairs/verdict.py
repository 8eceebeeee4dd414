"""Whether a repair helped: its gain on the test rows, what another seed would have given, and who lost by it."""

import dataclasses
import itertools

import numpy as np

from trader_jax.checks.chance import more_wins
from trader_jax.data.dataset import Dataset
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import Prepared
from trader_jax.stats.intervals import Interval, with_seed_noise
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.labelling import Labelling
from trader_jax.training.tasks.task import Outcomes

# A few seeds say little of their spread, so more are trained if those leave the verdict open.
ROUNDS_OF_SEEDS = (range(3), range(3, 7))
# A class got worse if it loses more texts than chance would, or this much of its recall and so many texts.
CHANCE, LARGE_LOSS, SOME_TEXTS = 0.05, 0.1, 3


@dataclasses.dataclass(frozen=True)
class Seeds:
    """The original's test `scores` under several seeds, and the gain's 95% interval once it allows for their spread."""

    scores: list[float]
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class WorseClass:
    """A class whose recall on the test rows fell."""

    label: str
    texts: int
    recall_before: float
    recall_after: float


def allowing_for_seeds(task: Labelling, plain: Prepared, gain: Interval, test: Dataset) -> Seeds | None:
    """Trains the original again with other seeds. None if the gain is unclear anyway, or no network is built."""
    problem = plain.problem
    if problem.continues or gain.low <= 0 <= gain.high:
        return None
    outcomes = [task.evaluate(plain.model_of(Repair(problem.model)), test)] if problem.given is None else []
    for numbers in ROUNDS_OF_SEEDS:
        outcomes += [task.evaluate(plain.model_of(Repair(network)), test) for network in problem.other_seeds(numbers)]
        scores = [task.main_score(each) for each in outcomes]
        pairs = [task.gain(first, second, test) for first, second in itertools.combinations(outcomes, 2)]
        _, low, high = with_seed_noise(gain, np.array(scores), pairs)
        if not low <= 0 <= high:
            break
    return Seeds(scores, low, high)


def worse_classes(labels: tuple[str, ...], before: Outcomes, after: Outcomes, resampler: Resampler) -> list[WorseClass]:
    """The classes that clearly lost, the largest loss of recall first."""
    numbers = np.arange(len(labels))
    given, old, new = (
        each.astype(bool) if each.ndim == 2 else each[:, None] == numbers
        for each in (before[:, 0], before[:, 1], after[:, 1])
    )
    worse = []
    for number in np.flatnonzero((given & old & ~new).any(axis=0)).tolist():
        rows = given[:, number]
        found_before = old[rows, number]
        found_after = new[rows, number]
        change = found_after.astype(int) - found_before
        effect = resampler.take(rows).design_effect(change)
        lost = round((change < 0).sum() / effect)
        won = round((change > 0).sum() / effect)
        if more_wins(lost, won) <= CHANCE or (-change.mean() >= LARGE_LOSS and lost - won >= SOME_TEXTS):
            recalls = float(found_before.mean()), float(found_after.mean())
            worse.append(WorseClass(labels[number], int(rows.sum()), *recalls))
    return sorted(worse, key=lambda each: each.recall_after - each.recall_before)
