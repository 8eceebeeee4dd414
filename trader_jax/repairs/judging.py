"""The final comparison of a repair's models. Nothing before it has read the test rows."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from trader_jax.checks.worse_classes import worse_classes
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.row_table import RowTable
from trader_jax.data.splits import Splits, rows_with_keys
from trader_jax.diagnosis.pipeline import StateFindings, diagnose_network, state_findings
from trader_jax.models.building import ModelSpec
from trader_jax.models.function_model import RefitFailed
from trader_jax.models.model import Ability, Model
from trader_jax.reference.classifier import REFERENCE
from trader_jax.repairs.automatic import MethodResult
from trader_jax.repairs.baseline import diagnose_problem, retrain_plainly
from trader_jax.repairs.best import REPAIRED, TEACHER
from trader_jax.repairs.candidates.networks import ORIGINAL
from trader_jax.repairs.candidates.state import RepairedModel
from trader_jax.repairs.changes import changed_table, changed_texts, words_that_moved
from trader_jax.repairs.comparison import ModelFacts, Scoreboard
from trader_jax.repairs.findings import IgnoredWords, NewRows, Repaired, TeacherFacts
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.teaching import Teaching
from trader_jax.repairs.verdict import allow_for_seeds
from trader_jax.stats.intervals import verdict
from trader_jax.training.results import (
    count_truncated,
    describe_run,
    gain_between,
    label_order_warning,
    unknown_word_warnings,
)
from trader_jax.training.tasks.scoring import is_correct, paired_gain, score_model, score_outcomes, stack_outcomes
from trader_jax.training.tasks.task import Outcomes, Scores, encode_rows
from trader_jax.training.tasks.text_classification import texts_and_targets

AUTO = "auto"
_COSTLY_DIAGNOSIS = "Tracing a pre-trained model takes longer than its repair. Run diagnose for that."


@dataclasses.dataclass(frozen=True, eq=False)
class FinishedRepair:
    """What a repair started from, and what it made.

    Attributes:
        method: The name of the method.
        start: The user's model, or the description of the RNN that was trained first.
        given: The problem of its network, if it has one, before any word was ignored.
        subject: What the method worked on.
        result: What it gave.
        models: The original and all final models, by name.
        teaching: What the method could learn from.
        ignore_words: Words that the repaired model does not read.
    """

    method: str
    start: Model | ModelSpec
    given: TextProblem | None
    subject: Subject
    result: MethodResult
    models: Mapping[str, Model]
    teaching: Teaching
    ignore_words: Sequence[str]

    @property
    def is_unchanged(self) -> bool:
        return bool(self.result.details.kept_original) and not self.result.changes and not self.ignore_words

    @property
    def rows_learned(self) -> list[Dataset]:
        """The splits that the repaired model was trained on."""
        subject = self.subject
        return [subject.train, subject.validation] if self.result.repaired.used_validation else [subject.train]

    @property
    def is_costly(self) -> bool:
        """Whether further passes or trainings of the model would outweigh the repair itself."""
        return self.method == AUTO and self.subject.is_pretrained


def judge(finished: FinishedRepair, data: Dataset, splits: Splits) -> tuple[Repaired, RowTable]:
    """Scores every model on the test rows, beside the baselines. Also gives the table of the texts that changed."""
    subject = finished.subject
    result = finished.result
    given = finished.given
    task = subject.task
    test = splits.test
    original = finished.models[ORIGINAL]
    model = finished.models[REPAIRED]
    no_diagnosis = _COSTLY_DIAGNOSIS if finished.is_costly else original.lacks(Ability.STATES)
    diagnoses = (None, None) if no_diagnosis or not given else _diagnoses(given, original, result.repaired, subject)

    advance = subject.progress("Scoring", 1)
    board = Scoreboard(task, test)
    before = board.outcomes(original)
    after = before if finished.is_unchanged else board.outcomes(model)
    shown = {name: each for name, each in finished.models.items() if not (name == REPAIRED and finished.is_unchanged)}
    facts = {name: board.facts(name, each, result.validation_scores.get(name)) for name, each in shown.items()}
    best = result.best if result.best in facts else ORIGINAL
    by_best = board.outcomes(shown[best])
    by_third = None if best in (ORIGINAL, REPAIRED) else by_best
    resampler = resampler_of(test)
    scores_before = score_outcomes(task, before, test)
    gain = paired_gain(task, before, after, test)
    seeds = allow_for_seeds(task, given, gain, test) if given else None
    majority, tfidf = _baselines(finished, test)
    moved_words = []
    if subject.network and model.can(Ability.VECTORS):
        moved_words = words_that_moved(original, model, subject.network.problem.data.train)

    findings = Repaired(
        method=finished.method,
        metric=task.metric,
        verdict=verdict(gain._replace(low=seeds.low, high=seeds.high) if seeds else gain),
        gain=gain_between(task, before, after, test),
        before=scores_before,
        after=score_outcomes(task, after, test),
        best=facts[best],
        best_gain=gain_between(task, before, by_best, test),
        models=list(facts.values()),
        changes=result.changes,
        majority=majority,
        tfidf=tfidf,
        fixed=int((is_correct(after) & ~is_correct(before)).sum()),
        broken=int((is_correct(before) & ~is_correct(after)).sum()),
        worse_classes=worse_classes(model.labels, before, after, resampler),
        best_worse_classes=None if by_third is None else worse_classes(model.labels, before, by_third, resampler),
        causes=result.causes,
        remedies=result.remedies,
        seeds=seeds,
        teacher=_teacher_facts(finished.teaching, facts.get(TEACHER)),
        repair=result.details,
        diagnosis=diagnoses[0],
        diagnosis_after=diagnoses[1],
        moved_words=moved_words,
        examples=changed_texts(task, original, model, test, before, after, traced=not no_diagnosis),
        ignored=_ignored_words(finished, test),
        new_rows=_new_rows(finished, board, before, after, test),
        context=describe_run(
            model,
            data,
            _notes(finished, data, splits, scores_before),
            truncated=count_truncated(model, splits.train, splits.validation, test),
            splits=splits.sizes(),
            vectors=given.vectors if given else None,
            skipped={"diagnosis": no_diagnosis} if no_diagnosis else None,
        ),
    )
    advance(1)
    return findings, changed_table(task, model, test, before, after, by_third)


def _baselines(finished: FinishedRepair, test: Dataset) -> tuple[Scores, Scores]:
    """The constant answer and TF-IDF, fitted on as many rows as any of the models was."""
    subject = finished.subject
    task = subject.task
    model = subject.model
    rows = [subject.train]
    if finished.result.repaired.used_validation or finished.result.others_used_validation:
        rows.append(subject.validation)
    targets = task.targets(model, test)
    constant = task.baselines.constant_answer(np.concatenate([task.targets(model, each) for each in rows]))
    linear = task.baselines.linear_answers(model, rows, test)
    return (
        score_outcomes(task, stack_outcomes(targets, constant), test, task.baselines.floor_name),
        score_outcomes(task, stack_outcomes(targets, linear), test, task.baselines.baseline_name),
    )


def _ignored_words(finished: FinishedRepair, test: Dataset) -> IgnoredWords | None:
    network = finished.subject.network
    if not (finished.ignore_words and network):
        return None
    original = finished.models[ORIGINAL].require_network()
    without_words = dataclasses.replace(original, tokenizer=network.template.tokenizer)
    return IgnoredWords(finished.ignore_words, score_model(finished.subject.task, without_words, test))


def _notes(finished: FinishedRepair, data: Dataset, splits: Splits, scores_before: Scores) -> list[str]:
    given = finished.given
    start = finished.start
    original = finished.models[ORIGINAL]
    notes = [*splits.notes, *(given.notes if given else ())]
    if finished.result.details.note:
        notes.append(finished.result.details.note)
    notes += [*_unknown_rows(start, data), *finished.result.notes, *finished.teaching.notes]
    if isinstance(start, Model) and start.thresholds != original.thresholds:
        notes.append("Both models' thresholds were tuned on the validation rows, so the gain owes nothing to those.")
    model = finished.models[REPAIRED]
    notes += unknown_word_warnings(model, training=splits.train, validation=splits.validation, test=splits.test)
    return notes + label_order_warning(given.template if given else original, scores_before)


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
    finished: FinishedRepair, board: Scoreboard, before: Outcomes, after: Outcomes, test: Dataset
) -> NewRows | None:
    """Splits the gain between new rows and the method. For an imported model, every training row counts as new."""
    start = finished.start
    if isinstance(start, ModelSpec) or (finished.result.details.kept_original and finished.method == AUTO):
        return None
    count = sum(int((~rows_with_keys(rows, start.record.trained)).sum()) for rows in finished.rows_learned)
    if not count:
        return None
    rows = NewRows(count, known=bool(start.record.trained))
    control = _plainly_retrained(finished)
    if control is None:
        return rows
    task = finished.subject.task
    retrained = board.outcomes(control)
    return dataclasses.replace(
        rows,
        retrained=score_outcomes(task, retrained, test),
        rows_gain=gain_between(task, before, retrained, test),
        method_gain=gain_between(task, retrained, after, test),
        method_verdict=verdict(paired_gain(task, retrained, after, test)),
    )


def _plainly_retrained(finished: FinishedRepair) -> Model | None:
    subject = finished.subject
    if given := finished.given:
        # Plain training of a network needs the validation rows to choose its step, so it cannot also learn them.
        if finished.is_costly or finished.result.repaired.used_validation:
            return None
        return given.text_model(retrain_plainly(given.problem))
    if subject.model.retrain:
        return None
    texts, targets = texts_and_targets(subject.task, subject.model, finished.rows_learned)
    try:
        return subject.model.refitted(texts, targets, subject.seed)
    except RefitFailed:
        return None
