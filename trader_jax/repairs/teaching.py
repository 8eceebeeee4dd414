"""A student of the user's own architecture, which learns from a teacher's table and from its answers."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import related_to
from trader_jax.data.splits import Splits
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.aimed.base import Setup, own_tokenizer
from trader_jax.repairs.attempts import Recipe
from trader_jax.repairs.preparation import Prepared
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.recipes import train_recipe
from trader_jax.repairs.teachers.lessons import Lessons, prepare_lessons
from trader_jax.repairs.teachers.pretrained import Encoder, FineTuned
from trader_jax.repairs.teachers.tables import taught_table, with_words, words_to_teach
from trader_jax.training.tasks.labelling import Labelling

# A teacher's answers need little dropout. Its table has to stay put, or words in no lesson lose their neighbours.
ON_OWN_TABLE = Recipe(push=True, word_dropout=0.0, input_dropout=0.1, push_length=0.15)
ON_TAUGHT_TABLE = ON_OWN_TABLE._replace(table_speed=0.5)
EPOCHS, FEWEST_STEPS, MOST_STEPS = 4, 1000, 12_000


@dataclasses.dataclass(frozen=True)
class Teaching:
    """Knowledge from outside the labelled rows: an encoder, unlabelled texts, or both."""

    encoder: Encoder | None = None
    unlabelled_rows: Dataset | None = None

    @property
    def unlabelled(self) -> Sequence[str]:
        return () if self.unlabelled_rows is None else self.unlabelled_rows.texts

    def __bool__(self) -> bool:
        return bool(self.encoder or len(self.unlabelled))

    def lessons(
        self, task: Labelling, prepared: Prepared, setup: Setup, validation: Dataset
    ) -> tuple[Lessons, TextModel | None]:
        """The lessons, and the fine-tuned encoder. It sees the setup's rows alone, so validation rows can judge."""
        problem, reader, teacher, words = prepared.problem, prepared.reader, None, []
        if self.encoder:
            long_work = problem.options.seed, problem.progress, problem.checkpointer
            teacher = FineTuned.of(self.encoder, reader.labels, setup.texts, setup.targets, *long_work)
        # A pre-trained student's table fits its layers, and is worth more than the teacher's.
        if teacher and not problem.pretrained:
            growing = own_tokenizer(reader, setup) is not None
            words = words_to_teach(setup.tokenizer, teacher.model.tokenizer, [*setup.texts, *self.unlabelled], growing)
        rows = (setup.texts, setup.targets), (validation.texts, task.targets(reader, validation))
        random = problem.random("lessons")
        lessons = prepare_lessons(teacher, task.link, len(reader.labels), *rows, self.unlabelled, words, random)
        return lessons, task.tuned(teacher.model, validation) if teacher else None


NO_TEACHING = Teaching()


def without_held_out(teaching: Teaching, splits: Splits) -> tuple[Teaching, list[str]]:
    """A student that met the held-out texts, even without their labels, would be flattered by them."""
    rows = teaching.unlabelled_rows
    if rows is None:
        return teaching, []
    empty = np.array([not text.strip() for text in rows.texts], bool)
    dropped = empty | related_to(rows, [splits.validation, splits.test])
    if not dropped.any():
        return teaching, []
    note = f"{dropped.sum():,} unlabelled rows are left out: they are empty, or related to held-out rows."
    return dataclasses.replace(teaching, unlabelled_rows=rows.take(~dropped)), [note]


def student_of(task: Labelling, prepared: Prepared, setup: Setup, validation: Dataset, lessons: Lessons) -> Prepared:
    """The same job with the teacher's table, and with the lessons as its training rows."""
    tokenizer, table = setup.tokenizer, setup.table
    if len(lessons.words):
        if growing := own_tokenizer(prepared.reader, setup):
            tokenizer, table = with_words(growing, table, lessons.words)
        table = taught_table(tokenizer, table, tokenizer.corpus(setup.texts).used_ids(), lessons.words, lessons.vectors)
    sources = np.zeros(len(lessons.texts), int)
    return prepared.set_up(Setup(tokenizer, table, lessons.texts, lessons.probabilities, sources), task, validation)


def train_student(problem: Problem, lessons: Lessons, with_validation: bool = False) -> TableModel:
    """Trains on the lessons, and if asked on the validation rows with their own labels."""
    corpus, validation = problem.train, problem.validation
    if with_validation:
        marks = problem.link.targets(jnp.asarray(validation.labels), corpus.labels.shape[1])
        corpus += validation.relabelled(np.asarray(marks))
    usual = problem.steps if problem.pretrained else problem.epochs_in_steps(EPOCHS, FEWEST_STEPS, MOST_STEPS)
    stage = "Refitting the student" if with_validation else "Teaching the student"
    # An encoder that knows less than the linear model gives a table that is only a start.
    recipe = ON_TAUGHT_TABLE if len(lessons.words) and lessons.linear_share <= 0.5 else ON_OWN_TABLE
    return train_recipe(problem, recipe, corpus, problem.options.steps or usual, stage)
