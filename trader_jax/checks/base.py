"""The interface of every check: `Evidence` goes in, `Findings` come out."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.chance import excess, lower_in_group
from trader_jax.checks.wording import WordIndex
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability, Model
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT, HIDDEN
from trader_jax.stats.resampling import Resampler

# One check may report a cause that is not there in this share of runs, whatever number of things it looks at.
FALSE_ALARMS = 0.02
MOST_EXAMPLES = 5
MOST_DIAGNOSED_CLASSES = 500

SentenceEncoder = Callable[[Sequence[str]], Float[np.ndarray, "texts dim"] | None]


@dataclasses.dataclass(frozen=True)
class Example:
    """A row that shows a cause.

    Attributes:
        text: The row's text.
        label: Its label.
        prediction: The model's answer.
        split: `train`, or `validation` for an examined row that the model has not seen.
        location: Where the user finds it.
        note: What to notice, such as "Without 'garden': negative".
    """

    text: str
    label: str
    prediction: str
    split: str
    location: RowLocation = dataclasses.field(metadata=FLAT)
    note: str = ""

    @property
    def row(self) -> int:
        return self.location.row


@dataclasses.dataclass(frozen=True, eq=False)
class Scored:
    """Labelled rows with the model's answers.

    Attributes:
        model: The model that answered.
        data: The rows.
        split: `train` or `validation`.
        classes: Each row's class, as a number in `model.labels`. For a multi-label model, a row of zeros and ones.
        probabilities: The model's probabilities.
        predicted: The model's own answers, in the form of `classes`.
        copied: Which rows are copies or near copies of training rows, where that is known.
    """

    model: Model
    data: Dataset
    split: str
    classes: Int[np.ndarray, "rows *labels"]
    probabilities: Float[np.ndarray, "rows labels"]
    predicted: Int[np.ndarray, "rows *labels"]
    copied: Bool[np.ndarray, " rows"] | None = None

    @classmethod
    def of(cls, model: Model, data: Dataset, split: str) -> "Scored":
        classes = model.classes(data.labels)
        classified = model.classify(data.texts)
        return cls(model, data, split, classes, classified.probabilities, classified.decisions)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def resampler(self) -> Resampler:
        return resampler_of(self.data)

    @functools.cached_property
    def wrong(self) -> Bool[np.ndarray, " rows"]:
        """A multi-label row is wrong if any of its labels is."""
        return differ(self.predicted, self.classes)

    @functools.cached_property
    def has_label(self) -> Bool[np.ndarray, "rows labels"]:
        return marks(self.model, self.classes)

    @functools.cached_property
    def gets_label(self) -> Bool[np.ndarray, "rows labels"]:
        return marks(self.model, self.predicted)

    @functools.cached_property
    def strata(self) -> Int[np.ndarray, " rows"]:
        """Rows are compared within their class, and copies with copies. Several labels go by their number."""
        classes = self.classes.sum(axis=1) if self.model.multi_label else self.classes
        return 2 * classes + (0 if self.copied is None else self.copied)

    @functools.cached_property
    def wording(self) -> WordIndex:
        return WordIndex(self.data.texts)

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, " rows"]:
        """The probability of the answer. For a multi-label model, that of its least certain decision."""
        if self.model.multi_label:
            return np.where(self.predicted, self.probabilities, 1 - self.probabilities).min(axis=1)
        return self.probabilities[np.arange(len(self)), self.predicted]

    def fails_more(self, group: Bool[np.ndarray, " rows"], level: float) -> bool:
        """Whether a group does worse than the other rows of its classes, at this level of significance.

        If Fisher's test of the errors is borderline, the probabilities are rank-tested, which needs fewer rows.
        """
        effect = self.design_effect(group)
        p = excess(self.wrong, group, self.strata, effect).p
        if not level < p <= FALSE_ALARMS:
            return p <= level
        return lower_in_group(-self._distance_from_label, group, self.strata, effect) <= level / 2

    def design_effect(self, group: Bool[np.ndarray, " rows"]) -> float:
        """How many rows are worth one independent row, when the errors in a group are compared with the others."""
        if self.resampler.is_independent or group.all() or not group.any():
            return 1.0
        weights = np.where(group, 1 / group.sum(), -1 / (~group).sum())
        return self.resampler.design_effect(weights * (self.wrong - self.wrong.mean()))

    @functools.cached_property
    def _distance_from_label(self) -> Float[np.ndarray, " rows"]:
        return np.abs(self.has_label - self.probabilities).sum(axis=1)

    def take(self, rows: Int[np.ndarray, " some"]) -> "Scored":
        return Scored(
            self.model,
            self.data.take(rows),
            self.split,
            self.classes[rows],
            self.probabilities[rows],
            self.predicted[rows],
        )

    def rescored(self, rows: Int[np.ndarray, " some"], texts: Sequence[str]) -> "Scored":
        """These rows, with the model's answers for other texts in their place."""
        classified = self.model.classify(texts)
        return dataclasses.replace(
            self.take(rows), probabilities=classified.probabilities, predicted=classified.decisions
        )

    def example(self, row: int, note: str = "") -> Example:
        label, prediction = (answer_name(self.model, each[row]) for each in (self.classes, self.predicted))
        text = self.data.texts[row].replace(PAIR_MARK, "\n")
        return Example(text, label, prediction, self.split, self.data.location(row), note)

    def answer(self, row: int) -> str:
        return answer_name(self.model, self.predicted[row])

    def examples(self, rows: Int[np.ndarray, " some"]) -> tuple[Example, ...]:
        """The few of these rows about which the model is surest."""
        surest = rows[np.argsort(-self.confidence[rows], kind="stable")]
        return tuple(self.example(row) for row in surest[:MOST_EXAMPLES].tolist())


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """All that a check may look at. It holds no test rows.

    Attributes:
        model: The model under examination.
        held_out: Rows that it was not trained on. Their errors are the ones to explain.
        train: The rows that it was trained on, where they are known.
        teacher: Gives sentence vectors from a pre-trained encoder, where the user named one.
        validation_given: Whether the user supplied `held_out` as a split of its own, which may be cleaner than `train`.
        seed: Fixes all randomness.
        progress: Told how long work stands.
    """

    model: Model
    held_out: Scored
    train: Scored | None = None
    teacher: SentenceEncoder | None = None
    validation_given: bool = False
    seed: int = 0
    progress: Progress = silent

    def random(self) -> np.random.Generator:
        """A fresh generator, so that no check's draws depend on another's."""
        return np.random.default_rng(self.seed)


class Depth(enum.IntEnum):
    """A root precedes all reading: where a text is from, or is cut. A broad cause touches every miss of a class, and
    a symptom says only where errors lie."""

    ROOT = 0
    USUAL = 1
    BROAD = 2
    SYMPTOM = 3


@dataclasses.dataclass(frozen=True)
class Cause:
    """A claim that some errors come from one thing.

    Attributes:
        kind: The name of the check that found it.
        summary: One or two plain sentences.
        errors: An estimate of the held-out errors that it accounts for: the excess over a control, and not every
            error that it touches. Causes are ranked by it.
        items: What it is about, worst first: words, classes, slices or rows.
        remedy: What to do, in a sentence or two.
        evidence: How it was confirmed, in a sentence for each item or one for all.
        examples: A few rows that show it.
        rows: The places, in `Evidence.held_out`, of the errors that it touches. They may be more than `errors`.
        hidden: The part of `errors` that the held-out rows do not show, and as many new texts would. A leak hides
            errors, and so does a shortcut that those rows share.
        depth: Decides which of two causes gets the errors that they share.
        holds: For a slice, which of any rows are in it.
    """

    kind: str
    summary: str
    errors: float
    items: tuple[str, ...]
    remedy: str
    evidence: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()
    rows: tuple[int, ...] = dataclasses.field(default=(), metadata=HIDDEN)
    hidden: float = 0.0
    depth: Depth = dataclasses.field(default=Depth.USUAL, metadata=HIDDEN)
    holds: Callable[[Scored], Bool[np.ndarray, " rows"]] | None = dataclasses.field(default=None, metadata=HIDDEN)


@dataclasses.dataclass(frozen=True)
class Measurement:
    """A figure that is shown even when nothing is wrong. `name` is its key in results, `sentence` says it in words."""

    name: str
    value: float
    sentence: str


@dataclasses.dataclass(frozen=True, eq=False)
class LabelDoubts:
    """How doubtful each label of one split is.

    Attributes:
        rows: The rows, with their given labels.
        suggested: The likeliest class of each, as a number in `model.labels`.
        doubt: From 0 to 1.
        flagged: Whether the label is probably wrong.
    """

    rows: Scored
    suggested: Int[np.ndarray, " rows"]
    doubt: Float[np.ndarray, " rows"]
    flagged: Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Findings:
    """What a check gives. With no causes, it found nothing. `skipped` is the reason why it could not run."""

    causes: tuple[Cause, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    label_doubts: tuple[LabelDoubts, ...] = ()
    skipped: str | None = None


@dataclasses.dataclass(frozen=True)
class Check:
    """One way to find causes.

    Attributes:
        kind: The kind of cause that it finds.
        find: The check itself.
        needs: What the model must be able to do, beyond giving probabilities.
        multi_label: Whether it can take a multi-label model.
    """

    kind: str
    find: Callable[[Evidence], Findings]
    needs: Ability | None = None
    multi_label: bool = False

    def run(self, evidence: Evidence) -> Findings:
        if self.needs and (reason := evidence.model.lacks(self.needs)):
            return Findings(skipped=reason)
        if evidence.model.multi_label and not self.multi_label:
            return Findings(skipped="This check needs a model that gives one class for a text.")
        return self.find(evidence)


def differ(
    first: Int[np.ndarray, "rows *labels"], second: Int[np.ndarray, "rows *labels"]
) -> Bool[np.ndarray, " rows"]:
    unequal = first != second
    return unequal.any(axis=1) if unequal.ndim > 1 else unequal


def marks(model: Model, answers: Int[np.ndarray, "rows *labels"]) -> Bool[np.ndarray, "rows labels"]:
    return answers.astype(bool) if model.multi_label else answers[:, None] == np.arange(len(model.labels))


def cannot_diagnose(model: Model) -> str | None:
    """Why a check leaves out the trace analysis, whose memory grows with the square of the classes, or None."""
    if len(model.labels) > MOST_DIAGNOSED_CLASSES:
        return f"With over {MOST_DIAGNOSED_CLASSES} classes it needs much memory. The command diagnose runs it."
    return model.lacks(Ability.STATES)


def can_ignore(model: Model) -> bool:
    """Whether `repair --ignore_words` takes this model. A wrapped one goes on reading through the user's own code."""
    return model.can(Ability.RETOKENIZING)


def answer_name(model: Model, answer: Int[np.ndarray, "*labels"]) -> str:
    """A class's name, or the names of several labels with | between them."""
    if model.multi_label:
        return "|".join(model.labels[label] for label in np.flatnonzero(answer))
    return model.labels[int(answer)]
