"""A study's results, and whether they support the paper's claim that heavy masking costs under 10% of the score.

The "floor" is the score of a predictor that ignores its input. A row's "subset" is a sufficient input subset (SIS): a
set of words that alone keeps the prediction.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from trader_jax.stats.intervals import Interval
from trader_jax.training.results import AuditScores, DataFacts
from trader_jax.training.tasks.task import Scores

# The paper's claim holds if a masked model keeps this share of the full model's lead over the floor.
CLAIMED_SHARE = 0.9
Record = TypeVar("Record")


def from_json(kind: type[Record], saved: Mapping[str, Any]) -> Record:
    """Rebuilds a nested dataclass that was checkpointed as `dataclasses.asdict`."""
    # Imported here, so that the methods run where pydantic is not installed.
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python(saved)


@dataclasses.dataclass(frozen=True)
class Variant:
    """One trained model: its scores on full `text`, its best `step`, and its scores on text `masked` as in training."""

    text: Scores
    step: int | None = None
    masked: Scores | None = None


@dataclasses.dataclass(frozen=True)
class SubsetSizes:
    """The test rows' subsets.

    Attributes:
        mean_size: Their mean number of words.
        mean_fraction: Their mean share of the field.
        empty: The share that is empty.
        empty_by_class: The same for each true class of a classifier.
        size_alone: The score of a predictor that knows only how many words a row's subset has.
    """

    mean_size: float
    mean_fraction: float
    empty: float
    empty_by_class: Mapping[str, float] | None = None
    size_alone: Scores | None = None


@dataclasses.dataclass(frozen=True)
class NewCode:
    """A summarizer's scores on the test rows that have no near copy in training, beside the baseline's."""

    rows: int
    full: Scores
    all_masked: Scores
    baseline: Scores


@dataclasses.dataclass(frozen=True)
class SubsetExample:
    """A test row, its subset as positions in `words`, and the full model's answers on the row and on the subset."""

    text: str
    words: Sequence[str]
    positions: Sequence[int]
    answer: str
    answer_on_subset: str


@dataclasses.dataclass(frozen=True)
class StudiedSet:
    """The results on one data set.

    Attributes:
        variants: Each trained model, under a name such as "full", "mask80" or "sis".
        test_time: The scores of the model "full" when only the test rows are masked, by rate.
        baseline: The simple baseline, given only the tokens that the model reads.
        baseline_whole_text: The same baseline, given all tokens.
    """

    metric: str
    variants: Mapping[str, Variant]
    test_time: Sequence[AuditScores]
    subsets: SubsetSizes | None
    floor: Scores
    baseline: Scores
    steps: int
    data: DataFacts
    notes: Sequence[str]
    baseline_whole_text: Scores | None = None
    examples: Sequence[SubsetExample] = ()
    new_code: NewCode | None = None


@dataclasses.dataclass(frozen=True)
class RetainedScore:
    """How much of the full model's score a variant keeps.

    `raw` is the ratio of the scores. `above_floor` is the ratio of their leads over the floor, and `low` and `high`
    are its paired 95% interval.
    """

    raw: float
    above_floor: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.above_floor:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclasses.dataclass(frozen=True)
class RetainedScores:
    """What the most heavily masked variant keeps, when it is scored on full text and on masked text."""

    full_text: RetainedScore
    masked_text: RetainedScore


@dataclasses.dataclass(frozen=True)
class Study:
    """The findings of `study`. The top-level scores are means over the data sets, each in its own metric.

    Attributes:
        leads: The full model's lead over `baseline` and `all_masked`, each with a paired interval.
        size_alone: What the size of a test row's subset predicts, without its words.
    """

    metric: str
    scores: Mapping[str, float]
    scores_masked: Mapping[str, float]
    floor: float
    baseline: float
    baseline_whole_text: float
    all_masked: float
    leads: Mapping[str, Interval]
    size_alone: float | None
    at_floor: list[str]
    kept: RetainedScores | None
    verdict: str
    sets: Mapping[str, StudiedSet]
    notes: list[str]


def study_findings(sets: Mapping[str, StudiedSet]) -> Study:
    """Averages the data sets' scores, and gives the verdict."""

    def mean(pick: Callable[[StudiedSet], Scores]) -> np.ndarray:
        """The mean score over the sets, and after it the same under each bootstrap draw."""
        return np.mean([[pick(studied).score, *pick(studied).resampled] for studied in sets.values()], axis=0)

    def on_text(name: str) -> np.ndarray:
        return mean(lambda studied: studied.variants[name].text)

    def on_masked(name: str) -> np.ndarray:
        return mean(lambda studied: studied.variants[name].masked or studied.variants[name].text)

    names = list(next(iter(sets.values())).variants)
    metrics = {studied.metric for studied in sets.values()}
    full = on_text("full")
    floor = mean(lambda studied: studied.floor)
    at_floor = [name for name, studied in sets.items() if studied.variants["full"].text.low <= studied.floor.score]
    rate = max((int(name.removeprefix("mask")) for name in names if name.startswith("mask")), default=None)
    kept = None
    verdict = "No masking rate was run."
    if len(at_floor) == len(sets) or full[0] <= max(floor[0], 0):
        verdict = "The model is not clearly above its floor, so masking shows nothing. Train longer."
    elif rate is not None:
        kept = RetainedScores(
            _retained_score(on_text(f"mask{rate}"), full, floor), _retained_score(on_masked(f"mask{rate}"), full, floor)
        )
        verdict = _verdict(rate, kept)
    baseline = mean(lambda studied: studied.baseline)
    all_masked = mean(lambda studied: studied.test_time[-1].scores)
    by_size = [each.subsets.size_alone.score for each in sets.values() if each.subsets and each.subsets.size_alone]
    return Study(
        metric=metrics.pop() if len(metrics) == 1 else "mean of the tasks' metrics",
        scores={name: float(on_text(name)[0]) for name in names},
        scores_masked={name: float(on_masked(name)[0]) for name in names},
        floor=float(floor[0]),
        baseline=float(baseline[0]),
        baseline_whole_text=float(mean(lambda studied: studied.baseline_whole_text or studied.baseline)[0]),
        all_masked=float(all_masked[0]),
        leads={"baseline": _lead(full, baseline), "all_masked": _lead(full, all_masked)},
        size_alone=float(np.mean(by_size)) if by_size else None,
        at_floor=at_floor,
        kept=kept,
        verdict=verdict,
        sets=sets,
        notes=_notes(sets),
    )


def _notes(sets: Mapping[str, StudiedSet]) -> list[str]:
    """Each note once. It names its sets, unless it holds for all of them."""
    notes = dict.fromkeys(note for studied in sets.values() for note in studied.notes)
    sets_of_note = {note: [name for name, studied in sets.items() if note in studied.notes] for note in notes}
    return [note if len(names) == len(sets) else f"{', '.join(names)}: {note}" for note, names in sets_of_note.items()]


def _lead(full: np.ndarray, other: np.ndarray) -> Interval:
    value, *resampled = (full - other).tolist()
    return Interval(value, *np.quantile(resampled, [0.025, 0.975]).tolist())


def _retained_score(variant: np.ndarray, full: np.ndarray, floor: np.ndarray) -> RetainedScore:
    share, *resampled = (variant - floor) / np.maximum(full - floor, 1e-9)
    return RetainedScore(float(variant[0] / full[0]), float(share), *np.quantile(resampled, [0.025, 0.975]).tolist())


def _verdict(rate: int, kept: RetainedScores) -> str:
    if kept.masked_text.low >= CLAIMED_SHARE:
        reading = "So most of this input is not needed, which is a sign of overinterpretation or of an easy task."
    elif kept.masked_text.high < CLAIMED_SHARE:
        reading = "So it is not within 10% once the floor is counted: the masked words matter."
    else:
        reading = "These test rows cannot tell whether that is within 10%."
    return (
        f"Trained and scored with {rate}% masked, a model keeps {kept.masked_text} of the full model's lead over "
        f"the floor. {reading} Scored on full text it keeps {kept.full_text}."
    )
