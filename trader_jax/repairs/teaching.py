"""Distillation: a student of the user's own architecture learns from a teacher's word vectors and answers."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import related_to
from trader_jax.data.splits import Splits
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.methods.recipes import Recipe, train_recipe
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.remedies.base import TrainingInputs, editable_tokenizer
from trader_jax.repairs.teachers.distillation import DistillationSet, build_distillation_set
from trader_jax.repairs.teachers.pretrained import TeacherEncoder, fine_tune_teacher
from trader_jax.repairs.teachers.tables import taught_table, with_words, words_to_teach
from trader_jax.training.tasks.text_classification import ClassificationTask

# Soft targets regularize by themselves, so a student needs little dropout.
STUDENT_RECIPE = Recipe(adversarial=True, word_dropout=0.0, input_dropout=0.1, adversarial_epsilon=0.15)
# The teacher's vectors should barely move, or words outside the training texts would lose their neighbours.
STUDENT_RECIPE_ON_TEACHER_VECTORS = STUDENT_RECIPE._replace(table_rate_factor=0.5)


@dataclasses.dataclass(frozen=True)
class Teaching:
    """Knowledge from outside the labelled rows: an encoder, unlabelled texts, or both. With neither, it is false."""

    encoder: TeacherEncoder | None = None
    unlabelled_rows: Dataset | None = None

    @property
    def unlabelled(self) -> Sequence[str]:
        return () if self.unlabelled_rows is None else self.unlabelled_rows.texts

    def __bool__(self) -> bool:
        return bool(self.encoder or len(self.unlabelled))

    def distillation_set(
        self, task: ClassificationTask, original: TextProblem, inputs: TrainingInputs, validation: Dataset
    ) -> tuple[DistillationSet, TextModel | None]:
        """Fine-tunes the encoder on `inputs`, and has it label texts. Returns those, and the fine-tuned encoder."""
        problem = original.problem
        template = original.template
        teacher = None
        if self.encoder:
            teacher = fine_tune_teacher(
                self.encoder,
                template.labels,
                inputs.texts,
                inputs.targets,
                problem.options.training.seed,
                problem.progress,
                problem.checkpointer,
            )
        words = []
        # A pre-trained student keeps its own table, which fits its layers.
        if teacher and not problem.start.pretrained:
            can_add_words = editable_tokenizer(template, inputs) is not None
            texts = [*inputs.texts, *self.unlabelled]
            words = words_to_teach(inputs.tokenizer, teacher.model.tokenizer, texts, can_add_words)
        distillation = build_distillation_set(
            teacher,
            task.link,
            len(template.labels),
            train=(inputs.texts, inputs.targets),
            validation=(validation.texts, task.targets(template, validation)),
            unlabelled=self.unlabelled,
            words=words,
            random=problem.schedule.random("lessons"),
        )
        return distillation, task.recipe.tune_thresholds(teacher.model, validation) if teacher else None


NO_TEACHING = Teaching()


def without_held_out(teaching: Teaching, splits: Splits) -> tuple[Teaching, list[str]]:
    """Drops unlabelled texts that are held out, since a student that saw them would score too well. Returns notes."""
    rows = teaching.unlabelled_rows
    if rows is None:
        return teaching, []
    empty = np.array([not text.strip() for text in rows.texts], bool)
    dropped = empty | related_to(rows, [splits.validation, splits.test])
    if not dropped.any():
        return teaching, []
    note = f"{dropped.sum():,} unlabelled rows are left out: they are empty, or related to held-out rows."
    return dataclasses.replace(teaching, unlabelled_rows=rows.take(~dropped)), [note]


def student_problem(
    task: ClassificationTask,
    original: TextProblem,
    inputs: TrainingInputs,
    validation: Dataset,
    distillation: DistillationSet,
) -> TextProblem:
    """The same problem with the teacher's word vectors, and with the texts that it labelled as the training rows."""
    tokenizer = inputs.tokenizer
    table = inputs.table
    if len(distillation.words):
        if editable := editable_tokenizer(original.template, inputs):
            tokenizer, table = with_words(editable, table, distillation.words)
        used = tokenizer.corpus(inputs.texts).used_ids()
        table = taught_table(tokenizer, table, used, distillation.words, distillation.vectors)
    sources = np.zeros(len(distillation.texts), int)
    taught = TrainingInputs(tokenizer, table, distillation.texts, distillation.probabilities, sources)
    return original.with_inputs(taught, task, validation)


def student_recipe(distillation: DistillationSet) -> Recipe:
    """If the encoder does worse than the linear model, its vectors are only a start, and are trained as usual."""
    trusts_vectors = len(distillation.words) > 0 and distillation.linear_share <= 0.5
    return STUDENT_RECIPE_ON_TEACHER_VECTORS if trusts_vectors else STUDENT_RECIPE


def student_steps(problem: Problem) -> int:
    return problem.schedule.steps_or_epochs(4, at_least=1000, at_most=12_000)


def refit_student(problem: Problem, recipe: Recipe, steps: int) -> TableModel:
    """Trains a student on the teacher's targets, and on the validation rows with their own labels."""
    data = problem.data
    targets = data.link.targets(jnp.asarray(data.validation.labels), data.train.labels.shape[1])
    corpus = data.train + data.validation.relabelled(np.asarray(targets))
    return train_recipe(problem, recipe, corpus, steps, "Refitting the student")
