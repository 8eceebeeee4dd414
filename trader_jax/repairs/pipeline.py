"""`repair`: runs a repair method, and hands what it made to the final comparison."""

import dataclasses
from collections.abc import Sequence

from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.models.building import ModelSpec
from trader_jax.models.mixture import Mixture
from trader_jax.models.model import Ability, Model
from trader_jax.reference.classifier import REFERENCE
from trader_jax.repairs.automatic import MethodResult, repair_automatically
from trader_jax.repairs.baseline import train_original
from trader_jax.repairs.best import REPAIRED, TEACHER
from trader_jax.repairs.candidates.networks import ORIGINAL
from trader_jax.repairs.candidates.state import RepairedModel
from trader_jax.repairs.causes import EarlierCheck
from trader_jax.repairs.changes import CHANGED_FILE
from trader_jax.repairs.findings import Repaired
from trader_jax.repairs.judging import AUTO, FinishedRepair, judge
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.out_of_scope import declining_model, judge_declining, set_aside, threshold_of
from trader_jax.repairs.preparation import prepare
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.teaching import NO_TEACHING, Teaching
from trader_jax.repairs.training_table import TRAINING_FILE, training_table
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Announce, Progress, keep_quiet, silent
from trader_jax.training.results import (
    CommandOutput,
)
from trader_jax.training.tasks.text_classification import ClassificationTask


def repair(
    task: ClassificationTask,
    start: Model | ModelSpec,
    data: Dataset,
    splits: Splits,
    method: str,
    options: MethodOptions,
    ignore_words: Sequence[str] = (),
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    teaching: Teaching = NO_TEACHING,
    earlier: EarlierCheck | None = None,
    announce: Announce = keep_quiet,
    out_of_scope: str | None = None,
    decline_rate: float | None = None,
) -> CommandOutput[Repaired]:
    """Repairs a model, and says whether that helped.

    Args:
        task: Single-label or multi-label classification.
        start: The model, or the description of an RNN that is trained first.
        data: All rows, for the report.
        splits: The same rows, split. Only the final comparison reads the test rows.
        method: A name in `METHODS`.
        options: The methods' settings.
        ignore_words: Words that the repaired model must not read.
        progress: Shows each stage.
        checkpointer: Lets an interrupted job resume.
        teaching: An encoder, a teacher and unlabelled texts, for `auto`.
        earlier: A check whose causes and encodings `auto` may reuse.
        announce: Is told how long `auto` will take, and the name of each candidate.
        out_of_scope: The label of texts that belong to no class, which the best model then declines.
        decline_rate: The share of the texts with a class that it may decline. By default accuracy decides.
    """
    task = task.with_metric(options.auto.optimize)
    teaching = teaching.without_held_out(splits)
    outside = None
    if out_of_scope:
        splits, outside = set_aside(splits, out_of_scope, decline_rate)
        data = outside.left_in(data)
    given = None
    if isinstance(start, ModelSpec) or start.can(Ability.TRAINING) or method != AUTO or ignore_words:
        given = prepare(task, start, splits.train, splits.validation, options, progress, checkpointer)
    original = given.template if given else start
    assert isinstance(original, Model)
    task = task.for_model(original)
    # An unknown label among the test rows is better found now than after training.
    task.targets(original, splits.test)
    to_repair = given.ignoring(ignore_words, task, splits.train, splits.validation) if given and ignore_words else given

    if given:
        original = given.text_model(train_original(given.problem))
    subject = Subject.of(task, to_repair or original, splits, options, progress, checkpointer, announce)
    if method == AUTO:
        # The reference model would read the words that the user wants ignored.
        result = repair_automatically(
            subject,
            teaching,
            earlier,
            out_of_scope=outside.validation if outside else None,
            own_architecture_only=bool(ignore_words),
        )
    else:
        assert to_repair
        made = METHODS[method](to_repair.problem)
        result = MethodResult(RepairedModel.of(to_repair, made), made.details)

    models = _final_models(original, result, splits)
    finished = FinishedRepair(method, start, given, subject, result, models, teaching, ignore_words)
    findings, changed = judge(finished, data, splits)
    best = models[result.best]
    if outside and result.threshold is not None:
        best = declining_model(best, original, outside.label, result.threshold)
        repaired_threshold = threshold_of(subject, result.repaired.before_refit, outside.validation)
        declined = judge_declining(task, original, best, splits.test, outside, repaired_threshold)
        facts = dataclasses.replace(findings.best, scores=declined.after, validation=None)
        findings = dataclasses.replace(findings, best=facts, best_gain=declined.gain, declining=declined)
    tables = {CHANGED_FILE: changed}
    if result.remedied:
        tables[TRAINING_FILE] = training_table(subject, result.remedied)
    return CommandOutput(findings, models[REPAIRED], tables, models.get(TEACHER), models.get(REFERENCE), best)


def _final_models(original: Model, result: MethodResult, splits: Splits) -> dict[str, Model]:
    """All models by name, each with the record of the rows that it has seen."""
    repaired = result.repaired
    records = {
        REPAIRED: splits.record(original.record, used_validation=repaired.used_validation),
        REFERENCE: splits.record(used_validation=result.others_used_validation),
        TEACHER: splits.record(),
    }
    made = {REPAIRED: repaired.model, **result.others}
    recorded = {model: model.with_record(records[name]) for name, model in made.items() if name in records}

    def final(model: Model) -> Model:
        if isinstance(model, Mixture):
            return Mixture.of([recorded[member] for member in model.members], model.thresholds)
        return recorded[model]

    return {ORIGINAL: original} | {name: final(model) for name, model in made.items()}
