"""What every candidate of `auto` starts from, and what it gives."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Classified, Model, Targets
from trader_jax.repairs.best import Contender, metrics_of
from trader_jax.repairs.causes import FoundCauses
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.repairs.remedy_trials import Remedied
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.distillation import Tutor
from trader_jax.repairs.teachers.teaching import Teaching
from trader_jax.training.tasks.selection import selection_score

_TUTOR_NAMES = {"reference": "the reference model", "teacher": "the teacher", "mixture": "the mixture"}


@dataclasses.dataclass(frozen=True, eq=False)
class RepairedModel:
    """A method's result as a model that reads texts.

    Attributes:
        model: The final model.
        before_refit: The same before it learned the validation rows, or `model` itself if it never did.
        note: What the user should know of it.
    """

    model: Model
    before_refit: Model
    note: str | None = None

    @classmethod
    def of(cls, text_problem: TextProblem, repair: Repair) -> "RepairedModel":
        model = text_problem.text_model(repair)
        before_refit = model
        if repair.used_validation:
            before_refit = dataclasses.replace(model, classifier=repair.without_validation())
        return cls(model, before_refit, repair.details.note)

    @property
    def used_validation(self) -> bool:
        return self.model is not self.before_refit


@dataclasses.dataclass(frozen=True, eq=False)
class RepairState:
    """The state of a repair once the remedies have been tried.

    Attributes:
        subject: The model and its rows.
        found: Its causes.
        remedied: The training rows with the remedies that were kept.
        rows: The rows that choose: the validation rows, and then any that provoke a hidden fault.
        teaching: Knowledge from outside the rows.
        tutor: What a student can learn from.
        strongest: The tutor's model with its scores.
    """

    subject: Subject
    found: FoundCauses
    remedied: Remedied
    rows: Dataset
    teaching: Teaching
    tutor: Tutor | None = None
    strongest: Contender | None = None

    @property
    def has_forced_remedy(self) -> bool:
        return bool(self.remedied.kept & set(self.subject.options.auto.remedies))

    @property
    def seeks_no_cause(self) -> bool:
        return "none" in self.subject.options.auto.remedies

    @property
    def tutor_name(self) -> str:
        assert self.strongest
        return _TUTOR_NAMES[self.strongest.name]

    @property
    def tutor_is_ahead(self) -> bool:
        return bool(self.strongest and selection_score(self.strongest.metrics, self.subject.goal) > self.original_score)

    @property
    def given_inputs(self) -> TrainingInputs:
        return self.subject.training_inputs

    @functools.cached_property
    def original_answers(self) -> Classified:
        """The model's answers for `rows`. The checks have those for the validation rows."""
        held_out = self.found.checked.held_out
        if self.rows is self.subject.validation:
            return Classified(held_out.probabilities, held_out.predicted)
        return self.subject.model.classify(self.rows.texts)

    @functools.cached_property
    def original_metrics(self) -> dict[str, float]:
        return metrics_of(self.subject, self.subject.model, self.rows, self.original_answers.decisions)

    @property
    def original_score(self) -> float:
        return selection_score(self.original_metrics, self.subject.goal)

    @functools.cached_property
    def unchanged(self) -> TextProblem:
        """The network's problem on its own training rows."""
        network = self.subject.network
        assert network
        if self.rows is self.subject.validation:
            return network
        return network.judged_on(self.subject.task, self.rows)

    @functools.cached_property
    def changed(self) -> TextProblem:
        """The network's problem with the remedies applied."""
        return self.problem_of(self.remedied.inputs) if self.remedied.kept else self.unchanged

    def problem_of(self, inputs: TrainingInputs) -> TextProblem:
        assert self.subject.network
        changed = self.subject.network.with_inputs(inputs, self.subject.task, self.rows)
        problem = dataclasses.replace(changed.problem, validation_repeats=self.remedied.validation_repeats)
        return dataclasses.replace(changed, problem=problem)

    def all_rows(self) -> tuple[Sequence[str], Targets]:
        """The remedied training rows, and then the validation rows as often as they are to be learned."""
        subject = self.subject
        inputs = self.remedied.inputs
        repeats = self.remedied.validation_repeats or 1
        targets = subject.task.targets(subject.model, subject.validation)
        texts = [*inputs.texts, *(text for text in subject.validation.texts for _ in range(repeats))]
        return texts, np.concatenate([inputs.targets, targets.repeat(repeats, axis=0)])
