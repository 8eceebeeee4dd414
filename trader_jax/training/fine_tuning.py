"""Fine-tunes a pre-trained classifier on labels or on a teacher's probabilities."""

import dataclasses
import math

from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.networks.half import with_full_products, with_half_products
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Optimizer
from trader_jax.training.task_training import plan_batches
from trader_jax.training.tasks.losses import LinkFunction, cross_entropy
from trader_jax.training.tasks.masked import MaskedInput, MaskedObjective
from trader_jax.training.trainer import Trainer

# Divided by the embedding width, this gives a learning rate of 1e-4 for MiniLM and half of that for BERT.
RATE_TIMES_WIDTH = 1e-4 * 384
DROPOUT = 0.1
# Fewer steps than this would be mostly warm-up.
MIN_STEPS = 60


@dataclasses.dataclass(frozen=True)
class _LinkedLoss:
    """Soft targets have the shape of several labels a text, so the link cannot be read off the batch."""

    link: LinkFunction

    def __call__(self, model: TableModel, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
        return cross_entropy(model.read(inputs.vectors, batch.ids, batch.lengths, inputs.drop), batch, self.link)


@dataclasses.dataclass(frozen=True)
class FineTuner:
    """The settings of a fine-tuning. The last step is kept, so that no validation row influences the result.

    Attributes:
        link: Softmax for one class a text, or sigmoid for several labels.
        batch_size: Texts in a step.
        learning_rate: The peak rate. By default it depends on the network's width.
        trains_table: Whether the embedding table is trained too.
        half: Whether to multiply in bfloat16, where the network can.
    """

    link: LinkFunction
    batch_size: int
    learning_rate: float | None = None
    trains_table: bool = False
    half: bool = False
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    def steps_for(self, epochs: float, rows: int) -> int:
        return math.ceil(epochs * rows / self.batch_size)

    def fit(self, network: TableModel, corpus: Corpus, steps: int, key: PRNGKeyArray, stage: str) -> TableModel:
        half = self.half and isinstance(network, Transformer)
        start = with_half_products(network) if half else network
        rate = self.learning_rate or RATE_TIMES_WIDTH / network.table.shape[1]
        optimizer = Optimizer(rate, rate if self.trains_table else None, decay_steps=steps)
        objective = MaskedObjective(_LinkedLoss(self.link), None, dropout_rate=DROPOUT)
        runs, widths = plan_batches(
            [TrainingRun(start, objective, optimizer, corpus, key, steps)], self.batch_size, steps
        )
        trainer = Trainer(self.batch_size, widths, progress=self.progress, checkpointer=self.checkpointer)
        (fitted,) = trainer.fit(runs, stage)
        return with_full_products(fitted.params) if half else fitted.params
