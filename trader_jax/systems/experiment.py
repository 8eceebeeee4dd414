"""A task on one data set: its splits, its untrained model, and training on the one loop."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax

from trader_jax.config import SystemOptions
from trader_jax.data.linked import Item, Parts, record_of, split_items
from trader_jax.models.text_model import TextModel
from trader_jax.networks.table import TableModel
from trader_jax.systems.task import DROPOUT, FINE_TUNING_EPOCHS, RATE_TIMES_WIDTH, Task, replacement_of
from trader_jax.tasks.masked import Masked
from trader_jax.training.batching import bucket_widths
from trader_jax.training.corpus import Corpus
from trader_jax.training.loop import Fitted, Trial, fit
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress
from trader_jax.training.step import Optimizer

RATE = 1e-3
TUNING_ROWS = 500
# So many weights are in training at once, over all trials. Each takes about 30 bytes.
WEIGHTS_AT_ONCE = 60_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    task: Task
    config: SystemOptions
    start: TextModel
    rows: dict[str, list[Item]]
    notes: list[str]
    progress: Progress
    memory: Memory

    @classmethod
    def of(cls, task: Task, config: SystemOptions, given: Parts, progress: Progress, memory: Memory) -> "Experiment":
        parts, notes = split_items(given, config.seed)
        rows = {split: task.rows(items, config.seed, split == "train") for split, items in parts.items()}
        limits = {
            "train": config.max_train,
            "validation": min(config.max_test or TUNING_ROWS, TUNING_ROWS),
            "test": config.max_test,
        }
        start = dataclasses.replace(task.new_model(config, parts["train"]), record=record_of(parts))
        rows = {split: own[: limits[split]] for split, own in rows.items()}
        return cls(task, config, task.focused(start, config.field), rows, notes, progress, memory)

    @functools.cached_property
    def corpora(self) -> dict[str, Corpus]:
        return {split: self.task.corpus(self.start, rows) for split, rows in self.rows.items()}

    @property
    def pretrained(self) -> bool:
        return bool(self.start.origin)

    @property
    def steps(self) -> int:
        epochs = FINE_TUNING_EPOCHS if self.pretrained else self.task.epochs
        return self.config.steps or epochs * math.ceil(len(self.rows["train"]) / self.config.batch_size)

    @property
    def rate(self) -> float:
        usual = RATE_TIMES_WIDTH / self.start.classifier.table.shape[1] if self.pretrained else RATE
        return self.config.learning_rate or usual

    def tuning_score(self, member: TableModel) -> float:
        return self.task.tuning_score(self.start, member, self.rows["validation"], self.corpora["validation"])

    def trial(self, mask_rate: float = 0.0, whole_words: bool = False, **changes: Any) -> Trial:
        """It keeps the step that is best on the full text of the validation split."""
        objective = Masked(self.task.loss, replacement_of(self.start), float(mask_rate), whole_words, DROPOUT)
        optimizer = Optimizer(self.rate, self.rate, decay_steps=self.steps)
        key = jax.random.key(self.config.seed)
        plain = Trial(
            self.start.classifier, objective, optimizer, self.corpora["train"], key, self.steps, self.tuning_score
        )
        return dataclasses.replace(plain, **changes)

    def at_once(self) -> int:
        return max(1, WEIGHTS_AT_ONCE // sum(leaf.size for leaf in jax.tree.leaves(self.start.classifier)))

    def fit(self, trials: Sequence[Trial], stage: str) -> list[Fitted]:
        # Each width is a program to compile, which is only worth it in a long run.
        widths = bucket_widths(trials[0].corpus.lengths, most=1 + self.steps // 300)
        size = self.config.batch_size
        return fit(trials, batch_size=size, widths=widths, stage=stage, progress=self.progress, memory=self.memory)

    def trained(self, fitted: Fitted) -> TextModel:
        return dataclasses.replace(self.start, classifier=fitted.params)

    def scored(
        self, members: Sequence[TableModel], corpus: Corpus | None = None, paired: bool = False
    ) -> dict[str, Any]:
        """On the test rows, or on a masked `corpus` of them."""
        corpus = self.corpora["test"] if corpus is None else corpus
        return self.task.scored(
            self.task.outcomes(self.start, members, self.rows["test"], corpus, self.config.beam), paired
        )

    def references(self, paired: bool = False) -> dict[str, Any]:
        task = self.task
        floor, baseline = task.references(self.start, self.rows["train"], self.rows["test"])
        return {
            "floor": task.scored(floor, paired) | {"name": task.floor},
            "baseline": task.scored(baseline) | {"name": task.baseline},
        }

    def facts(self) -> dict[str, Any]:
        truncated = sum(corpus.truncated for corpus in self.corpora.values())
        sizes = {split: len(rows) for split, rows in self.rows.items()}
        notes = [f"{truncated} rows were cut to the model's length."] * bool(truncated)
        notes += [f"The pre-trained model is {self.start.origin['name']}."] if self.pretrained else []
        return {
            "metric": self.task.metric,
            "steps": self.steps,
            "data": {"splits": sizes, "truncated": truncated},
            "notes": self.notes + notes,
        }
