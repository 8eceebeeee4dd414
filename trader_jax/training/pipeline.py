"""`train`: a new model for any task, fitted on the training split only."""

import dataclasses
from typing import cast

import numpy as np

from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.data.batching import scan_widths
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.adversarial_vectors import train_adversarial_tables
from trader_jax.training.plain import TrainingData, new_rnn_run
from trader_jax.training.results import CommandOutput, RunInfo, count_truncated, describe_run, unknown_word_warnings
from trader_jax.training.schedule import Schedule
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.masked import MaskedObjective
from trader_jax.training.tasks.scoring import score_baseline, score_floor, score_model
from trader_jax.training.tasks.task import Scores, Task, encode_rows, focus_on_field
from trader_jax.training.tasks.text_classification import ClassificationTask
from trader_jax.training.trainer import Trainer

# The most validation rows for a search or summarization model. Scoring those is slow, and happens ten times in a run.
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
    context: RunInfo = dataclasses.field(metadata=FLAT)
    baseline: Scores | None = None


@dataclasses.dataclass(frozen=True)
class _TrainedModel:
    """A trained model, before any test row has been read."""

    built: NewModel
    steps: int
    kept_steps: list[int]
    truncated: int


def examples_of(task: Task, splits: Splits, limits: SampleOptions) -> Splits:
    """The task's examples for each split, sampled down to the limits."""
    seed = limits.seed
    most_tuning = min(limits.max_test or TUNING_ROWS, TUNING_ROWS) if not task.classifies_texts else None
    return dataclasses.replace(
        splits,
        train=task.io.examples(splits.train, seed, training=True).sample(limits.max_train, seed),
        validation=task.io.examples(splits.validation, seed).sample(most_tuning, seed),
        test=task.io.examples(splits.test, seed).sample(limits.max_test, seed),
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
    if task.classifies_texts and not model_spec.pretrained:
        classification = cast(ClassificationTask, task)
        trained = _train_rnns(
            classification, model_spec, rows.train, rows.validation, options, robustness, progress, checkpointer
        )
    else:
        built = task.recipe.new_model(model_spec, splits.train)
        training = TaskTraining(
            task.for_model(built.model),
            focus_on_field(task, built.model, limits.field),
            rows.train,
            rows.validation,
            options,
            progress,
            checkpointer,
        )
        trained = _train_all_weights(training, built, robustness)
    task = task.for_model(trained.built.model)
    model = task.recipe.tune_thresholds(trained.built.model, rows.validation)
    model = dataclasses.replace(model, record=splits.record(model.record))

    floor = score_floor(task, model, rows.train, rows.test)
    # Accuracy can be read without a baseline, and on large data that would cost as much as the training.
    needs_baseline = not task.classifies_texts or task.metric != "accuracy"
    notes = [*splits.notes, *trained.built.notes, *task.notes]
    notes += unknown_word_warnings(model, training=rows.train, validation=rows.validation, test=rows.test)
    findings = Training(
        metric=task.metric,
        test=score_model(task, model, rows.test, limits.beam),
        validation=score_model(task, model, rows.validation),
        floor=floor,
        majority=floor,
        baseline=score_baseline(task, model, rows.train, rows.test) if needs_baseline else None,
        steps=trained.steps,
        kept_steps=trained.kept_steps,
        context=describe_run(
            model,
            data,
            notes,
            truncated=trained.truncated + count_truncated(model, rows.test),
            splits=rows.sizes(),
            vectors=trained.built.vectors,
        ),
    )
    return CommandOutput(findings, model)


def _train_rnns(
    task: ClassificationTask,
    model_spec: ModelSpec,
    train: Dataset,
    validation: Dataset,
    options: TrainingOptions,
    robustness: RobustnessOptions,
    progress: Progress,
    checkpointer: Checkpointer,
) -> _TrainedModel:
    """Trains a new RNN classifier, or an ensemble of them, on a frozen embedding table."""
    advance = progress("Reading texts and vectors", 1)
    built = task.recipe.new_model(model_spec, train)
    untrained = cast(RNNClassifier, built.model.classifier)
    architecture = untrained.architecture
    data = TrainingData(encode_rows(task, built.model, train), encode_rows(task, built.model, validation), task.link)
    schedule = Schedule(options, len(train), architecture.dim)
    trainer = Trainer(
        options.batch_size,
        scan_widths(data.lengths),
        data.validation,
        data.link,
        progress=progress,
        checkpointer=checkpointer,
    )
    table = np.asarray(untrained.table[...])
    if model_spec.adversarial:
        (table,) = train_adversarial_tables(table, architecture.outputs, [data.train], schedule, trainer)
    model = dataclasses.replace(built.model, classifier=untrained.with_table(table))
    advance(1)

    # The first member has no name, so that it equals the RNN that is trained without an ensemble.
    names = ["", *map(str, range(1, robustness.ensemble))]
    runs = [new_rnn_run(architecture, table, data, schedule, schedule.steps, name) for name in names]
    if robustness.mask_rate:
        masked = MaskedObjective(task.loss, model.replacement(), robustness.mask_rate, robustness.whole_words)
        runs = [dataclasses.replace(run, objective=masked) for run in runs]
    members = trainer.fit(runs, keep_best=True)
    network = members[0].params
    if len(members) > 1:
        network = Ensemble(network.table[...], [member.params.network for member in members], train.multi_label)
    return _TrainedModel(
        built=dataclasses.replace(built, model=model.retrained(network)),
        steps=schedule.steps,
        kept_steps=[member.step for member in members],
        truncated=data.train.truncated + data.validation.truncated,
    )


def _train_all_weights(training: TaskTraining, built: NewModel, robustness: RobustnessOptions) -> _TrainedModel:
    """Fine-tunes a given model, or trains a new one for another task than classification."""
    if robustness.ensemble > 1:
        raise UserError("--ensemble is for RNNs that classify texts. For any other model, study scores an ensemble.")
    (best,) = training.fit([training.trial(robustness.mask_rate, robustness.whole_words)], "Training")
    return _TrainedModel(
        built=dataclasses.replace(built, model=built.model.retrained(best.params)),
        steps=training.steps,
        kept_steps=[best.step],
        truncated=training.train_corpus.truncated + training.validation_corpus.truncated,
    )
