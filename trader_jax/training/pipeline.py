"""`train`: a new model for any task, fitted on the training split only."""

import dataclasses

from trader_jax.config.base import select
from trader_jax.config.repair import MethodOptions
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.errors import UserError
from trader_jax.models.building import Built, ModelSpec
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.repairs.preparation import prepare
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, Context, context_of, count_truncated, unknown_word_warnings
from trader_jax.training.tasks.labelling import Labelling
from trader_jax.training.tasks.masked import Masked
from trader_jax.training.tasks.task import Scores, Task
from trader_jax.training.trainer import Trainer

# Scoring a system is slow, and it happens ten times in a training.
TUNING_ROWS = 500


@dataclasses.dataclass(frozen=True)
class Training:
    """How a new model scores. `majority` is another name for `floor`, and `kept_steps` has one for each network."""

    metric: str
    test: Scores
    validation: Scores
    floor: Scores
    majority: Scores
    steps: int
    kept_steps: list[int]
    context: Context = dataclasses.field(metadata=FLAT)
    baseline: Scores | None = None


@dataclasses.dataclass(frozen=True)
class Fit:
    """A trained model, before any test row has been read."""

    built: Built
    steps: int
    kept_steps: list[int]
    truncated: int


def examples_of(task: Task, splits: Splits, limits: SampleOptions) -> Splits:
    """What is trained and scored on, within the limits."""
    seed = limits.seed
    most_tuning = min(limits.max_test or TUNING_ROWS, TUNING_ROWS) if task.benchmark else None
    return dataclasses.replace(
        splits,
        train=task.examples(splits.train, seed, training=True).sample(limits.max_train, seed),
        validation=task.examples(splits.validation, seed).sample(most_tuning, seed),
        test=task.examples(splits.test, seed).sample(limits.max_test, seed),
    )


def train(
    task: Task,
    data: Dataset,
    splits: Splits,
    model_spec: ModelSpec,
    options: TrainingOptions,
    robustness: RobustnessOptions,
    limits: SampleOptions,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> CommandOutput[Training]:
    """Trains a model on the training split, and scores it once on the test split."""
    rows = examples_of(task, splits, limits)
    if isinstance(task, Labelling) and not (task.benchmark or model_spec.pretrained):
        fit = _fit_on_frozen_table(
            task, model_spec, rows.train, rows.validation, options, robustness, progress, checkpointer
        )
    else:
        built = task.new_model(model_spec, splits.train)
        trainer = Trainer(
            task.of(built.model),
            task.focused(built.model, limits.field),
            rows.train,
            rows.validation,
            options,
            progress,
            checkpointer,
        )
        fit = _fit_all_weights(trainer, built, robustness)
    task = task.of(fit.built.model)
    model = task.tuned(fit.built.model, rows.validation)
    model = dataclasses.replace(model, record=splits.record(model.record))

    floor = task.floor_scores(model, rows.train, rows.test)
    # Accuracy can be read without a baseline, and on large data that would cost as much as the training.
    needs_baseline = task.benchmark or task.metric != "accuracy"
    notes = [*splits.notes, *fit.built.notes, *task.remarks()]
    notes += unknown_word_warnings(model, training=rows.train, validation=rows.validation, test=rows.test)
    findings = Training(
        metric=task.metric,
        test=task.model_scores(model, rows.test, limits.beam),
        validation=task.model_scores(model, rows.validation),
        floor=floor,
        majority=floor,
        baseline=task.baseline_scores(model, rows.train, rows.test) if needs_baseline else None,
        steps=fit.steps,
        kept_steps=fit.kept_steps,
        context=context_of(
            model,
            data,
            notes,
            truncated=fit.truncated + count_truncated(model, rows.test),
            splits=rows.sizes(),
            vectors=fit.built.vectors,
        ),
    )
    return CommandOutput(findings, model)


def _fit_on_frozen_table(
    task: Labelling,
    model_spec: ModelSpec,
    train: Dataset,
    validation: Dataset,
    options: TrainingOptions,
    robustness: RobustnessOptions,
    progress: Progress,
    checkpointer: Checkpointer,
) -> Fit:
    """The RNN that a repair starts from, or several on one table."""
    prepared = prepare(task, model_spec, train, validation, select(options, MethodOptions), progress, checkpointer)
    problem, reader = prepared.problem, prepared.reader
    masked = Masked(task.loss, reader.replacement(), robustness.mask_rate, robustness.whole_words)
    members = problem.train_new(robustness.ensemble, masked if robustness.mask_rate else None)
    network = members[0].params
    if len(members) > 1:
        network = Ensemble(network.table[...], [member.params.network for member in members], train.multi_label)
    built = Built(reader.retrained(network), prepared.vectors, prepared.notes)
    truncated = problem.train.truncated + problem.validation.truncated
    return Fit(built, problem.steps, [member.step for member in members], truncated)


def _fit_all_weights(trainer: Trainer, built: Built, robustness: RobustnessOptions) -> Fit:
    if robustness.ensemble > 1:
        raise UserError("--ensemble is for RNNs that classify texts. For any other model, study scores an ensemble.")
    (best,) = trainer.fit([trainer.trial(robustness.mask_rate, robustness.whole_words)], "Training")
    truncated = trainer.train_corpus.truncated + trainer.validation_corpus.truncated
    return Fit(
        dataclasses.replace(built, model=built.model.retrained(best.params)), trainer.steps, [best.step], truncated
    )
