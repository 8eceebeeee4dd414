"""`repair`: runs a repair method, and then compares the old model and the new on the test split."""

import dataclasses
from collections.abc import Sequence

from trader_jax.checks.findings import Cause
from trader_jax.config.repair import LINEAR_TEACHER, MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splits, rows_with_keys
from trader_jax.diagnosis.pipeline import StateFindings, diagnose_network, state_findings
from trader_jax.models.building import ModelSpec
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.baseline import diagnose_problem, retrain_plainly, train_original
from trader_jax.repairs.changes import ChangedText, MovedWord, changed_texts, words_that_moved
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.methods.auto import MethodResult, repair_automatically
from trader_jax.repairs.outcome import Details, RemedyTrial
from trader_jax.repairs.preparation import TextProblem, prepare
from trader_jax.repairs.teaching import NO_TEACHING, Teaching, without_held_out
from trader_jax.repairs.verdict import Seeds, WorseClass, allow_for_seeds, worse_classes
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import verdict
from trader_jax.training.results import (
    CommandOutput,
    Gain,
    RunInfo,
    count_truncated,
    describe_run,
    gain_between,
    label_order_warning,
    unknown_word_warnings,
)
from trader_jax.training.tasks.scoring import (
    evaluate_model,
    is_correct,
    paired_gain,
    score_model,
    score_outcomes,
    stack_outcomes,
)
from trader_jax.training.tasks.task import Outcomes, Scores
from trader_jax.training.tasks.text_classification import ClassificationTask


@dataclasses.dataclass(frozen=True)
class IgnoredWords:
    """The old model's scores without the `--ignore_words`. A shortcut in the test texts would help it otherwise."""

    words: Sequence[str]
    before_without_words: Scores


@dataclasses.dataclass(frozen=True)
class NewRows:
    """The two parts of a gain, where the repair had training rows that the given model never saw.

    Attributes:
        count: How many such rows there were.
        known: Whether that is certain. For a model from elsewhere, `count` is all the training rows.
        retrained: The scores of the given model after plain training on the repair's own rows.
        rows_gain: What that training gave alone.
        method_gain: What the method adds to it, on equal rows.
        method_verdict: The verdict on the latter.
    """

    count: int
    known: bool
    retrained: Scores
    rows_gain: Gain
    method_gain: Gain
    method_verdict: str


@dataclasses.dataclass(frozen=True)
class TeacherFacts:
    """What taught the student.

    Attributes:
        name: The encoder, or `linear`.
        test: The fine-tuned encoder's own scores.
        linear_share: The part of TF-IDF with logistic regression in the answers that were taught.
        unlabelled_texts: How many of the user's unlabelled texts were used.
    """

    name: str
    test: Scores | None
    linear_share: float
    unlabelled_texts: int


@dataclasses.dataclass(frozen=True)
class Repaired:
    """The findings of `repair`. `fixed` and `broken` count test texts. Causes and diagnoses are of other rows."""

    method: str
    metric: str
    verdict: str
    gain: Gain
    before: Scores
    after: Scores
    majority: Scores
    tfidf: Scores
    fixed: int
    broken: int
    worse_classes: list[WorseClass]
    causes: Sequence[Cause]
    remedies: Sequence[RemedyTrial]
    repair: Details
    diagnosis: StateFindings | None
    diagnosis_after: StateFindings | None
    moved_words: list[MovedWord]
    examples: list[ChangedText]
    context: RunInfo = dataclasses.field(metadata=FLAT)
    ignored: IgnoredWords | None = None
    new_rows: NewRows | None = None
    seeds: Seeds | None = None
    teacher: TeacherFacts | None = None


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
        checkpointer: Lets an interrupted job go on.
        teaching: An encoder and unlabelled texts, for `auto`.
    """
    task = task.with_metric(options.auto.optimize)
    given = prepare(task, start, splits.train, splits.validation, options, progress, checkpointer)
    task = task.for_model(given.template)
    test = splits.test
    # An unknown label among the test rows is better found now than after training.
    targets = task.targets(given.template, test)
    to_repair = given.ignoring(ignore_words, task, splits.train, splits.validation) if ignore_words else given
    teaching, teaching_notes = without_held_out(teaching, splits)

    original = given.text_model(train_original(given.problem))
    if method == "auto":
        result = repair_automatically(
            task, to_repair, splits.train, splits.validation, splits.validation_given, teaching
        )
    else:
        result = MethodResult(to_repair, METHODS[method](to_repair.problem))
    model = result.text_problem.text_model(result.repair)
    model = dataclasses.replace(
        model, record=splits.record(model.record, used_validation=result.repair.used_validation)
    )
    teacher = result.teacher and dataclasses.replace(result.teacher, record=splits.record())
    diagnosis, diagnosis_after = _diagnoses(given, result, original, model, splits.validation)

    before = evaluate_model(task, original, test)
    after = evaluate_model(task, model, test)
    scores_before = score_outcomes(task, before, test)
    gain = paired_gain(task, before, after, test)
    seeds = allow_for_seeds(task, given, gain, test)
    advance = progress("Scoring", 1)
    final_rows = [splits.train, splits.validation] if given.problem.refits else [splits.train]
    ignored = None
    if ignore_words:
        without_words = dataclasses.replace(original, tokenizer=to_repair.template.tokenizer)
        ignored = IgnoredWords(ignore_words, score_model(task, without_words, test))

    notes = [*splits.notes, *given.notes]
    if result.repair.details.note:
        notes.append(result.repair.details.note)
    notes += [*_unknown_rows(start, data), *result.notes, *teaching_notes]
    if isinstance(start, Model) and start.thresholds != original.thresholds:
        notes.append("Both models' thresholds were tuned on the validation rows, so the gain owes nothing to those.")
    notes += unknown_word_warnings(model, training=splits.train, validation=splits.validation, test=test)
    notes += label_order_warning(given.template, scores_before)
    truncated = count_truncated(model, splits.train) + count_truncated(model, test)
    truncated += result.text_problem.problem.data.validation.truncated
    no_states = original.lacks(Ability.STATES)

    findings = Repaired(
        method=method,
        metric=task.metric,
        verdict=verdict(gain._replace(low=seeds.low, high=seeds.high) if seeds else gain),
        gain=gain_between(task, before, after, test),
        before=scores_before,
        after=score_outcomes(task, after, test),
        majority=score_outcomes(
            task,
            stack_outcomes(targets, task.baselines.constant_answer(given.problem.final_rows.labels)),
            test,
            task.baselines.floor_name,
        ),
        tfidf=score_outcomes(
            task,
            stack_outcomes(targets, task.baselines.linear_answers(model, final_rows, test)),
            test,
            task.baselines.baseline_name,
        ),
        fixed=int((is_correct(after) & ~is_correct(before)).sum()),
        broken=int((is_correct(before) & ~is_correct(after)).sum()),
        worse_classes=worse_classes(model.labels, before, after, resampler_of(test)),
        causes=result.causes,
        remedies=result.remedies,
        seeds=seeds,
        teacher=_teacher_facts(task, result, teaching, test),
        repair=result.repair.details,
        diagnosis=diagnosis,
        diagnosis_after=diagnosis_after,
        moved_words=words_that_moved(original, model, to_repair.problem.data.train),
        examples=changed_texts(task, original, model, test, before, after),
        ignored=ignored,
        new_rows=_new_rows(task, given, splits, before, after) if isinstance(start, Model) else None,
        context=describe_run(
            model,
            data,
            notes,
            truncated=truncated,
            splits=splits.sizes(),
            vectors=given.vectors,
            skipped={"diagnosis": no_states} if no_states else None,
        ),
    )
    advance(1)
    return CommandOutput(findings, model, teacher=teacher)


def _diagnoses(
    given: TextProblem, result: MethodResult, original: TextModel, repaired: TextModel, validation: Dataset
) -> tuple[StateFindings | None, StateFindings | None]:
    """TRADER's diagnosis on the validation rows, before and after the repair, if the model gives its states."""
    if original.lacks(Ability.STATES):
        return None, None
    before = diagnose_problem(given.problem)
    assert before is not None
    corpus = result.text_problem.problem.data.validation
    network = result.repair.without_validation()
    after = diagnose_network(given.problem.options.diagnosis, network, corpus, given.problem.progress)
    return state_findings(before, original, validation), state_findings(after, repaired, validation)


def _teacher_facts(
    task: ClassificationTask, result: MethodResult, teaching: Teaching, test: Dataset
) -> TeacherFacts | None:
    if result.linear_share is None:
        return None
    scores = score_model(task, result.teacher, test) if result.teacher else None
    name = teaching.encoder.name if teaching.encoder else LINEAR_TEACHER
    return TeacherFacts(name, scores, result.linear_share, len(teaching.unlabelled))


def _unknown_rows(start: Model | ModelSpec, data: Dataset) -> list[str]:
    if isinstance(start, ModelSpec) or start.record.trained or len(data.split_sizes()) > 1:
        return []
    return [
        "Which rows this model was trained on is not known. If it saw the held-out rows, its scores flatter it: name "
        "rows that it never saw with --validation_data and --test_data."
    ]


def _new_rows(
    task: ClassificationTask, given: TextProblem, splits: Splits, before: Outcomes, after: Outcomes
) -> NewRows | None:
    """Splits the gain between new rows and the method. For an imported model, every training row counts as new."""
    trained = given.template.record.trained
    count = int((~rows_with_keys(splits.train, trained)).sum())
    if not count:
        return None
    test = splits.test
    retrained = evaluate_model(task, given.text_model(retrain_plainly(given.problem)), test)
    return NewRows(
        count=count,
        known=bool(trained),
        retrained=score_outcomes(task, retrained, test),
        rows_gain=gain_between(task, before, retrained, test),
        method_gain=gain_between(task, retrained, after, test),
        method_verdict=verdict(paired_gain(task, retrained, after, test)),
    )
