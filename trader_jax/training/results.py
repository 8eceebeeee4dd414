"""What every command's pipeline returns, and the facts and warnings that all results share."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.embedding import VectorFacts
from trader_jax.data.facts import DataFacts
from trader_jax.data.labels import label_key
from trader_jax.errors import counted
from trader_jax.models.model import Ability, Model
from trader_jax.reference.encoding_cache import Encodings
from trader_jax.serial import FLAT
from trader_jax.training.tasks.scoring import is_correct, paired_gain
from trader_jax.training.tasks.task import Outcomes, Scores
from trader_jax.training.tasks.text_classification import ClassificationTask

Findings = TypeVar("Findings", covariant=True)
# The user is warned if another order of the labels would raise the accuracy by this much.
LABEL_ORDER_MARGIN = 0.15


@dataclasses.dataclass(frozen=True)
class CommandOutput(Generic[Findings]):
    """What a command's pipeline returns.

    Attributes:
        findings: A frozen dataclass, whose fields are the keys of `result.json`.
        model: The model that was made or examined.
        tables: Rows that are too many for `result.json`, as dataclasses or mappings, by their file's name.
        teacher: A fine-tuned teacher, which is saved beside the model.
        reference: The reference model of a check or a repair.
        best: The best model of any kind that a repair found, which is saved beside the model too.
        encodings: The vectors of a check's texts, for a repair to reuse.
    """

    findings: Findings
    model: Model | None = None
    tables: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    teacher: Model | None = None
    reference: Model | None = None
    best: Model | None = None
    encodings: Encodings | None = None


@dataclasses.dataclass(frozen=True)
class RunInfo:
    """What was run, and on what. `skipped` names each step that the model could not take, with the reason."""

    labels: tuple[str, ...]
    model: Mapping[str, Any]
    data: DataFacts
    notes: tuple[str, ...]
    skipped: Mapping[str, str]
    thresholds: tuple[float, ...] | None = None
    vectors: VectorFacts | None = None


@dataclasses.dataclass(frozen=True)
class Gain:
    """The change in the main metric as `value`, with its 95% interval, and the change in accuracy."""

    accuracy: float
    low: float | None
    high: float | None
    value: float | None = None


@dataclasses.dataclass(frozen=True)
class AuditScores:
    """Scores at the masking `rate`, if any. `accuracy` repeats the main score, whatever the task's metric is."""

    scores: Scores = dataclasses.field(metadata=FLAT)
    accuracy: float
    rate: float | None = None


def describe_run(
    model: Model,
    data: Dataset,
    notes: Iterable[str],
    *,
    truncated: int = 0,
    splits: Mapping[str, int] | None = None,
    vectors: VectorFacts | None = None,
    skipped: Mapping[str, str] | None = None,
) -> RunInfo:
    """Describes a run. Adds notes on the model's origin, on renamed labels and on truncated texts."""
    notes = [*model.origin.get("notes", ()), *notes, *_label_mapping(model, data)]
    if truncated:
        notes.append(f"{counted(truncated, 'text was', 'texts were')} cut to the length that the model reads.")
    facts = DataFacts.of(data, truncated=truncated, splits=splits)
    return RunInfo(
        model.labels, model.describe(), facts, tuple(notes), skipped or {}, model.thresholds or None, vectors
    )


def gain_between(task: ClassificationTask, before: Outcomes, after: Outcomes, rows: Dataset) -> Gain:
    """The change from one model to another on the same rows."""
    value, low, high = paired_gain(task, before, after, rows)
    return Gain(float(np.mean(is_correct(after).astype(int) - is_correct(before))), low, high, value)


def count_truncated(model: Model, *parts: Dataset) -> int:
    """How many of the texts the model does not read to their end. It is 0 if the tokenizer is not known."""
    if model.lacks(Ability.VECTORS):
        return 0
    tokenizer = model.require_network(Ability.VECTORS).tokenizer
    return sum(tokenizer.is_truncated(text) for rows in parts for text in rows.texts)


def unknown_word_warnings(model: Model, **splits: Dataset) -> list[str]:
    """Warns of each split whose words the model mostly does not know."""
    if model.lacks(Ability.VECTORS):
        return []
    tokenizer = model.require_network(Ability.VECTORS).tokenizer
    return [note for name, rows in splits.items() for note in tokenizer.unknown_words_notes(rows.texts, name)]


def label_order_warning(model: Model, scores: Scores) -> list[str]:
    """Warns when an imported model would score far better with its labels in another order."""
    if scores.confusion is None or model.record.trained:
        return []
    matrix = np.array(scores.confusion)
    if not matrix.any():
        return []  # No reply was a label.
    given, predicted = linear_sum_assignment(matrix, maximize=True)
    best = matrix[given, predicted].sum() / matrix.sum()
    current = matrix.trace() / matrix.sum()
    majority = matrix.sum(axis=1).max() / matrix.sum()
    # A model that always gives one answer is no evidence of a wrong order.
    if best < max(current, majority) + LABEL_ORDER_MARGIN:
        return []
    order = ",".join(model.labels[label] for label in given[np.argsort(predicted)])
    return [
        f"The labels may be in the wrong order: accuracy is {current:.1%}, and would be {best:.1%} if the model's "
        f"outputs were {order}. Name them in their true order with --labels, or with labels= in wrap."
    ]


def _label_mapping(model: Model, data: Dataset) -> list[str]:
    """A note on the data's labels that were matched to other names in the model."""
    known = set(map(label_key, model.labels))
    names = sorted({name for label in set(data.labels) for name in names_in(label) if label_key(name) not in known})
    if not (names and data.classes):
        return []
    numbers = model.classes([(name,) for name in names])
    if model.multi_label:
        numbers = numbers.argmax(axis=1)
    pairs = ", ".join(f"{name} is {model.labels[number]}" for name, number in zip(names, numbers, strict=True))
    return [f"Labels were matched to the model's own: {pairs}."]
