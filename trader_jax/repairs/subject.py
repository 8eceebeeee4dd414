"""`Subject`: the model that `auto` repairs, with its rows. It holds no test row."""

import dataclasses
import functools

import numpy as np

from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.models.model import Model
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Announce, Progress, keep_quiet, silent
from trader_jax.training.tasks.text_classification import ClassificationTask


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """A model of any kind, and what it may be repaired with.

    Attributes:
        task: Single-label or multi-label classification.
        model: The model, which has not seen the validation rows.
        network: How its network is trained, if it has one.
        train: The training rows.
        validation: The rows that choose among the candidates.
        validation_given: Whether the user supplied those as a split of their own.
        options: The user's settings.
    """

    task: ClassificationTask
    model: Model
    network: TextProblem | None
    train: Dataset
    validation: Dataset
    validation_given: bool
    options: MethodOptions
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS
    announce: Announce = keep_quiet

    @classmethod
    def of(
        cls,
        task: ClassificationTask,
        start: TextProblem | Model,
        splits: Splits,
        options: MethodOptions,
        progress: Progress = silent,
        checkpointer: Checkpointer = NO_CHECKPOINTS,
        announce: Announce = keep_quiet,
    ) -> "Subject":
        """`start` is a network's problem, whose RNN is trained here if it is new, or a model without a network."""
        network = start if isinstance(start, TextProblem) else None
        model = start if isinstance(start, Model) else start.text_model(Repair(network_to_repair(start.problem)))
        rows = splits.train, splits.validation, splits.validation_given
        return cls(task, model, network, *rows, options, progress, checkpointer, announce)

    @property
    def goal(self) -> str:
        return self.options.auto.optimize

    @property
    def seed(self) -> int:
        return self.options.training.seed

    @property
    def is_pretrained(self) -> bool:
        return self.network is not None and self.network.problem.start.pretrained

    @functools.cached_property
    def training_inputs(self) -> TrainingInputs:
        """What the model is trained on before any remedy."""
        if self.network:
            return self.network.training_inputs(self.train)
        targets = self.task.targets(self.model, self.train)
        return TrainingInputs(None, None, self.train.texts, targets, np.arange(len(self.train)))
