"""`repair`: a better model, and one score of the old and the new on the test split."""

import dataclasses
from collections.abc import Sequence

from trader_jax.checks.base import Cause
from trader_jax.config.repair import LINEAR_TEACHER, MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splits, shares_key
from trader_jax.diagnosis.pipeline import StateFindings, state_findings
from trader_jax.models.building import ModelSpec
from trader_jax.models.model import Ability, Model
from trader_jax.repairs.changes import ChangedText, MovedWord, changed_texts, words_that_moved
from trader_jax.repairs.outcome import Details
from trader_jax.repairs.preparation import Prepared, prepare
from trader_jax.repairs.problem import diagnose_with
from trader_jax.repairs.solving import Rows, Solution, solve
from trader_jax.repairs.teaching import NO_TEACHING, Teaching, without_held_out
from trader_jax.repairs.treating import RemedyTrial
from trader_jax.repairs.verdict import Seeds, WorseClass, allowing_for_seeds, worse_classes
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import verdict
from trader_jax.training.results import (
    CommandOutput,
    Context,
    Gain,
    context_of,
    count_truncated,
    gain_between,
    label_order_warning,
    unknown_word_warnings,
)
from trader_jax.training.tasks.labelling import Labelling, beside, is_right
from trader_jax.training.tasks.task import Outcomes, Scores


@dataclasses.dataclass(frozen=True)
class Ignored:
    """Test texts tend to hold a shortcut too, which flatters the old model. So it is also scored without the words."""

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
    context: Context = dataclasses.field(metadata=FLAT)
    ignored: Ignored | None = None
    new_rows: NewRows | None = None
    seeds: Seeds | None = None
    teacher: TeacherFacts | None = None


def repair(
    task: Labelling,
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
    """Repairs a model, or an RNN that is first trained from `ModelSpec`, and says whether that helped."""
    task = task.optimizing(options.optimize)
    plain = prepare(task, start, splits.train, splits.validation, options, progress, checkpointer)
    task, test = task.of(plain.reader), splits.test
    # An unknown label among the test rows is better found now than after training.
    targets = task.targets(plain.reader, test)
    fixing = plain.ignoring(ignore_words, task, splits.train, splits.validation) if ignore_words else plain
    teaching, left_out = without_held_out(teaching, splits)
    original = plain.model_of(plain.problem.original)
    solution = solve(task, fixing, Rows(splits.train, splits.validation, splits.validation_given), method, teaching)
    problem, repaired, model = solution.prepared.problem, solution.repair, solution.model
    teacher = solution.teacher and dataclasses.replace(solution.teacher, record=splits.record())
    model = dataclasses.replace(model, record=splits.record(model.record, used_validation=repaired.used_validation))
    diagnosis = diagnosis_after = None
    if not (no_states := original.lacks(Ability.STATES)):
        assert plain.problem.diagnosis
        diagnosis = state_findings(plain.problem.diagnosis, original, splits.validation)
        again = diagnose_with(options, repaired.without_validation(), problem.validation, progress)
        diagnosis_after = state_findings(again, model, splits.validation)

    before, after, corpus = task.evaluate(original, test), task.evaluate(model, test), task.corpus(model, test)
    gain, scores_before = task.gain(before, after, test), task.scores(before, test)
    seeds, advance = allowing_for_seeds(task, plain, gain, test), progress("Scoring", 1)
    final_rows, ignored = [splits.train, *[splits.validation] * plain.problem.refits], None
    if ignore_words:
        blinded = dataclasses.replace(original, tokenizer=fixing.reader.tokenizer)
        ignored = Ignored(ignore_words, task.model_scores(blinded, test))
    notes = [*splits.notes, *plain.notes, *filter(None, [repaired.details.note]), *_unknown_rows(start, data)]
    notes += [*solution.notes, *left_out]
    if isinstance(start, Model) and start.thresholds != original.thresholds:
        notes.append("Both models' thresholds were tuned on the validation rows, so the gain owes nothing to those.")
    notes += unknown_word_warnings(model, training=splits.train, validation=splits.validation, test=splits.test)
    findings = Repaired(
        method=method,
        metric=task.metric,
        verdict=verdict(gain._replace(low=seeds.low, high=seeds.high) if seeds else gain),
        gain=gain_between(task, before, after, test),
        before=scores_before,
        after=task.scores(after, test),
        majority=task.scores(beside(targets, task.constant_answer(plain.problem.final_rows.labels)), test, task.floor),
        tfidf=task.scores(beside(targets, task.linear_answers(model, final_rows, test)), test, task.baseline),
        fixed=int((is_right(after) & ~is_right(before)).sum()),
        broken=int((is_right(before) & ~is_right(after)).sum()),
        worse_classes=worse_classes(model.labels, before, after, resampler_of(test)),
        causes=solution.causes,
        remedies=solution.remedies,
        seeds=seeds,
        teacher=_teacher(task, solution, teaching, test),
        repair=repaired.details,
        diagnosis=diagnosis,
        diagnosis_after=diagnosis_after,
        moved_words=words_that_moved(original, model, fixing.problem.train),
        examples=changed_texts(task, original, model, test, before, after),
        ignored=ignored,
        new_rows=_new_rows(task, plain, splits, before, after) if isinstance(start, Model) else None,
        context=context_of(
            model,
            data,
            notes + label_order_warning(plain.reader, scores_before),
            truncated=count_truncated(model, splits.train) + problem.validation.truncated + corpus.truncated,
            splits=splits.sizes(),
            vectors=plain.vectors,
            skipped={"diagnosis": no_states} if no_states else None,
        ),
    )
    advance(1)
    return CommandOutput(findings, model, teacher=teacher)


def _teacher(task: Labelling, solution: Solution, teaching: Teaching, test: Dataset) -> TeacherFacts | None:
    if solution.linear_share is None:
        return None
    scores = task.model_scores(solution.teacher, test) if solution.teacher else None
    name = teaching.encoder.name if teaching.encoder else LINEAR_TEACHER
    return TeacherFacts(name, scores, solution.linear_share, len(teaching.unlabelled))


def _unknown_rows(start: Model | ModelSpec, data: Dataset) -> list[str]:
    if isinstance(start, ModelSpec) or start.record.trained or len(data.split_sizes()) > 1:
        return []
    return [
        "Which rows this model was trained on is not known. If it saw the held-out rows, its scores flatter it: name "
        "rows that it never saw with --validation_data and --test_data."
    ]


def _new_rows(task: Labelling, given: Prepared, splits: Splits, before: Outcomes, after: Outcomes) -> NewRows | None:
    """Any training row may be new to a model from elsewhere."""
    trained = given.reader.record.trained
    count = int((~shares_key(splits.train, trained)).sum())
    if not count:
        return None
    test = splits.test
    retrained = task.evaluate(given.model_of(given.problem.retrained), test)
    parts = gain_between(task, before, retrained, test), gain_between(task, retrained, after, test)
    return NewRows(
        count, bool(trained), task.scores(retrained, test), *parts, verdict(task.gain(retrained, after, test))
    )
