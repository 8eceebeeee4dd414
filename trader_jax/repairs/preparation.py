"""From rows and a model to the `Problem` that repair methods solve. No test row comes this way."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.embedding import VectorFacts
from trader_jax.data.groups import joint_resampler
from trader_jax.data.tokenizer import normalize
from trader_jax.errors import UserError, quoted
from trader_jax.models.building import ModelSpec
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.aimed.base import Setup
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.tasks.labelling import Labelling


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A problem, and the model whose tokenizer and labels its networks share: the given one, or an untrained one."""

    reader: TextModel
    problem: Problem
    vectors: VectorFacts | None = None
    notes: tuple[str, ...] = ()

    def model_of(self, repair: Repair) -> TextModel:
        """A method's network as a model of texts."""
        return dataclasses.replace(self.reader.retrained(repair.model), thresholds=self.problem.thresholds(repair))

    def setup(self, train: Dataset) -> Setup:
        """How the model is trained before any aimed remedy."""
        table = np.asarray(self.problem.vectors)
        return Setup(self.reader.tokenizer, table, train.texts, self.problem.train.labels, np.arange(len(train)))

    def set_up(self, setup: Setup, task: Labelling, validation: Dataset) -> "Prepared":
        """The same job, read and trained as `setup` says."""
        first, added = self.reader.original_table, setup.table[self.reader.classifier.words :]
        network = self.reader.classifier.with_table(setup.table)
        reader = dataclasses.replace(
            self.reader, classifier=network, tokenizer=setup.tokenizer, first_table=np.concatenate([first, added])
        )
        problem = dataclasses.replace(
            self.problem,
            table=setup.table,
            train=setup.tokenizer.corpus(setup.texts).relabelled(setup.targets),
            validation=task.corpus(reader, validation),
            options=dataclasses.replace(self.problem.options, seed=(self.problem.options.seed + setup.seed) % 2**31),
            given=None if self.problem.given is None else network,
            adversarial_table=False,
            resampler=None,
        )
        return dataclasses.replace(self, reader=reader, problem=problem)

    def ignoring(self, words: Sequence[str], task: Labelling, train: Dataset, validation: Dataset) -> "Prepared":
        """The same problem for a model that never reads these words, and is trained without them."""
        if self.reader.lacks(Ability.RETOKENIZING):
            raise UserError(
                "--ignore_words changes the tokenizer, and a wrapped model keeps its own. Remove the words in your "
                "`encode` function instead, and repair the model with that."
            )
        tokenizer, ignored = self.reader.tokenizer, set(map(normalize, words))
        if several := [word for word in words if len(self.reader.words(word)) != 1]:
            raise UserError(f"--ignore_words takes single words, and the model does not read {quoted(several)} as one.")
        if absent := ignored - {normalize(word) for text in train.texts for word in self.reader.words(text)}:
            raise UserError(f"--ignore_words: no training text has {quoted(sorted(absent))}.")
        # The rows are blanked too, for the sake of exported tables, which go without the tokenizer.
        table = np.array(self.problem.table)
        table[[token for token, word in tokenizer.whole_words().items() if normalize(word) in ignored]] = table.mean(0)
        reader = dataclasses.replace(self.reader, tokenizer=tokenizer.ignoring(words))
        problem = self.problem.with_texts(table, task.corpus(reader, train), task.corpus(reader, validation))
        return dataclasses.replace(self, reader=reader, problem=problem)


def trainable(model: Model) -> TextModel:
    """The model, if its weights can be trained."""
    if reason := model.lacks(Ability.TRAINING):
        why = " ".join(model.origin.get("notes", ()))
        raise UserError(f"{reason} It can be checked, explained and audited. {why}".strip())
    return model  # type: ignore[return-value]


def prepare(
    task: Labelling,
    start: Model | ModelSpec,
    train: Dataset,
    validation: Dataset,
    options: MethodOptions,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> Prepared:
    """Sets up the repair of a model, or of a new RNN that is built from `ModelSpec`."""
    advance = progress("Reading texts and vectors", 1)
    shared: dict[str, Any] = {"options": options, "link": task.link, "progress": progress, "checkpointer": checkpointer}
    if isinstance(start, ModelSpec):
        built = task.new_model(start, train)
        network = cast(RNNClassifier, built.model.classifier)
        corpora = task.corpus(built.model, train), task.corpus(built.model, validation)
        table = np.asarray(network.table[...])
        problem = Problem(
            network.architecture,
            table,
            *corpora,
            adversarial_table=start.adversarial,
            resampler=joint_resampler([train, validation]),
            **shared,
        )
        reader = dataclasses.replace(built.model, classifier=network.with_table(problem.vectors))
        prepared = Prepared(reader, problem, built.vectors, built.notes)
    else:
        model = trainable(start)
        problem = Problem.for_model(
            model.classifier,
            task.corpus(model, train),
            task.corpus(model, validation),
            foreign=bool(model.origin),
            pretrained=model.origin.get("framework") == "transformers",
            **shared,
        )
        prepared = Prepared(model, problem)
    advance(1)
    return prepared
