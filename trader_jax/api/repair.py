"""`repair`: a better model, and one score of the old and the new on the test split."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.api.changes import ChangedText, MovedWord, changed_texts, words_that_moved
from trader_jax.api.diagnose import StateFindings, state_findings
from trader_jax.api.preparation import Prepared, prepare
from trader_jax.api.results import Context, Finished, Gain, context_of, label_order_warning, unknown_word_warnings
from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits, shares_key
from trader_jax.models.building import Materials
from trader_jax.models.model import Ability, Model
from trader_jax.remedies.methods import METHODS
from trader_jax.remedies.outcome import Details
from trader_jax.remedies.problem import diagnose_with
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import verdict
from trader_jax.tasks.labelling import Labelling, beside, is_right
from trader_jax.tasks.task import Outcomes, Scores
from trader_jax.training.memory import FORGETFUL, Memory
from trader_jax.training.progress import Progress, silent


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
        retrained: The scores of the given model after plain training on the repair's own rows.
        rows_gain: What that training gave alone.
        method_gain: What the method adds to it, on equal rows.
        method_verdict: The verdict on the latter.
    """

    count: int
    retrained: Scores
    rows_gain: Gain
    method_gain: Gain
    method_verdict: str


@dataclasses.dataclass(frozen=True)
class Repaired:
    """The findings of `repair`. `fixed` and `broken` count test texts, and both diagnoses are of validation rows."""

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
    repair: Details
    diagnosis: StateFindings | None
    diagnosis_after: StateFindings | None
    moved_words: list[MovedWord]
    examples: list[ChangedText]
    context: Context = dataclasses.field(metadata=FLAT)
    ignored: Ignored | None = None
    new_rows: NewRows | None = None


def repair(
    task: Labelling,
    start: Model | Materials,
    data: Dataset,
    splits: Splits,
    method: str,
    options: MethodOptions,
    ignore_words: Sequence[str] = (),
    progress: Progress = silent,
    memory: Memory = FORGETFUL,
) -> Finished[Repaired]:
    """Repairs a model, or an RNN that is first trained from `Materials`, and says whether that helped."""
    plain = prepare(task, start, splits.train, splits.validation, options, progress, memory)
    task, test = task.of(plain.reader), splits.test
    # An unknown label among the test rows is better found now than after training.
    targets = task.targets(plain.reader, test)
    fixing = plain.ignoring(ignore_words, task, splits.train, splits.validation) if ignore_words else plain
    problem = fixing.problem
    original, repaired = plain.model_of(plain.problem.original), METHODS[method](problem)
    model = fixing.model_of(repaired)
    model = dataclasses.replace(model, record=splits.record(model.record, used_validation=repaired.used_validation))
    diagnosis = diagnosis_after = None
    if not (no_states := original.lacks(Ability.STATES)):
        diagnosis = state_findings(plain.problem.diagnosis, original, splits.validation)
        again = diagnose_with(options, repaired.without_validation(), problem.validation, progress)
        diagnosis_after = state_findings(again, model, splits.validation)

    advance = progress("Scoring", 1)
    before, after, corpus = task.evaluate(original, test), task.evaluate(model, test), task.corpus(model, test)
    gain, scores_before = task.gain(before, after, test), task.scored(before)
    ignored = None
    if ignore_words:
        blinded = dataclasses.replace(original, tokenizer=model.tokenizer)
        ignored = Ignored(ignore_words, task.scored(task.evaluate(blinded, test)))
    notes = [*splits.notes, *plain.notes, *filter(None, [repaired.details.note]), *_unknown_rows(start, data)]
    if isinstance(start, Model) and start.thresholds != original.thresholds:
        notes.append("Both models' thresholds were tuned on the validation rows, so the gain owes nothing to those.")
    notes += unknown_word_warnings(model, training=splits.train, validation=splits.validation, test=splits.test)
    findings = Repaired(
        method=method,
        metric=task.metric,
        verdict=verdict(gain),
        gain=gain_between(task, before, after, test),
        before=scores_before,
        after=task.scored(after),
        majority=task.scored(beside(targets, task.constant_answer(problem.final_rows.labels)), task.floor),
        tfidf=task.scored(beside(targets, task.linear_answers(problem.final_rows, corpus)), task.baseline),
        fixed=int((is_right(after) & ~is_right(before)).sum()),
        broken=int((is_right(before) & ~is_right(after)).sum()),
        repair=repaired.details,
        diagnosis=diagnosis,
        diagnosis_after=diagnosis_after,
        moved_words=words_that_moved(original, model, problem.train),
        examples=changed_texts(task, original, model, test, before, after),
        ignored=ignored,
        new_rows=_new_rows(task, plain, data, splits, before, after) if isinstance(start, Model) else None,
        context=context_of(
            model,
            data,
            notes + label_order_warning(plain.reader, scores_before),
            truncated=problem.train.truncated + problem.validation.truncated + corpus.truncated,
            splits=splits.sizes(),
            vectors=plain.vectors,
            skipped={"diagnosis": no_states} if no_states else None,
        ),
    )
    advance(1)
    return Finished(findings, model)


def gain_between(task: Labelling, before: Outcomes, after: Outcomes, rows: Dataset) -> Gain:
    """The change from one model to another on the same rows."""
    value, low, high = task.gain(before, after, rows)
    return Gain(float(np.mean(is_right(after).astype(int) - is_right(before))), low, high, value)


def _came_unsplit(data: Dataset) -> bool:
    return len(data.split_sizes()) == 1


def _unknown_rows(start: Model | Materials, data: Dataset) -> list[str]:
    if isinstance(start, Materials) or start.record.trained or {"validation", "test"} <= set(data.split_sizes()):
        return []
    return [
        "Which rows this model was trained on is not known. If it saw the held-out rows, its scores flatter it: name "
        "rows that it never saw with --validation_data and --test_data."
    ]


def _new_rows(
    task: Labelling, given: Prepared, data: Dataset, splits: Splits, before: Outcomes, after: Outcomes
) -> NewRows | None:
    """A model with no record counts as having seen the training rows only if they came beside held-out ones."""
    if trained := given.reader.record.trained:
        count = int((~shares_key(splits.train, trained)).sum())
    else:
        count = len(splits.train) if _came_unsplit(data) else 0
    if not count:
        return None
    test = splits.test
    retrained = task.evaluate(given.model_of(given.problem.retrained), test)
    parts = gain_between(task, before, retrained, test), gain_between(task, retrained, after, test)
    return NewRows(count, task.scored(retrained), *parts, verdict(task.gain(retrained, after, test)))
