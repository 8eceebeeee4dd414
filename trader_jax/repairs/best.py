"""Chooses the best model of any kind: the repaired one, the reference model, a teacher, or a mixture."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.data.dataset import Dataset
from trader_jax.models.mixture import MIXTURE, Mixture
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.reference.classifier import REFERENCE, ReferenceClassifier
from trader_jax.repairs.remedied_reference import RemediedReference
from trader_jax.repairs.search import Attempt, Candidate, search
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.thresholds import adjust_logits, best_offsets, has_adjustable_logits
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.selection import best_thresholds

REPAIRED = "repaired"
TEACHER = "teacher"

Probabilities = Float[np.ndarray, "texts labels"]


@dataclasses.dataclass(frozen=True, eq=False)
class Contender:
    """A model that could be the best.

    Attributes:
        name: Its key in results.
        model: The model as it is before it sees any validation row.
        probabilities: Its answers for the rows that choose.
        metrics: Its scores on them.
        finish: Gives its final form, which may have learned the validation rows. It is computed once.
        penalty: As that of a `Candidate`.
    """

    name: str
    model: Model
    probabilities: Probabilities
    metrics: dict[str, float]
    finish: Callable[[], Model]
    penalty: float = 0.0


def best_of(contenders: Sequence[Contender], goal: str, rows: int) -> Contender:
    """The one that `search` prefers."""

    def candidate(each: Contender) -> Candidate[Contender]:
        return Candidate(each.name, "", lambda: Attempt(each.metrics, lambda: each), each.penalty)

    return search(list(map(candidate, contenders)), goal, rows).attempt.finish()


def metrics_of(subject: Subject, model: Model, rows: Dataset, decisions: np.ndarray) -> dict[str, float]:
    return subject.task.metrics(stack_outcomes(subject.task.targets(model, rows), decisions))


def reference_contender(
    subject: Subject, reference: RemediedReference, rows: Dataset, validation_repeats: int | None
) -> Contender:
    """`rows` begin with the validation rows. With `validation_repeats`, the final model learns those too."""
    assert reference.checked.reference
    plain = reference.classifier()
    known = reference.model.probabilities(reference.checked.reference.held_out_rows)
    probabilities = np.concatenate([known, plain.probabilities(rows.texts[len(known) :])])
    offsets, thresholds, probabilities = _tuned_decisions(subject, rows, probabilities)

    def tuned(model: ReferenceClassifier) -> ReferenceClassifier:
        return dataclasses.replace(model.with_offsets(offsets), thresholds=thresholds)

    model = tuned(plain)

    @functools.cache
    def finish() -> Model:
        if not validation_repeats:
            return model
        refitted = dataclasses.replace(reference, model=reference.with_validation_rows(validation_repeats))
        return tuned(refitted.classifier())

    return Contender(
        REFERENCE, model, probabilities, metrics_of(subject, model, rows, model.decide(probabilities)), finish
    )


def teacher_contender(subject: Subject, teacher: TextModel, rows: Dataset) -> Contender:
    probabilities = teacher.probabilities(rows.texts)
    offsets, thresholds, tuned = _tuned_decisions(subject, rows, probabilities)
    if offsets.any() and has_adjustable_logits(teacher.classifier, len(offsets)):
        teacher = teacher.retrained(adjust_logits(teacher.classifier, 1.0, offsets))
        probabilities = tuned
    model = dataclasses.replace(teacher, thresholds=thresholds)
    return Contender(
        TEACHER, model, probabilities, metrics_of(subject, model, rows, model.decide(probabilities)), lambda: model
    )


def mixture_contender(subject: Subject, members: Sequence[Contender], rows: Dataset) -> Contender:
    probabilities = np.mean([member.probabilities for member in members], axis=0)
    thresholds: tuple[float, ...] = ()
    if subject.model.multi_label:
        thresholds = best_thresholds(probabilities, subject.task.targets(subject.model, rows))
    model = Mixture.of([member.model for member in members], thresholds)
    metrics = metrics_of(subject, model, rows, model.decide(probabilities))
    finish = functools.cache(lambda: Mixture.of([member.finish() for member in members], thresholds))
    return Contender(MIXTURE, model, probabilities, metrics, finish)


def _tuned_decisions(
    subject: Subject, rows: Dataset, probabilities: Probabilities
) -> tuple[Float[np.ndarray, " labels"], tuple[float, ...], Probabilities]:
    """The logits' offsets that suit the goal, any multi-label thresholds, and the probabilities with those offsets."""
    labels = subject.task.targets(subject.model, rows)
    offsets = np.zeros(probabilities.shape[1])
    if subject.model.multi_label:
        return offsets, best_thresholds(probabilities, labels), probabilities
    if subject.goal == "accuracy":
        return offsets, (), probabilities
    logits = np.log(probabilities + 1e-30)
    sizes = np.bincount(subject.task.targets(subject.model, subject.train), minlength=len(offsets))
    offsets = best_offsets(logits, labels, sizes, subject.goal)
    return offsets, (), subject.task.link.probabilities(logits + offsets)
