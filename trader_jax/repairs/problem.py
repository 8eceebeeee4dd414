"""What every repair method is given. No test row is in its reach."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.config.repair import DiagnosisOptions, MethodOptions
from trader_jax.data.batching import scan_widths
from trader_jax.data.corpus import Corpus
from trader_jax.diagnosis.analysis import Diagnosis, diagnose
from trader_jax.models.inference import outputs
from trader_jax.models.networks.recurrent import recurrent_layers
from trader_jax.models.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.adversarial_vectors import adversarial_trial, normalized_table
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.stats.resampling import Resampler
from trader_jax.training.fitting import SOFTMAX, fit_classifiers, training_widths
from trader_jax.training.loop import STEPS_PER_DISPATCH, Fitted, Trial
from trader_jax.training.step import Objective, Optimizer
from trader_jax.training.tasks.classification import CrossEntropy
from trader_jax.training.tasks.links import Link, Softmax
from trader_jax.training.tasks.thresholds import best_thresholds

Table = Float[np.ndarray | Array, "words dim"]
Item = TypeVar("Item")

RATE = 1e-3
# Half of BERT's usual 3e-5 at a width of 768, since the model has been fitted already.
PRETRAINED_RATE_TIMES_WIDTH = 1.5e-5 * 768
# Nobody trains so many weights, beside the table, from nothing on one labelled data set.
PRETRAINED_WEIGHTS = 10_000_000
# Without averaging, the last step's noise would count against a model that has no validation split left to stop on.
AVERAGING = 0.99


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model to improve: an RNN that is trained here, or one given to `for_model`. Methods share what it caches.

    Attributes:
        architecture: The shape of the RNN. None for any other model.
        table: The word vectors, before any use of the labels.
        train: The rows to learn from.
        validation: The rows to choose on.
        options: The methods' settings.
        given: The model to beat. Without one, it is `original`.
        continues: Whether methods go on from the given weights, and never build a new network.
        link: Whether a text has one class or several labels.
        adversarial_table: Whether to train `table` adversarially before anything else.
        pretrained: Whether the given model knows more than these rows can teach, and so needs gentle training.
        spares_validation: Whether no method may train on `validation`, even without `given`.
        resampler: Knows the groups of the training and validation rows, end to end. Without it, only copies count.
    """

    architecture: Architecture | None
    table: Table
    train: Corpus
    validation: Corpus
    options: MethodOptions
    given: TableModel | None = None
    progress: Progress = silent
    continues: bool = False
    checkpointer: Checkpointer = NO_CHECKPOINTS
    link: Link = SOFTMAX
    adversarial_table: bool = False
    pretrained: bool = False
    spares_validation: bool = False
    resampler: Resampler | None = None

    @classmethod
    def for_model(
        cls,
        model: TableModel,
        train: Corpus,
        validation: Corpus,
        options: MethodOptions,
        *,
        foreign: bool = False,
        pretrained: bool = False,
        link: Link = SOFTMAX,
        progress: Progress = silent,
        checkpointer: Checkpointer = NO_CHECKPOINTS,
    ) -> Self:
        """Only an RNN that was made here, and so is not `foreign`, may be replaced by a new one."""
        layers, table = recurrent_layers(model), np.asarray(model.table[...])
        large = model.network_weights > PRETRAINED_WEIGHTS
        shape, continues = (None, True) if layers is None else (layers.architecture, foreign)
        problem = cls(shape, table, train, validation, options, model, progress, continues, checkpointer, link)
        return dataclasses.replace(problem, pretrained=layers is None and (pretrained or large))

    def with_texts(self, table: Table, train: Corpus, validation: Corpus) -> Self:
        """The same job on edited texts and vectors. A model that can start afresh does, and so keeps no trace."""
        given = self.model.with_table(table) if self.continues else None
        return dataclasses.replace(
            self, table=table, train=train, validation=validation, given=given, spares_validation=not self.refits
        )

    @property
    def refits(self) -> bool:
        """Whether methods end on the validation rows too. They do just when `original` does."""
        return self.given is None and not self.spares_validation

    @functools.cached_property
    def all_rows(self) -> Corpus:
        return self.train + self.validation

    @property
    def final_rows(self) -> Corpus:
        """The rows that both sides of a gain are trained on."""
        return self.all_rows if self.refits else self.train

    def finish(self, details: Details, chosen: Callable[[], TableModel], refit: Callable[[], TableModel]) -> Repair:
        """A method's result: its `chosen` model of the training rows, or its `refit` with the validation rows too."""
        return Repair(refit(), details, functools.cache(chosen)) if self.refits else Repair(chosen(), details)

    def key(self, purpose: str) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self.options.seed), zlib.crc32(purpose.encode()))

    def random(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key(purpose))))

    def epochs_in_steps(self, epochs: float, fewest: int, most: int) -> int:
        steps = epochs * len(self.train) / self.options.batch_size
        return min(max(math.ceil(steps / STEPS_PER_DISPATCH) * STEPS_PER_DISPATCH, fewest), most)

    def scaled_steps(self, steps: int, corpus: Corpus) -> int:
        """As many epochs of `corpus` as `steps` are of the training split."""
        return max(round(steps * len(corpus) / len(self.train)), 1)

    @property
    def rate(self) -> float:
        usual = PRETRAINED_RATE_TIMES_WIDTH / self.table.shape[1] if self.pretrained else RATE
        return self.options.learning_rate or usual

    @property
    def steps(self) -> int:
        usual = self.epochs_in_steps(2, 100, 1000) if self.pretrained else self.epochs_in_steps(10, 1000, 8000)
        return self.options.steps or usual

    @property
    def regulation_steps(self) -> int:
        return self.options.regulation_steps or self.epochs_in_steps(1, 100 if self.pretrained else 500, 1000)

    @functools.cached_property
    def widths(self) -> tuple[int, ...]:
        lengths = np.concatenate([self.train.lengths, self.validation.lengths])
        return scan_widths(lengths) if self.given is None else training_widths(self.given, lengths)

    def fit(self, trials: Sequence[Trial], stage: str, *, validate: bool = False) -> list[Fitted]:
        return fit_classifiers(
            trials,
            batch_size=self.options.batch_size,
            validation=self.validation if validate else None,
            link=self.link,
            widths=self.widths,
            stage=stage,
            progress=self.progress,
            checkpointer=self.checkpointer,
        )

    def in_turns(self, candidates: Sequence[Item]) -> list[Sequence[Item]]:
        """Our own RNNs train side by side. Any other model may be large, so its candidates take turns in memory."""
        return [[each] for each in candidates] if self.architecture is None else [candidates]

    def best_of(self, trials: Sequence[Trial], stage: str) -> tuple[int, Fitted, list[float]]:
        """The winner on validation, with its place, and every trial's score."""
        scores: list[float] = []
        for turn in self.in_turns(trials):
            for fitted in self.fit(turn, stage, validate=True):
                if not scores or fitted.score > max(scores):
                    place, best = len(scores), fitted
                scores.append(fitted.score)
        return place, best, scores

    def accuracy_or_f1(self, score: float) -> tuple[float | None, float | None]:
        """A validation score as an accuracy without its tie-breaker or, for multi-label data, as an F1."""
        rows = len(self.validation)
        return (round(score * rows) / rows, None) if isinstance(self.link, Softmax) else (None, score)

    def thresholds(self, repair: Repair) -> tuple[float, ...]:
        """For multi-label data, each label's best threshold on the validation rows. Else none."""
        if isinstance(self.link, Softmax):
            return ()
        probabilities = self.link.probabilities(outputs(repair.without_validation(), self.validation))
        return tuple(map(float, best_thresholds(probabilities, self.validation.labels)))

    def vectors_for(self, corpora: Sequence[Corpus]) -> list[Table]:
        """The table to start from on each corpus. It has seen no label outside that corpus."""
        if not self.adversarial_table:
            return [self.table for _ in corpora]
        steps = self.options.steps or self.epochs_in_steps(3, 500, 3000)
        key = self.key("vectors")
        trial = functools.partial(adversarial_trial, self.table, self.rnn_shape, self.link, self.rate, key)
        trials = [trial(corpus, self.scaled_steps(steps, corpus)) for corpus in corpora]
        fitted = self.fit(trials, "Training adversarial vectors")
        return [normalized_table(each.params, corpus) for each, corpus in zip(fitted, corpora, strict=True)]

    @functools.cached_property
    def vectors(self) -> Table:
        """The table that models start from."""
        return self.vectors_for([self.train])[0]

    @property
    def rnn_shape(self) -> Architecture:
        assert self.architecture is not None, "Only an RNN can be built anew."
        return self.architecture

    def new_model(self, table: Table, steps: int, member: str = "") -> Trial:
        """A new RNN on a frozen table. Only another `member` of an ensemble starts from other weights."""
        model = RNNClassifier(table, init_network(self.rnn_shape, self.key("weights" + member)))
        return self._plain_trial(model, steps, member)

    def _plain_trial(self, model: TableModel, steps: int, member: str = "") -> Trial:
        optimizer = Optimizer(self.rate, averaging=AVERAGING)
        return Trial(model, CrossEntropy(self.link), optimizer, self.train, self.key("training" + member), steps)

    def retraining(self, table: Table, steps: int) -> Trial:
        """Plain training on a frozen table: of a new RNN, or of the given network where methods go on from it."""
        if self.continues:
            return self._plain_trial(self.model.with_table(table), steps)
        return self.new_model(table, steps)

    def on_all_rows(self, trial: Trial, best_step: int) -> Trial:
        """The same training, for as many epochs, on the training and validation rows together."""
        return dataclasses.replace(trial, corpus=self.all_rows, steps=self.scaled_steps(best_step, self.all_rows))

    def train_new(self, members: int = 1, objective: Objective | None = None) -> list[Fitted]:
        """Plain RNNs of the training split, each stopped at its best step on validation."""
        trials = [self.new_model(self.vectors, self.steps, str(member or "")) for member in range(members)]
        trials = [dataclasses.replace(trial, objective=objective or trial.objective) for trial in trials]
        return self.fit(trials, "Training", validate=True)

    def other_seeds(self, numbers: Iterable[int]) -> list[TableModel]:
        """The baseline, from other weights and with its rows in other orders."""
        trials = [self.new_model(self.vectors, self.steps, f"seed {number}") for number in numbers]
        return [fitted.params for fitted in self.fit(trials, "Training with other seeds", validate=True)]

    @functools.cached_property
    def baseline(self) -> Fitted:
        return self.train_new()[0]

    @property
    def model(self) -> TableModel:
        """The model that is diagnosed. It has not been trained on the validation split."""
        return self.baseline.params if self.given is None else self.given

    @functools.cached_property
    def original(self) -> Repair:
        """What a repair has to beat: the given model, or the baseline refitted on training and validation rows."""
        if not self.refits:
            return Repair(self.model)
        trial = self.on_all_rows(self.new_model(self.vectors, self.steps), self.baseline.step)
        (refitted,) = self.fit([trial], "Training the original")
        return Repair(refitted.params, Details(steps=trial.steps), lambda: self.model)

    @functools.cached_property
    def retrained(self) -> Repair:
        """The given model after plain training on the training rows. It shows what those rows give without a method."""
        if not self.continues:
            return Repair(self.baseline.params)
        decay_steps = self.steps if self.pretrained else None
        optimizer = Optimizer(self.rate, self.rate, None if self.pretrained else AVERAGING, decay_steps)
        trial = dataclasses.replace(self._plain_trial(self.model, self.steps), optimizer=optimizer)
        return Repair(self.fit([trial], "Training plainly", validate=True)[0].params)

    @functools.cached_property
    def diagnosis(self) -> Diagnosis | None:
        """None for a model that does not give its states."""
        if not self.model.state_blocks:
            return None
        return diagnose_with(self.options, self.model, self.validation, self.progress)


def diagnose_with(options: DiagnosisOptions, model: TableModel, corpus: Corpus, progress: Progress) -> Diagnosis:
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
