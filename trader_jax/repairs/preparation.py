"""Builds the `Problem` that repair methods take from a model and labelled texts, and wraps their results as models."""

import dataclasses
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.embedding import VectorFacts
from trader_jax.data.tokenizer import normalize
from trader_jax.errors import UserError, quoted
from trader_jax.models.building import ModelSpec
from trader_jax.models.inference import outputs
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem, StartingPoint
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.adversarial_vectors import train_adversarial_tables
from trader_jax.training.plain import TrainingData
from trader_jax.training.schedule import is_pretrained
from trader_jax.training.tasks.losses import Softmax
from trader_jax.training.tasks.selection import best_thresholds
from trader_jax.training.tasks.task import encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask


@dataclasses.dataclass(frozen=True)
class TextProblem:
    """A problem, which knows only token ids, together with what is needed to read texts.

    Attributes:
        template: The user's model, or an untrained one. Repaired models take its tokenizer and labels.
        vectors: Where a new model's word vectors came from.
        notes: What the user should know about them.
    """

    template: TextModel
    problem: Problem
    vectors: VectorFacts | None = None
    notes: tuple[str, ...] = ()

    def text_model(self, repair: Repair) -> TextModel:
        """A method's network as a model that reads texts."""
        return dataclasses.replace(
            self.template.retrained(repair.model), thresholds=tune_thresholds(self.problem, repair)
        )

    def training_inputs(self, train: Dataset) -> TrainingInputs:
        """What the model is trained on before a remedy (a fix for one cause of errors) edits it."""
        table = np.asarray(self.problem.start.table)
        targets = self.problem.data.train.labels
        return TrainingInputs(self.template.tokenizer, table, train.texts, targets, np.arange(len(train)))

    def with_inputs(self, inputs: TrainingInputs, task: ClassificationTask, validation: Dataset) -> Self:
        """The same problem with another tokenizer, table and training rows."""
        assert inputs.tokenizer is not None and inputs.table is not None
        added_vectors = inputs.table[self.template.classifier.words :]
        network = self.template.classifier.with_table(inputs.table)
        template = dataclasses.replace(
            self.template,
            classifier=network,
            tokenizer=inputs.tokenizer,
            first_table=np.concatenate([self.template.original_table, added_vectors]),
        )
        start = dataclasses.replace(
            self.problem.start,
            table=inputs.table,
            network=None if self.problem.start.network is None else network,
            unsupervised_table=None,
        )
        train = inputs.tokenizer.corpus(inputs.texts).relabelled(inputs.targets)
        problem = dataclasses.replace(
            self.problem,
            start=start,
            data=TrainingData(train, encode_rows(task, template, validation), self.problem.data.link),
            options=self.problem.options.with_seed_offset(inputs.seed_offset),
        )
        return dataclasses.replace(self, template=template, problem=problem)

    def judged_on(self, task: ClassificationTask, rows: Dataset) -> Self:
        """The same problem with other validation rows. The networks that were trained for it stay."""
        data = dataclasses.replace(self.problem.data, validation=encode_rows(task, self.template, rows))
        problem = dataclasses.replace(self.problem, data=data)
        problem.cache.update(self.problem.cache)
        return dataclasses.replace(self, problem=problem)

    def ignoring(self, words: Sequence[str], task: ClassificationTask, train: Dataset, validation: Dataset) -> Self:
        """The same problem for a model whose tokenizer skips these words."""
        _check_ignorable(self.template, words, train)
        tokenizer = self.template.tokenizer
        start = self.problem.start
        # Their vectors are reset too, since an embedding table may be exported without the tokenizer.
        ignored = set(map(normalize, words))
        rows = [token for token, word in tokenizer.whole_words().items() if normalize(word) in ignored]
        table = np.array(start.table if start.unsupervised_table is None else start.unsupervised_table)
        table[rows] = table.mean(axis=0)

        template = dataclasses.replace(self.template, tokenizer=tokenizer.ignoring(words))
        problem = self.problem.with_edited_texts(
            table, encode_rows(task, template, train), encode_rows(task, template, validation)
        )
        if start.unsupervised_table is not None:
            problem = train_table_adversarially(problem)
        return dataclasses.replace(self, template=template, problem=problem)


def prepare(
    task: ClassificationTask,
    start: Model | ModelSpec,
    train: Dataset,
    validation: Dataset,
    options: MethodOptions,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> TextProblem:
    """Sets up the repair of a trained model, or of a new RNN that is built from a `ModelSpec`."""
    advance = progress("Reading texts and vectors", 1)
    if isinstance(start, ModelSpec):
        built = task.recipe.new_model(start, train)
        network = cast(RNNClassifier, built.model.classifier)
        data = TrainingData(
            encode_rows(task, built.model, train), encode_rows(task, built.model, validation), task.link
        )
        untrained = StartingPoint(network.architecture, np.asarray(network.table[...]))
        problem = Problem(untrained, data, options, progress, checkpointer)
        if start.adversarial:
            problem = train_table_adversarially(problem)
        template = dataclasses.replace(built.model, classifier=network.with_table(problem.start.table))
        text_problem = TextProblem(template, problem, built.vectors, built.notes)
    else:
        model = start.require_network()
        data = TrainingData(encode_rows(task, model, train), encode_rows(task, model, validation), task.link)
        trained = StartingPoint.of(model.classifier, imported=bool(model.origin), pretrained=is_pretrained(model))
        text_problem = TextProblem(model, Problem(trained, data, options, progress, checkpointer))
    advance(1)
    return text_problem


def tune_thresholds(problem: Problem, repair: Repair) -> tuple[float, ...]:
    """For multi-label data, each label's best threshold on the validation rows. For other data there are none."""
    data = problem.data
    if isinstance(data.link, Softmax):
        return ()
    probabilities = data.link.probabilities(outputs(repair.without_validation(), data.validation))
    return tuple(map(float, best_thresholds(probabilities, data.validation.labels)))


def train_table_adversarially(problem: Problem) -> Problem:
    """The same problem, starting from word vectors that were trained on its training rows."""
    start = problem.start
    logits = start.rnn_architecture.outputs
    (table,) = train_adversarial_tables(start.table, logits, [problem.data.train], problem.schedule, problem.trainer)
    return dataclasses.replace(problem, start=dataclasses.replace(start, table=table, unsupervised_table=start.table))


def _check_ignorable(model: TextModel, words: Sequence[str], train: Dataset) -> None:
    if model.lacks(Ability.RETOKENIZING):
        raise UserError(
            "--ignore_words changes the tokenizer, and a wrapped model keeps its own. Remove the words in your "
            "`encode` function instead, and repair the model with that."
        )
    phrases = [word for word in words if len(model.words(word)) != 1]
    if phrases:
        raise UserError(f"--ignore_words takes single words, and the model does not read {quoted(phrases)} as one.")
    known = {normalize(word) for text in train.texts for word in model.words(text)}
    absent = set(map(normalize, words)) - known
    if absent:
        raise UserError(f"--ignore_words: no training text has {quoted(sorted(absent))}.")
