"""`audit`: whether a model decides on words that mean nothing. It is one audit for every task and kind of model."""

import dataclasses

import numpy as np

from trader_jax.audits.probing import affordable, budgeted, curve_rates, edits_texts, masked_as, probe_of, remaining
from trader_jax.audits.subsets import (
    Agreement,
    SubsetSummary,
    TextSubsets,
    agreement,
    examples_of,
    summarize,
    text_subsets,
)
from trader_jax.audits.suspects import Suspect, find_suspects
from trader_jax.audits.verdict import audit_verdict
from trader_jax.config.audit import ProbeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splitter, shares_key
from trader_jax.errors import UserError
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Model
from trader_jax.probes.probe import Probe
from trader_jax.probes.search import LONGEST_EXACT
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import (
    CommandOutput,
    Context,
    Headline,
    context_of,
    count_truncated,
    label_order_warning,
    unknown_word_warnings,
)
from trader_jax.training.tasks.labelling import Labelling
from trader_jax.training.tasks.task import Task

SUBSETS_FILE = "subsets.jsonl"
# With fewer known training rows, a system's floor is worked out from the audited rows themselves.
ENOUGH_FOR_A_FLOOR = 50


@dataclasses.dataclass(frozen=True)
class OtherModel:
    """A second model on the same rows, and how far it agrees with the first."""

    accuracy: float
    masking: list[Headline]
    sis: SubsetSummary
    agreement: Agreement = dataclasses.field(metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class Audit:
    """The findings of `audit`. `accuracy` is the task's main metric, and `findings` names what the `verdict` says."""

    verdict: str
    findings: list[str]
    metric: str
    accuracy: float
    texts: int
    majority: Headline
    masked_as: str
    masking: list[Headline]
    sis: SubsetSummary
    suspects: list[Suspect]
    examples: list[TextSubsets]
    context: Context = dataclasses.field(metadata=FLAT)
    field: str | None = None
    other: OtherModel | None = None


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
    """Masks the test rows and finds their sufficient subsets. Suspects are sought on other rows."""
    record = model.record
    if other:
        if not isinstance(task, Labelling) or task.benchmark or other.task_name != model.task_name:
            raise UserError("--other_model compares two classifiers of the same texts.")
        other.classes(model.labels)
        record = dataclasses.replace(record, trained=record.trained | other.record.trained)
    held_out, notes = splitter.held_out(data, record, "test")
    given, model, other = model, budgeted(model, options.budget), other and budgeted(other, options.budget)
    rows = affordable(task.examples(held_out, options.seed), [model, other or model], options, notes)
    masked = masked_as(model, options)
    suspects, skipped = _suspects(task, model, data, splitter, options)
    notes += skipped.values() if isinstance(task, Labelling) and not task.benchmark else ()

    probe = probe_of(task, model, rows, options, progress, checkpointer)
    drawn = _draw(probe.word_counts(), options, notes)
    masking, subsets = _masking_curve(task, model, rows, probe, options, progress), probe.search(drawn)
    summary, records = summarize(subsets, model, options.seed), text_subsets(task, model, rows.take(drawn), subsets)
    if summary.not_reached:
        notes.append(f"The budget did not reach {summary.not_reached} texts. {SUBSETS_FILE} has them as not_reached.")

    second = None
    if other:
        their_probe = probe_of(task.of(other), other, rows, options, progress, checkpointer, "other", 2 * summary.count)
        curve = _masking_curve(task.of(other), other, rows, their_probe, options, progress)
        theirs = their_probe.search(drawn)
        agreed = agreement(subsets, theirs, other, resampler_of(rows).take(drawn), options.seed)
        second = OtherModel(curve[0].accuracy, curve, summarize(theirs, other, options.seed), agreed)

    floor = _floor(task, model, data, rows, options.seed)
    field = options.field or (None if task.fields is Task.fields and not task.benchmark else next(iter(task.fields)))
    verdict, findings = audit_verdict(
        masking[0].scores, floor.scores, summary, None if skipped else suspects, field, edits_texts(model, options)
    )
    notes += label_order_warning(model, masking[0].scores) + unknown_word_warnings(model, audited=rows)
    context = context_of(model, data, notes, truncated=count_truncated(model, rows), skipped=skipped)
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
        other=second,
    )
    return CommandOutput(found, given, {SUBSETS_FILE: records})


def _suspects(
    task: Task, model: Model, data: Dataset, splitter: Splitter, options: ProbeOptions
) -> tuple[list[Suspect], dict[str, str]]:
    """The suspects, or why none were sought. They may take a third of a budget."""
    if not isinstance(task, Labelling) or task.benchmark:
        return [], {"suspects": "Only a classifier of texts is searched for shortcuts."}
    if not len(rows := splitter.outside_test(data, model.record)):
        return [], {"suspects": "Shortcuts are not sought in test rows, which a repair is judged on. Add other rows."}
    if (budget := remaining(model)) is not None or (budget := options.budget):
        model, rows = budgeted(model, budget // 3), rows.sample(max(budget // 8, 1), options.seed)
    try:
        return find_suspects(model, rows, options.seed), {}
    except BudgetSpent:
        return [], {"suspects": "The budget is too small to test the words that might be shortcuts."}


def _draw(word_counts: np.ndarray, options: ProbeOptions, notes: list[str]) -> np.ndarray:
    """The rows to search for subsets."""
    if not len(worded := np.flatnonzero(word_counts)):
        raise UserError("No held-out text has a word that the model reads." + " Check --field." * bool(options.field))
    if wordless := len(word_counts) - len(worded):
        notes.append(f"{wordless} texts have no word that the model reads, so they have no subset.")
    if options.sis == "exact" and (long := int((word_counts > LONGEST_EXACT).sum())):
        notes.append(f"{long} texts have over {LONGEST_EXACT} words, and get the fast search.")
    return np.sort(np.random.default_rng(options.seed).permutation(worded)[: options.limit or None])


def _masking_curve(
    task: Task, model: Model, rows: Dataset, probe: Probe, options: ProbeOptions, progress: Progress
) -> list[Headline]:
    """Test-time masking, from the full text to none of it."""
    rates = curve_rates(options)
    advance, curve = progress("Masking", len(rates)), []
    for rate in rates:
        scores = task.scores(task.outcomes(model, rows, probe.answers(rate)), rows)
        curve.append(Headline(scores, scores.score, rate))
        advance(1)
    return curve


def _floor(task: Task, model: Model, data: Dataset, rows: Dataset, seed: int) -> Headline:
    known = data.take(shares_key(data, model.record.trained))
    source = task.examples(known, seed) if task.benchmark and len(known) > ENOUGH_FOR_A_FLOOR else rows
    scores = task.floor_scores(model, source, rows)
    return Headline(scores, scores.score)
