"""A study's figures over its data sets, and whether they bear out "within 10% when most is masked"."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trader_jax.training.results import AuditScores, DataFacts
from trader_jax.training.tasks.task import Scores

CLOSE = 0.9


@dataclasses.dataclass(frozen=True)
class Variant:
    """One model's scores on full `text`, and on text that is `masked` as its training rows were."""

    text: Scores
    step: int | None = None
    masked: Scores | None = None

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "Variant":
        return cls(Scores(**saved["text"]), saved["step"], saved["masked"] and Scores(**saved["masked"]))


@dataclasses.dataclass(frozen=True)
class SubsetSizes:
    """The test rows' subsets: their mean number of words, their share of the field, and the share that is empty."""

    mean_size: float
    mean_fraction: float
    empty: float


@dataclasses.dataclass(frozen=True)
class Example:
    """A test row, its subset as positions in `words`, and the full model's answers on the row and on the subset."""

    text: str
    words: Sequence[str]
    positions: Sequence[int]
    answer: str
    answer_on_subset: str


@dataclasses.dataclass(frozen=True)
class StudiedSet:
    """One data set's variants, and in `test_time` the model of full text under masking.

    `baseline` reads the tokens that the model reads, and `baseline_whole_text` all of them.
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
    examples: Sequence[Example] = ()

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "StudiedSet":
        return dataclasses.replace(
            cls(**saved),
            variants={name: Variant.restored(variant) for name, variant in saved["variants"].items()},
            test_time=[AuditScores(**point | {"scores": Scores(**point["scores"])}) for point in saved["test_time"]],
            subsets=saved["subsets"] and SubsetSizes(**saved["subsets"]),
            floor=Scores(**saved["floor"]),
            baseline=Scores(**saved["baseline"]),
            baseline_whole_text=Scores(**whole) if (whole := saved.get("baseline_whole_text")) else None,
            examples=[Example(**example) for example in saved.get("examples", ())],
            data=DataFacts(**saved["data"]),
        )


@dataclasses.dataclass(frozen=True)
class Kept:
    """A variant's share of the full score, and of its lead over the floor, with a paired interval for the second."""

    raw: float
    above_floor: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.above_floor:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclasses.dataclass(frozen=True)
class KeptOnBoth:
    full_text: Kept
    masked_text: Kept


@dataclasses.dataclass(frozen=True)
class Study:
    """The findings of `study`. The top-level scores are means over the data sets, each in its own metric."""

    metric: str
    scores: Mapping[str, float]
    scores_masked: Mapping[str, float]
    floor: float
    baseline: float
    baseline_whole_text: float
    all_masked: float
    at_floor: list[str]
    kept: KeptOnBoth | None
    verdict: str
    sets: Mapping[str, StudiedSet]
    notes: list[str]


def study_findings(sets: Mapping[str, StudiedSet]) -> Study:
    def mean(pick: Callable[[StudiedSet], Scores]) -> np.ndarray:
        """The mean score over the sets, and after it the same under each bootstrap draw."""
        return np.mean([[pick(each).score, *pick(each).resampled] for each in sets.values()], axis=0)

    def on_text(name: str) -> np.ndarray:
        return mean(lambda each: each.variants[name].text)

    def on_masked(name: str) -> np.ndarray:
        return mean(lambda each: each.variants[name].masked or each.variants[name].text)

    names, metrics = list(next(iter(sets.values())).variants), {each.metric for each in sets.values()}
    full, floor = on_text("full"), mean(lambda each: each.floor)
    at_floor = [name for name, each in sets.items() if each.variants["full"].text.low <= each.floor.score]
    rate = max((int(name.removeprefix("mask")) for name in names if name.startswith("mask")), default=None)
    kept, verdict = None, "No masking rate was run."
    if len(at_floor) == len(sets) or full[0] <= max(floor[0], 0):
        verdict = "The model is not clearly above its floor, so masking shows nothing. Train longer."
    elif rate is not None:
        kept = KeptOnBoth(_kept(on_text(f"mask{rate}"), full, floor), _kept(on_masked(f"mask{rate}"), full, floor))
        verdict = _verdict(rate, kept)
    return Study(
        metric=metrics.pop() if len(metrics) == 1 else "mean of the tasks' metrics",
        scores={name: float(on_text(name)[0]) for name in names},
        scores_masked={name: float(on_masked(name)[0]) for name in names},
        floor=float(floor[0]),
        baseline=float(mean(lambda each: each.baseline)[0]),
        baseline_whole_text=float(mean(lambda each: each.baseline_whole_text or each.baseline)[0]),
        all_masked=float(mean(lambda each: each.test_time[-1].scores)[0]),
        at_floor=at_floor,
        kept=kept,
        verdict=verdict,
        sets=sets,
        notes=_notes(sets),
    )


def _notes(sets: Mapping[str, StudiedSet]) -> list[str]:
    """Each note once. It names its sets, unless it holds for all of them."""
    notes = dict.fromkeys(note for each in sets.values() for note in each.notes)
    owners = {note: [name for name, each in sets.items() if note in each.notes] for note in notes}
    return [note if len(names) == len(sets) else f"{', '.join(names)}: {note}" for note, names in owners.items()]


def _kept(variant: np.ndarray, full: np.ndarray, floor: np.ndarray) -> Kept:
    share, *resampled = (variant - floor) / np.maximum(full - floor, 1e-9)
    return Kept(float(variant[0] / full[0]), float(share), *np.quantile(resampled, [0.025, 0.975]).tolist())


def _verdict(rate: int, kept: KeptOnBoth) -> str:
    if kept.masked_text.low >= CLOSE:
        reading = "So most of this input is not needed, which is a sign of overinterpretation or of an easy task."
    elif kept.masked_text.high < CLOSE:
        reading = "So it is not within 10% once the floor is counted: the masked words matter."
    else:
        reading = "These test rows cannot tell whether that is within 10%."
    return (
        f"Trained and scored with {rate}% masked, a model keeps {kept.masked_text} of the full model's lead over "
        f"the floor. {reading} Scored on full text it keeps {kept.full_text}."
    )
