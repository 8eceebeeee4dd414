"""What every repair method is given, and what it returns. No test row is in reach of either."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.config import DiagnosisOptions, MethodOptions
from trader_jax.diagnosis.analysis import Diagnosis, diagnose
from trader_jax.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.tasks.classification import CrossEntropy
from trader_jax.tasks.fitting import fit_classifiers
from trader_jax.training.batching import scan_widths
from trader_jax.training.corpus import Corpus
from trader_jax.training.loop import STEPS_PER_DISPATCH, Fitted, Trial
from trader_jax.training.memory import FORGETFUL, Memory
from trader_jax.training.progress import Progress, silent
from trader_jax.training.step import Optimizer

# Without averaging, the last step's noise would count against a model that has no validation split left to stop on.
AVERAGING = 0.99


class Repair(NamedTuple):
    """A model that was refitted on the validation rows comes with `before_refit`, which makes it without them."""

    model: RNNClassifier
    details: dict[str, Any]
    before_refit: Callable[[], RNNClassifier] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model to improve: `given`, or else one that is trained here on `table`. Methods share what it caches."""

    architecture: Architecture
    table: Float[np.ndarray | Array, "words dim"]
    train: Corpus
    validation: Corpus
    options: MethodOptions
    given: RNNClassifier | None = None
    progress: Progress = silent
    continues: bool = False
    memory: Memory = FORGETFUL

    def key(self, purpose: str) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self.options.seed), zlib.crc32(purpose.encode()))

    def epochs_in_steps(self, epochs: float, fewest: int, most: int) -> int:
        steps = epochs * len(self.train) / self.options.batch_size
        return min(max(math.ceil(steps / STEPS_PER_DISPATCH) * STEPS_PER_DISPATCH, fewest), most)

    @property
    def rate(self) -> float:
        return self.options.learning_rate or 1e-3

    @property
    def steps(self) -> int:
        return self.options.steps or self.epochs_in_steps(10, 1000, 8000)

    @property
    def regulation_steps(self) -> int:
        return self.options.regulation_steps or self.epochs_in_steps(1, 500, 1000)

    @functools.cached_property
    def all_rows(self) -> Corpus:
        return self.train + self.validation

    @functools.cached_property
    def widths(self) -> tuple[int, ...]:
        return scan_widths(self.all_rows.lengths)

    def fit(self, trials: Sequence[Trial], stage: str, *, validate: bool = False) -> list[Fitted]:
        return fit_classifiers(
            trials,
            batch_size=self.options.batch_size,
            validation=self.validation if validate else None,
            widths=self.widths,
            stage=stage,
            progress=self.progress,
            memory=self.memory,
        )

    def accuracy(self, fitted: Fitted) -> float:
        """The validation accuracy in a judge's score, without its tie-breaker."""
        return round(fitted.score * len(self.validation)) / len(self.validation)

    def new_model(self, table: Float[np.ndarray | Array, "words dim"], steps: int, member: str = "") -> Trial:
        """A new network on a frozen table. Only another `member` of an ensemble starts from other weights."""
        model = RNNClassifier(table, init_network(self.architecture, self.key("weights" + member)))
        optimizer = Optimizer(self.rate, averaging=AVERAGING)
        return Trial(model, CrossEntropy(), optimizer, self.train, self.key("training" + member), steps)

    def retraining(self, regulated: RNNClassifier, steps: int) -> Trial:
        """A new network on the regulated table or, for an imported model, its own network trained further."""
        trial = self.new_model(regulated.table[...], steps)
        return dataclasses.replace(trial, params=regulated) if self.continues else trial

    def on_all_rows(self, trial: Trial, best_step: int) -> Trial:
        """The same training, for as many epochs, on the training and validation rows together."""
        return dataclasses.replace(trial, corpus=self.all_rows, steps=self.scaled_steps(best_step, self.all_rows))

    def scaled_steps(self, steps: int, corpus: Corpus) -> int:
        """As many epochs of `corpus` as `steps` are of the training split."""
        return max(round(steps * len(corpus) / len(self.train)), 1)

    @functools.cached_property
    def baseline(self) -> Fitted:
        """The frozen-table model of the training split, stopped at its best step on validation."""
        return self.fit([self.new_model(self.table, self.steps)], "Training", validate=True)[0]

    @property
    def model(self) -> RNNClassifier:
        """The model that is diagnosed. It has not seen the validation split."""
        return self.baseline.params if self.given is None else self.given

    @functools.cached_property
    def original(self) -> Repair:
        """What a repair has to beat: the given model, or the baseline refitted on training and validation rows."""
        if self.given is not None:
            return Repair(self.given, {})
        trial = self.on_all_rows(self.new_model(self.table, self.steps), self.baseline.step)
        return Repair(self.fit([trial], "Training the original")[0].params, {"steps": trial.steps}, lambda: self.model)

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose_with(self.options, self.model, self.validation, self.progress)


def diagnose_with(options: DiagnosisOptions, model: RNNClassifier, corpus: Corpus, progress: Progress) -> Diagnosis:
    return diagnose(
        model,
        corpus,
        jax.random.key(options.seed),
        theta=options.theta or "10%",
        aggregation=options.aggregation,
        ridge=options.ridge,
        resamples=options.resamples,
        progress=progress,
    )
