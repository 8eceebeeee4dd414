"""`repair`: runs a repair method, and then compares the old model, the new and any others on the test split."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.checks.findings import Cause
from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splits, rows_with_keys
from trader_jax.diagnosis.pipeline import StateFindings, diagnose_network, state_findings
from trader_jax.models.building import ModelSpec
from trader_jax.models.function_model import RefitFailed
from trader_jax.models.mixture import Mixture
from trader_jax.models.model import Ability, Model
from trader_jax.reference.classifier import REFERENCE
from trader_jax.repairs.automatic import MethodResult, repair_automatically
from trader_jax.repairs.baseline import diagnose_problem, retrain_plainly, train_original
from trader_jax.repairs.best import REPAIRED, TEACHER
from trader_jax.repairs.candidates.networks import ORIGINAL
from trader_jax.repairs.candidates.state import RepairedModel
from trader_jax.repairs.causes import EarlierCheck
from trader_jax.repairs.changes import ChangedText, MovedWord, changed_texts, words_that_moved
from trader_jax.repairs.comparison import ModelFacts, Scoreboard
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.outcome import Details, RemedyTrial
from trader_jax.repairs.preparation import TextProblem, prepare
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.teaching import NO_TEACHING, Teaching
from trader_jax.repairs.training_table import TRAINING_FILE, training_table
from trader_jax.repairs.verdict import Seeds, WorseClass, allow_for_seeds, worse_classes
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Announce, Progress, keep_quiet, silent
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
from trader_jax.training.tasks.scoring import is_correct, paired_gain, score_model, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Outcomes, Scores, encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask

AUTO = "auto"
_COSTLY_DIAGNOSIS = "Tracing a pre-trained model takes longer than its repair. Run diagnose for that."


@dataclasses.dataclass(frozen=True)
class IgnoredWords:
    """The old model's scores without the `--ignore_words`. A shortcut in the test texts would help it otherwise."""

    words: Sequence[str]
    before_without_words: Scores


@dataclasses.dataclass(frozen=True)
class NewRows:
    """The two parts of a gain, where the repair had training rows that the given model never saw.

    The parts are None where telling them apart would take another training of a large model, or of the user's own.

    Attributes:
        count: How many such rows there were.
        known: Whether that is certain. For an imported model, `count` is all the training rows.
        retrained: The scores of the given model after plain training on the repair's own rows.
        rows_gain: What that training gave alone.
        method_gain: What the method adds to it, on equal rows.
        method_verdict: The verdict on the latter.
    """

    count: int
    known: bool
    retrained: Scores | None = None
    rows_gain: Gain | None = None
    method_gain: Gain | None = None
    method_verdict: str | None = None


@dataclasses.dataclass(frozen=True)
class TeacherFacts:
    """What the user gave the repair to learn from.

    Attributes:
        name: The encoder that was fine-tuned, or else `reference`.
        test: The fine-tuned encoder's own scores.
        unlabelled_texts: How many of the user's unlabelled texts were used.
    """

    name: str
    test: Scores | None
    unlabelled_texts: int


@dataclasses.dataclass(frozen=True)
class Repaired:
    """The findings of `repair`. `fixed` and `broken` count test texts. Causes and diagnoses use no test rows.

    `verdict` and `gain` are about the repaired model. `best` is the one of `models` that the validation rows chose, and
    `best_gain` its gain over the original. `changes` says in plain words what was done to the repaired model.
    """

    method: str
    metric: str
    verdict: str
    gain: Gain
    before: Scores
    after: Scores
    best: ModelFacts
    best_gain: Gain
    models: Sequence[ModelFacts]
    changes: Sequence[str]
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
    earlier: EarlierCheck | None = None,
    announce: Announce = keep_quiet,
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
    """
    task = task.with_metric(options.auto.optimize)
    given = None
    if isinstance(start, ModelSpec) or start.can(Ability.TRAINING) or method != AUTO or ignore_words:
        given = prepare(task, start, splits.train, splits.validation, options, progress, checkpointer)
    original = given.template if given else start
    assert isinstance(original, Model)
    task = task.for_model(original)
    test = splits.test
    # An unknown label among the test rows is better found now than after training.
    targets = task.targets(original, test)
    to_repair = given.ignoring(ignore_words, task, splits.train, splits.validation) if given and ignore_words else given
    teaching = teaching.without_held_out(splits)

    if given:
        original = given.text_model(train_original(given.problem))
    subject = Subject.of(task, to_repair or original, splits, options, progress, checkpointer, announce)
    if method == AUTO:
        # The reference model would read the words that the user wants ignored.
        result = repair_automatically(subject, teaching, earlier, own_architecture_only=bool(ignore_words))
    else:
        assert to_repair
        made = METHODS[method](to_repair.problem)
        result = MethodResult(RepairedModel.of(to_repair, made), made.details)
    models = _final_models(original, result, splits)
    model = models[REPAIRED]
    is_unchanged = bool(result.details.kept_original) and not result.changes and not ignore_words
    no_diagnosis = _COSTLY_DIAGNOSIS if method == AUTO and subject.is_pretrained else original.lacks(Ability.STATES)
    diagnoses = (None, None) if no_diagnosis or not given else _diagnoses(given, original, result.repaired, subject)

    advance = progress("Scoring", 1)
    board = Scoreboard(task, test)
    before = board.outcomes(original)
    after = before if is_unchanged else board.outcomes(model)
    shown = {name: each for name, each in models.items() if not (name == REPAIRED and is_unchanged)}
    facts = {name: board.facts(name, each, result.validation_scores.get(name)) for name, each in shown.items()}
    best = result.best if result.best in facts else ORIGINAL
    scores_before = score_outcomes(task, before, test)
    gain = paired_gain(task, before, after, test)
    seeds = allow_for_seeds(task, given, gain, test) if given else None
    uses_validation = result.repaired.used_validation or result.others_used_validation
    final_rows = [splits.train, splits.validation] if uses_validation else [splits.train]
    ignored = None
    if ignore_words and to_repair:
        without_words = dataclasses.replace(original.require_network(), tokenizer=to_repair.template.tokenizer)
        ignored = IgnoredWords(ignore_words, score_model(task, without_words, test))

    notes = [*splits.notes, *(given.notes if given else ())]
    if result.details.note:
        notes.append(result.details.note)
    notes += [*_unknown_rows(start, data), *result.notes, *teaching.notes]
    if isinstance(start, Model) and start.thresholds != original.thresholds:
        notes.append("Both models' thresholds were tuned on the validation rows, so the gain owes nothing to those.")
    notes += unknown_word_warnings(model, training=splits.train, validation=splits.validation, test=test)
    notes += label_order_warning(given.template if given else original, scores_before)
    constant = task.baselines.constant_answer(np.concatenate([task.targets(original, rows) for rows in final_rows]))
    has_vectors = given is not None and model.can(Ability.VECTORS)

    findings = Repaired(
        method=method,
        metric=task.metric,
        verdict=verdict(gain._replace(low=seeds.low, high=seeds.high) if seeds else gain),
        gain=gain_between(task, before, after, test),
        before=scores_before,
        after=score_outcomes(task, after, test),
        best=facts[best],
        best_gain=gain_between(task, before, board.outcomes(shown[best]), test),
        models=list(facts.values()),
        changes=result.changes,
        majority=score_outcomes(task, stack_outcomes(targets, constant), test, task.baselines.floor_name),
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
        teacher=_teacher_facts(teaching, facts.get(TEACHER)),
        repair=result.details,
        diagnosis=diagnoses[0],
        diagnosis_after=diagnoses[1],
        moved_words=words_that_moved(original, model, to_repair.problem.data.train)
        if has_vectors and to_repair
        else [],
        examples=changed_texts(task, original, model, test, before, after, traced=not no_diagnosis),
        ignored=ignored,
        new_rows=None if is_unchanged else _new_rows(subject, start, given, method, board, before, after, test),
        context=describe_run(
            model,
            data,
            notes,
            truncated=count_truncated(model, splits.train, splits.validation, test),
            splits=splits.sizes(),
            vectors=given.vectors if given else None,
            skipped={"diagnosis": no_diagnosis} if no_diagnosis else None,
        ),
    )
    advance(1)
    tables = {TRAINING_FILE: training_table(subject, result.remedied)} if result.remedied else {}
    return CommandOutput(findings, model, tables, models.get(TEACHER), models.get(REFERENCE), models[result.best])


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


def _diagnoses(
    given: TextProblem, original: Model, repaired: RepairedModel, subject: Subject
) -> tuple[StateFindings | None, StateFindings | None]:
    """TRADER's diagnosis on the validation rows, before and after the repair."""
    before = diagnose_problem(given.problem)
    assert before is not None
    validation = subject.validation
    findings_before = state_findings(before, original.require_network(), validation)
    if repaired.before_refit.lacks(Ability.STATES):
        return findings_before, None
    model = repaired.before_refit.require_network()
    corpus = encode_rows(subject.task, model, validation)
    after = diagnose_network(subject.options.diagnosis, model.classifier, corpus, subject.progress)
    return findings_before, state_findings(after, model, validation)


def _teacher_facts(teaching: Teaching, teacher: ModelFacts | None) -> TeacherFacts | None:
    if not teaching.was_requested:
        return None
    name = teaching.teacher.name if teaching.teacher else REFERENCE
    return TeacherFacts(name, teacher.scores if teacher else None, len(teaching.unlabelled))


def _unknown_rows(start: Model | ModelSpec, data: Dataset) -> list[str]:
    if isinstance(start, ModelSpec) or start.record.trained or len(data.split_sizes()) > 1:
        return []
    return [
        "Which rows this model was trained on is not known. If it saw the held-out rows, its scores flatter it: name "
        "rows that it never saw with --validation_data and --test_data."
    ]


def _new_rows(
    subject: Subject,
    start: Model | ModelSpec,
    given: TextProblem | None,
    method: str,
    board: Scoreboard,
    before: Outcomes,
    after: Outcomes,
    test: Dataset,
) -> NewRows | None:
    """Splits the gain between new rows and the method. For an imported model, every training row counts as new."""
    if isinstance(start, ModelSpec):
        return None
    count = int((~rows_with_keys(subject.train, start.record.trained)).sum())
    if not count:
        return None
    rows = NewRows(count, known=bool(start.record.trained))
    control = _plainly_retrained(subject, given, method)
    if control is None:
        return rows
    task = subject.task
    retrained = board.outcomes(control)
    return dataclasses.replace(
        rows,
        retrained=score_outcomes(task, retrained, test),
        rows_gain=gain_between(task, before, retrained, test),
        method_gain=gain_between(task, retrained, after, test),
        method_verdict=verdict(paired_gain(task, retrained, after, test)),
    )


def _plainly_retrained(subject: Subject, given: TextProblem | None, method: str) -> Model | None:
    if given:
        is_costly = method == AUTO and subject.is_pretrained
        return None if is_costly else given.text_model(retrain_plainly(given.problem))
    if subject.model.retrain:
        return None
    inputs = subject.training_inputs
    try:
        return subject.model.refitted(inputs.texts, inputs.targets, subject.seed)
    except RefitFailed:
        return None
