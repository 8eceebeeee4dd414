"""`train`: an RNN on a frozen table, a fine-tuned transformer or a system, fitted on the training split only."""

import dataclasses

import numpy as np

from trader_jax.config import TrainConfig
from trader_jax.data.examples import Labelled, read_labelled
from trader_jax.data.linked import Parts, contents
from trader_jax.data.splits import SPLITS, Splits, make_splits
from trader_jax.errors import UserError
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.findings import scored
from trader_jax.jobs.fine_tuning import fine_tune, starting_model
from trader_jax.jobs.preparation import describe, prepare
from trader_jax.models.text_model import TextModel
from trader_jax.networks.ensemble import Ensemble
from trader_jax.stats.scores import majority
from trader_jax.systems.catalogue import task_named
from trader_jax.systems.experiment import Experiment
from trader_jax.tasks.classification import class_loss
from trader_jax.tasks.masked import Masked
from trader_jax.training.inference import predictions
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress, silent


def train(config: TrainConfig, progress: Progress = silent) -> Result:
    with Workdir("train", config, makes_model=True) as work:
        if config.system not in (None, "classifier"):
            given, notes = task_named(config.system).read(config)
            return work.claim(contents(given)) or work.finish(
                *_system(config, given, notes, progress, work.checkpoints)
            )
        if config.field or config.max_train or config.max_test:
            raise UserError("--field, --max_train and --max_test go with --system.")
        data = read_labelled(config)
        return work.claim(data.contents()) or work.finish(*_train(config, data, progress, work.checkpoints))


def _system(
    config: TrainConfig, given: Parts, notes: list[str], progress: Progress, memory: Memory
) -> tuple[Result, TextModel]:
    if config.ensemble > 1:
        raise UserError("--ensemble is for RNN classifiers. For a system, study scores an ensemble.")
    experiment = Experiment.of(task_named(config.system), config, given, progress, memory)
    (best,) = experiment.fit([experiment.trial(config.mask_rate, config.whole_words)], "Training")
    result = {"test": experiment.scored([best.params]), "kept_steps": [best.step]} | experiment.references()
    facts: Result = experiment.facts() | {
        "config": dataclasses.asdict(config),
        "model": best.params.describe(),
    }
    return result | facts | {"notes": notes + facts["notes"]}, experiment.trained(best)


def _train(config: TrainConfig, data: Labelled, progress: Progress, memory: Memory) -> tuple[Result, TextModel]:
    model, splits, facts = (_transformer if config.model else _rnn)(config, data, progress, memory)
    test, validation, classes = model.corpus(splits.test), model.corpus(splits.validation), len(model.labels)
    trained_on = np.array(model.classes([row.label for row in splits.train]))
    result = {
        "test": scored(test.labels, predictions(model.classifier, test), classes),
        "validation": scored(validation.labels, predictions(model.classifier, validation), classes),
        "majority": scored(test.labels, majority(trained_on, len(test)), classes),
    }
    return result | facts, model


def _rnn(config: TrainConfig, data: Labelled, progress: Progress, memory: Memory) -> tuple[TextModel, Splits, Result]:
    prepared = prepare(config, data, progress, memory)
    problem = prepared.problem
    trials = [problem.new_model(problem.table, problem.steps, str(member or "")) for member in range(config.ensemble)]
    if config.mask_rate:
        masked = Masked(class_loss, prepared.reader.replacement(), config.mask_rate, config.whole_words)
        trials = [dataclasses.replace(trial, objective=masked) for trial in trials]
    members = problem.fit(trials, "Training", validate=True)
    classifier = members[0].params
    if config.ensemble > 1:
        classifier = Ensemble(classifier.table[...], [member.params.network for member in members])
    facts = {"steps": problem.steps, "kept_steps": [member.step for member in members]}
    return prepared.keep(classifier, used_validation=False), prepared.splits, facts | prepared.facts


def _transformer(
    config: TrainConfig, data: Labelled, progress: Progress, memory: Memory
) -> tuple[TextModel, Splits, Result]:
    start = starting_model(config, data)
    splits = make_splits(
        data, config.seed, record=start.record if start.record.trained else None, allow_seen=config.allow_seen
    )
    facts = describe(
        config, data, [row for split in SPLITS for row in getattr(splits, split)], start, list(splits.notes)
    )
    facts["data"]["splits"] = splits.sizes()
    best, steps = fine_tune(config, start, splits, progress, memory)
    model = start.retrained(best.params, splits.record(splits.train, start.record))
    return model, splits, {"steps": steps, "kept_steps": [best.step]} | facts
