"""What `repair` reports. The fields of `Repaired` are the keys of its result."""

import dataclasses
from collections.abc import Sequence

from trader_jax.checks.findings import Cause
from trader_jax.checks.worse_classes import WorseClass
from trader_jax.diagnosis.pipeline import StateFindings
from trader_jax.repairs.changes import ChangedText, MovedWord
from trader_jax.repairs.comparison import ModelFacts
from trader_jax.repairs.out_of_scope import Declined
from trader_jax.repairs.outcome import Details, RemedyTrial
from trader_jax.repairs.verdict import Seeds
from trader_jax.serial import FLAT
from trader_jax.training.results import (
    Gain,
    RunInfo,
)
from trader_jax.training.tasks.task import Scores


@dataclasses.dataclass(frozen=True)
class IgnoredWords:
    """The old model's scores without the `--ignore_words`. A shortcut in the test texts would help it otherwise."""

    words: Sequence[str]
    before_without_words: Scores


@dataclasses.dataclass(frozen=True)
class NewRows:
    """The two parts of a gain, where the repair had training rows that the given model never saw.

    The parts are None where telling them apart would take another training of a large model, or of the user's own.

    Attributes:
        count: How many such rows there were.
        known: Whether that is certain. For an imported model, `count` is all the training rows.
        retrained: The scores of the given model after plain training on the repair's own rows.
        rows_gain: What that training gave alone.
        method_gain: What the method adds to it, on equal rows.
        method_verdict: The verdict on the latter.
    """

    count: int
    known: bool
    retrained: Scores | None = None
    rows_gain: Gain | None = None
    method_gain: Gain | None = None
    method_verdict: str | None = None


@dataclasses.dataclass(frozen=True)
class TeacherFacts:
    """What the user gave the repair to learn from.

    Attributes:
        name: The encoder that was fine-tuned, or else `reference`.
        test: The fine-tuned encoder's own scores.
        unlabelled_texts: How many of the user's unlabelled texts were used.
    """

    name: str
    test: Scores | None
    unlabelled_texts: int


@dataclasses.dataclass(frozen=True)
class Repaired:
    """The findings of `repair`. `fixed` and `broken` count test texts. Causes and diagnoses use no test rows.

    `verdict` and `gain` are about the repaired model. `best` is the one of `models` that the validation rows chose, and
    `best_gain` its gain over the original. `changes` says in plain words what was done to the repaired model.
    With `declining`, those two count all test rows, and the rest only the rows that have a class. `worse_classes` are
    those of the repaired model, and `best_worse_classes` those of a best model that is a third one.
    """

    method: str
    metric: str
    verdict: str
    gain: Gain
    before: Scores
    after: Scores
    best: ModelFacts
    best_gain: Gain
    models: Sequence[ModelFacts]
    changes: Sequence[str]
    majority: Scores
    tfidf: Scores
    fixed: int
    broken: int
    worse_classes: list[WorseClass]
    causes: Sequence[Cause]
    remedies: Sequence[RemedyTrial]
    repair: Details
    diagnosis: StateFindings | None
    diagnosis_after: StateFindings | None
    moved_words: list[MovedWord]
    examples: list[ChangedText]
    context: RunInfo = dataclasses.field(metadata=FLAT)
    ignored: IgnoredWords | None = None
    new_rows: NewRows | None = None
    seeds: Seeds | None = None
    teacher: TeacherFacts | None = None
    declining: Declined | None = None
    best_worse_classes: list[WorseClass] | None = None
