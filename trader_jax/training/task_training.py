"""Training all the weights of any task's model: fine-tuning a pre-trained one, or a new one from scratch."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config.training import TrainingOptions
from trader_jax.data.batching import bucket_widths, mixed_packing, mixed_rows
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.inference import packs
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.loop import Fitted, TrainingRun
from trader_jax.training.schedule import LEARNING_RATE, is_pretrained
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.masked import MaskedObjective, mask_vector
from trader_jax.training.tasks.task import Task, encode_rows
from trader_jax.training.trainer import Trainer

# Divided by the embedding width, this gives BERT's default 3e-5 at width 768. Narrower models need a higher rate.
RATE_TIMES_WIDTH = 3e-5 * 768
FINE_TUNING_EPOCHS = 3
# A limit on memory, over all runs that train together. Each weight takes about 30 bytes.
MAX_WEIGHTS_AT_ONCE = 60_000_000
# Attention still pads to the longest text, so texts are packed only if it is at most this many times the mean length.
MAX_PADDING_RATIO = 8


@dataclasses.dataclass(frozen=True, eq=False)
class TaskTraining:
    """Builds the runs that train `start` on a task's own loss. Each keeps its best step on the validation rows."""

    task: Task
    start: TextModel
    train: Dataset
    validation: Dataset
    options: TrainingOptions
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    @functools.cached_property
    def train_corpus(self) -> Corpus:
        return encode_rows(self.task, self.start, self.train)

    @functools.cached_property
    def validation_corpus(self) -> Corpus:
        return encode_rows(self.task, self.start, self.validation)

    @property
    def steps(self) -> int:
        epochs = FINE_TUNING_EPOCHS if is_pretrained(self.start) else self.task.recipe.epochs
        return self.options.steps or epochs * math.ceil(len(self.train) / self.options.batch_size)

    @property
    def rate(self) -> float:
        default = (
            RATE_TIMES_WIDTH / self.start.classifier.table.shape[1] if is_pretrained(self.start) else LEARNING_RATE
        )
        return self.options.learning_rate or default

    @property
    def trials_at_once(self) -> int:
        return max(1, MAX_WEIGHTS_AT_ONCE // sum(leaf.size for leaf in jax.tree.leaves(self.start.classifier)))

    def trial(self, mask_rate: float = 0.0, whole_words: bool = False, **changes: Any) -> TrainingRun:
        """The default run, with this share of each text masked. `changes` replace fields of the run."""
        dropout = self.task.recipe.dropout(self.start)
        default = TrainingRun(
            self.start.classifier,
            MaskedObjective(self.task.loss, mask_vector(self.start), float(mask_rate), whole_words, dropout),
            Optimizer(self.rate, self.rate, decay_steps=self.steps),
            self.train_corpus,
            jax.random.key(self.options.seed),
            self.steps,
            self._tuning_score,
        )
        return dataclasses.replace(default, **changes)

    def fit(self, runs: Sequence[TrainingRun], stage: str) -> list[Fitted]:
        """Chooses how to batch the texts, and hands the runs to the trainer."""
        batch_size = self.options.batch_size
        runs, widths = plan_batches(runs, batch_size, self.steps)
        trainer = Trainer(
            batch_size,
            widths,
            compact_table=all(map(_only_looks_words_up, runs)),
            progress=self.progress,
            checkpointer=self.checkpointer,
        )
        return trainer.fit(runs, stage)

    def _tuning_score(self, network: TableModel) -> float:
        return self.task.recipe.validation_score(self.start, network, self.validation, self.validation_corpus)


def plan_batches(
    runs: Sequence[TrainingRun], batch_size: int, steps: int
) -> tuple[Sequence[TrainingRun], tuple[int, ...]]:
    """The runs of a `MaskedObjective`, packed if that is quicker, and the widths to pad their batches to."""
    lengths = np.concatenate([run.corpus.lengths for run in runs])
    if packs(runs[0].params) and lengths.max() <= MAX_PADDING_RATIO * lengths.mean():
        widths = bucket_widths(lengths, most=1)
        return [_packed(run, batch_size, widths[0]) for run in runs], widths
    # Each width is a program to compile, which is only worth it in a long run.
    return runs, bucket_widths(lengths, most=1 + steps // 150)


def _packed(run: TrainingRun, batch_size: int, width: int) -> TrainingRun:
    """The same run with each batch's tokens packed together, so that the dense layers see almost no padding."""
    objective: Any = run.objective
    packing = dataclasses.replace(objective, packing=mixed_packing(run.corpus.lengths, batch_size, width))
    return dataclasses.replace(run, objective=packing, batcher=mixed_rows)


def _only_looks_words_up(run: TrainingRun) -> bool:
    """Whether the embedding table is only indexed, and not used as an output layer or averaged for masked words."""
    objective: Any = run.objective
    is_encoder = isinstance(run.params, Transformer) and run.params.architecture.head != "language"
    return is_encoder and objective.replacement is not None
