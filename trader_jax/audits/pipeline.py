"""`audit`: whether a model decides on words that mean nothing. One audit serves every task and kind of model.

It has three parts. The masking curve is the score with more and more words masked. A sufficient input subset (`sis`) is
a set of words that alone keeps a prediction. A suspect is a word that looks like a shortcut to one class.
"""

import dataclasses
import math

import numpy as np

from trader_jax.audits.probing import (
    curve_rates,
    edits_texts,
    make_probe,
    masked_as,
    rows_within_budget,
    suspects_within_budget,
    with_budget,
)
from trader_jax.audits.replies import ReplyCounts
from trader_jax.audits.subsets import (
    Agreement,
    SubsetSummary,
    TextSubsets,
    agreement,
    examples_of,
    summarize,
    text_subsets,
)
from trader_jax.audits.suspects import Suspect
from trader_jax.audits.verdict import audit_verdict
from trader_jax.config.audit import USUAL_THRESHOLD, ProbeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splitter, rows_with_keys
from trader_jax.errors import UserError, counted
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Ability, Model
from trader_jax.probes.probe import Probe
from trader_jax.probes.sis import LONGEST_EXACT
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import (
    AuditScores,
    CommandOutput,
    RunInfo,
    count_truncated,
    describe_run,
    label_order_warning,
    unknown_word_warnings,
)
from trader_jax.training.tasks.scoring import score_floor, score_outcomes
from trader_jax.training.tasks.task import Task

SUBSETS_FILE = "subsets.jsonl"
# The floor (a trivial predictor's score) is fitted to the audited rows if at most this many training rows are known.
MIN_FLOOR_ROWS = 50
# A threshold is chosen from so many texts. It lies at least this share of the way from chance to certainty.
THRESHOLD_ROWS = 200
MIN_LEAD = 0.2


@dataclasses.dataclass(frozen=True)
class OtherModelAudit:
    """A second model on the same rows, and how far it agrees with the first."""

    accuracy: float
    masking: list[AuditScores]
    sis: SubsetSummary
    agreement: Agreement = dataclasses.field(metadata=FLAT)
    replies: ReplyCounts | None = None


@dataclasses.dataclass(frozen=True)
class Audit:
    """The findings of `audit`. `accuracy` is the task's main metric, and `findings` names each problem found.

    For a model that answers in words, `replies` counts those that are no label, among the texts of the masking curve.
    """

    verdict: str
    findings: list[str]
    metric: str
    accuracy: float
    texts: int
    majority: AuditScores
    masked_as: str
    masking: list[AuditScores]
    sis: SubsetSummary
    suspects: list[Suspect]
    examples: list[TextSubsets]
    context: RunInfo = dataclasses.field(metadata=FLAT)
    field: str | None = None
    other: OtherModelAudit | None = None
    replies: ReplyCounts | None = None


def audit(
    task: Task,
    model: Model,
    data: Dataset,
    splitter: Splitter,
    options: ProbeOptions,
    other: Model | None = None,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> CommandOutput[Audit]:
    """Masks the test rows and finds their sufficient subsets. Suspects are sought on other rows.

    With `other`, a second classifier is audited on the same rows and compared with the first.
    """
    record = model.record
    if other:
        if not task.classifies_texts or other.task_name != model.task_name:
            raise UserError("--other_model compares two classifiers of the same texts.")
        other.classes(model.labels)
        record = dataclasses.replace(record, trained=record.trained | other.record.trained)
    held_out, notes = splitter.held_out(data, record, "test")
    given = model
    model = with_budget(model, options.budget)
    if other:
        other = with_budget(other, options.budget)
    examples = task.io.examples(held_out, options.seed)
    rows = rows_within_budget(examples, [model, other or model], options)
    if len(rows) < len(examples):
        notes.append(
            f"The budget allows {len(rows):,} of the {len(examples):,} held-out texts, which were drawn at random."
        )
    masked = masked_as(model, options)
    suspects, skipped = _suspects(task, model, data, splitter, options)
    if task.classifies_texts:
        notes += skipped.values()

    if task.classifies_texts and options.task.threshold is None:
        options = dataclasses.replace(
            options, task=dataclasses.replace(options.task, threshold=_threshold(model, rows))
        )
    other_rows = None if task.classifies_texts else _examples_outside_test(task, model, data, splitter)
    probe = make_probe(task, model, rows, options, progress, checkpointer, other_rows=other_rows)
    drawn, draw_notes = _rows_to_search(probe.word_counts(), options)
    notes += draw_notes
    masking, replies = _masking_curve(task, model, rows, probe, options, progress)
    subsets = probe.search(drawn)
    summary = summarize(subsets, model, options.seed)
    records = text_subsets(task, model, rows.take(drawn), subsets)
    if summary.not_reached:
        notes.append(f"The budget did not reach {summary.not_reached} of the texts: see not_reached in {SUBSETS_FILE}.")

    other_audit = None
    if other:
        # The comparison gives the other model each of our subsets, and a random set for each.
        reserved = 2 * summary.count
        other_task = task.for_model(other)
        other_probe = make_probe(other_task, other, rows, options, progress, checkpointer, "other", reserved)
        curve, other_replies = _masking_curve(other_task, other, rows, other_probe, options, progress)
        other_subsets = other_probe.search(drawn)
        agreed = agreement(subsets, other_subsets, other, resampler_of(rows).take(drawn), options.seed)
        other_summary = summarize(other_subsets, other, options.seed)
        other_audit = OtherModelAudit(curve[0].accuracy, curve, other_summary, agreed, other_replies)

    floor = _floor(task, model, data, rows, options.seed)
    field = options.task.field or task.default_field
    verdict, findings = audit_verdict(
        masking[0].scores, floor.scores, summary, None if skipped else suspects, field, edits_texts(model, options)
    )
    notes += label_order_warning(model, masking[0].scores) + unknown_word_warnings(model, audited=rows)
    context = describe_run(model, data, notes, truncated=count_truncated(model, rows), skipped=skipped)
    found = Audit(
        verdict=verdict,
        findings=findings,
        metric=task.metric,
        accuracy=masking[0].accuracy,
        texts=len(rows),
        majority=floor,
        masked_as=masked,
        masking=masking,
        sis=summary,
        suspects=suspects,
        examples=examples_of(records),
        context=context,
        field=field,
        other=other_audit,
        replies=replies,
    )
    return CommandOutput(found, given, {SUBSETS_FILE: records})


def _threshold(model: Model, rows: Dataset) -> float:
    """The usual threshold, or a lower one that half of the texts reach. Else few texts would stand for all."""
    probabilities = model.classify(rows.sample(THRESHOLD_ROWS, seed=0).texts).probabilities
    chance = 0.5 if model.multi_label else 1 / len(model.labels)
    median = max(float(np.median(probabilities.max(axis=1))), chance + MIN_LEAD * (1 - chance))
    return min(math.floor(round(100 * median, 6)) / 100, USUAL_THRESHOLD)


def _suspects(
    task: Task, model: Model, data: Dataset, splitter: Splitter, options: ProbeOptions
) -> tuple[list[Suspect], dict[str, str]]:
    """The suspects and, if none were sought, the reason under the key `suspects`."""
    if not task.classifies_texts:
        return [], {"suspects": "Only a classifier of texts is searched for shortcuts."}
    rows = splitter.outside_test(data, model.record)
    if not len(rows):
        return [], {"suspects": "Shortcuts are not sought in test rows, which a repair is judged on. Add other rows."}
    try:
        return suspects_within_budget(model, rows, options), {}
    except BudgetSpent:
        return [], {"suspects": "The budget is too small to test the words that might be shortcuts."}


def _examples_outside_test(task: Task, model: Model, data: Dataset, splitter: Splitter) -> Dataset | None:
    rows = splitter.outside_test(data, model.record)
    return task.io.examples(rows, splitter.seed) if len(rows) else None


def _rows_to_search(word_counts: np.ndarray, options: ProbeOptions) -> tuple[np.ndarray, list[str]]:
    """Draws the rows whose subsets are searched for. Also returns notes for the user."""
    with_words = np.flatnonzero(word_counts)
    if not len(with_words):
        hint = " Check --field." if options.task.field else ""
        raise UserError(f"No held-out text has a word that the model reads.{hint}")
    notes = []
    if without_words := len(word_counts) - len(with_words):
        notes.append(
            f"{counted(without_words, 'text has', 'texts have')} no word that the model reads, and so no subset."
        )
    too_long = int((word_counts > LONGEST_EXACT).sum())
    if options.sis == "exact" and too_long:
        notes.append(
            f"{counted(too_long, 'text has', 'texts have')} over {LONGEST_EXACT} words. Such texts get the fast search."
        )
    shuffled = np.random.default_rng(options.seed).permutation(with_words)
    return np.sort(shuffled[: options.limit or None]), notes


def _masking_curve(
    task: Task, model: Model, rows: Dataset, probe: Probe, options: ProbeOptions, progress: Progress
) -> tuple[list[AuditScores], ReplyCounts | None]:
    """Test-time masking, from the full text to none of it. Also counts the replies, if the model answers in words."""
    rates = curve_rates(options)
    advance = progress("Masking", len(rates))
    curve = []
    replies = []
    for rate in rates:
        outputs = probe.masked_outputs(rate)
        if not model.can(Ability.CONFIDENCE):
            replies += outputs.replies.tolist()
        scores = score_outcomes(task, task.outcomes(model, rows, outputs), rows)
        curve.append(AuditScores(scores, scores.score, rate))
        advance(1)
    return curve, ReplyCounts.of(replies[: len(rows)], replies[len(rows) :]) if replies else None


def _floor(task: Task, model: Model, data: Dataset, rows: Dataset, seed: int) -> AuditScores:
    """The score of a model that has learned nothing, such as one that always gives the majority class."""
    known = data.take(rows_with_keys(data, model.record.trained))
    source = task.io.examples(known, seed) if not task.classifies_texts and len(known) > MIN_FLOOR_ROWS else rows
    scores = score_floor(task, model, source, rows)
    return AuditScores(scores, scores.score)
