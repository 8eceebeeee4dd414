"""Training all the weights of any task's model: fine-tuning a pre-trained one, or a system from scratch."""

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
from trader_jax.training.compaction import Compaction
from trader_jax.training.loop import Fitted, Trial, fit
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.masked import Masked
from trader_jax.training.tasks.task import Task, replacement_of

RATE = 1e-3
# The usual 3e-5 for a 768-wide model. Narrower ones need more: Turc et al.'s 128-wide BERT about six times as much.
RATE_TIMES_WIDTH = 3e-5 * 768
FINE_TUNING_EPOCHS = 3
# So many weights are in training at once, over all trials. Each takes about 30 bytes.
WEIGHTS_AT_ONCE = 60_000_000
# Packed, every token attends over the longest text's width. That is a loss if a few are many times the usual length.
MOST_PADDING = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Trains copies of `start` on the training rows. Each keeps the step that is best on the validation rows."""

    task: Task
    start: TextModel
    train: Dataset
    validation: Dataset
    options: TrainingOptions
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    @functools.cached_property
    def train_corpus(self) -> Corpus:
        return self.task.corpus(self.start, self.train)

    @functools.cached_property
    def validation_corpus(self) -> Corpus:
        return self.task.corpus(self.start, self.validation)

    @property
    def steps(self) -> int:
        epochs = FINE_TUNING_EPOCHS if self.start.origin else self.task.epochs
        return self.options.steps or epochs * math.ceil(len(self.train) / self.options.batch_size)

    @property
    def rate(self) -> float:
        usual = RATE_TIMES_WIDTH / self.start.classifier.table.shape[1] if self.start.origin else RATE
        return self.options.learning_rate or usual

    @property
    def trials_at_once(self) -> int:
        return max(1, WEIGHTS_AT_ONCE // sum(leaf.size for leaf in jax.tree.leaves(self.start.classifier)))

    def trial(self, mask_rate: float = 0.0, whole_words: bool = False, **changes: Any) -> Trial:
        """The usual training, with this share of each text masked. `changes` replace fields of the trial."""
        dropout = self.task.dropout(self.start)
        usual = Trial(
            self.start.classifier,
            Masked(self.task.loss, replacement_of(self.start), float(mask_rate), whole_words, dropout),
            Optimizer(self.rate, self.rate, decay_steps=self.steps),
            self.train_corpus,
            jax.random.key(self.options.seed),
            self.steps,
            self._tuning_score,
        )
        return dataclasses.replace(usual, **changes)

    def fit(self, trials: Sequence[Trial], stage: str) -> list[Fitted]:
        size, lengths = self.options.batch_size, np.concatenate([trial.corpus.lengths for trial in trials])
        if packs(trials[0].params) and lengths.max() <= MOST_PADDING * lengths.mean():
            widths = bucket_widths(lengths, most=1)
            trials = [_packed(trial, size, widths[0]) for trial in trials]
        else:
            # Each width is a program to compile, which is only worth it in a long run.
            widths = bucket_widths(lengths, most=1 + self.steps // 150)
        run = functools.partial(
            fit, batch_size=size, widths=widths, stage=stage, progress=self.progress, checkpointer=self.checkpointer
        )
        if not all(map(_looks_words_up, trials)):
            return run(trials)
        # A pre-trained table is up to half of the weights, and most of its rows get no gradient.
        words = Compaction.of([trial.corpus for trial in trials], trials[0].params.words, may_read_ids=True)
        return words.results(run(words.trials(trials)), trials)

    def _tuning_score(self, network: TableModel) -> float:
        return self.task.tuning_score(self.start, network, self.validation, self.validation_corpus)


def _packed(trial: Trial, batch_size: int, width: int) -> Trial:
    """The same training in one program whose dense layers see next to no padding."""
    objective: Any = trial.objective
    packing = dataclasses.replace(objective, packing=mixed_packing(trial.corpus.lengths, batch_size, width))
    return dataclasses.replace(trial, objective=packing, batcher=mixed_rows)


def _looks_words_up(trial: Trial) -> bool:
    """Whether it uses its table for nothing else: neither for a language head, nor for the mean that masks a word."""
    objective: Any = trial.objective
    is_encoder = isinstance(trial.params, Transformer) and trial.params.architecture.head != "language"
    return is_encoder and objective.replacement is not None
