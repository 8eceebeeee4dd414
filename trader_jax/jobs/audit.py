"""`audit`: whether a model decides on words that mean nothing."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trader_jax.config import AuditConfig
from trader_jax.data.examples import Example, Labelled, read_labelled
from trader_jax.data.linked import contents
from trader_jax.data.splits import held_out_rows
from trader_jax.errors import UserError, quoted
from trader_jax.io.files import write_text
from trader_jax.io.opening import load_model
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.audit_verdict import audit_verdict
from trader_jax.jobs.findings import scored
from trader_jax.jobs.preparation import describe
from trader_jax.jobs.subsets import compare_subsets, examples_of, find_subsets, subset_findings, subset_records
from trader_jax.jobs.suspects import find_suspects
from trader_jax.jobs.task_audit import audit_task
from trader_jax.models.text_model import TextModel
from trader_jax.probes.masking import masked_probabilities
from trader_jax.probes.search import LONGEST_EXACT
from trader_jax.stats.scores import majority
from trader_jax.systems.catalogue import is_classifier, task_of
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress, silent


def audit(config: AuditConfig, progress: Progress = silent) -> Result:
    with Workdir("audit", config) as work:
        model, other = load_model(config.model), load_model(config.other_model) if config.other_model else None
        task = task_of(model)
        if not is_classifier(model):
            given, _ = task.read(config)
            return work.claim(contents(given)) or _finish(
                work, *audit_task(config, task, given, model, progress, work.checkpoints)
            )
        if config.field:
            model, other = task.focused(model, config.field), other and task.focused(other, config.field)
        if config.labels and len(set(config.labels)) != len(model.labels):
            raise UserError(f"--labels needs {len(model.labels)} different names, for {quoted(model.labels)}.")
        model, data = dataclasses.replace(model, labels=tuple(config.labels) or model.labels), read_labelled(config)
        return work.claim(data.contents()) or _finish(
            work, *audit_rows(config, data, model, other, progress, work.checkpoints)
        )


def _finish(work: Workdir, result: Result, records: list[dict[str, Any]]) -> Result:
    write_subsets(work.config.workdir, records)
    return work.finish(result)


def write_subsets(workdir: str, records: list[dict[str, Any]]) -> None:
    write_text(Path(workdir).expanduser() / "subsets.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def audit_rows(
    config: AuditConfig, data: Labelled, model: TextModel, other: TextModel | None, progress: Progress, memory: Memory
) -> tuple[Result, list[dict[str, Any]]]:
    record = model.record
    if other:
        other.classes(model.labels)
        record = dataclasses.replace(record, trained=record.trained | other.record.trained)
    rows, notes = held_out_rows(data, record, "test", allow_seen=config.allow_seen)
    corpus = model.corpus(rows)
    worded = np.flatnonzero(corpus.word_counts > 0)
    if not len(worded):
        raise UserError("No held-out text has a word that the model reads.")
    if len(worded) < len(rows):
        notes.append(f"{len(rows) - len(worded)} texts have no word that the model reads, so they have no subset.")
    if config.sis == "exact" and (long := int((corpus.lengths > LONGEST_EXACT).sum())):
        notes.append(f"{long} texts have over {LONGEST_EXACT} tokens, and get the fast search.")
    drawn = np.sort(np.random.default_rng(config.seed).permutation(worded)[: config.limit or None])
    sample = [rows[row] for row in drawn]

    masking = _masking_curve(model, rows, config, progress)
    found = find_subsets(model, sample, config, progress, memory)
    named = [model.labels[label] for label in corpus.labels[drawn]]
    records = [
        record | {"right": record["prediction"] == name}
        for record, name in zip(subset_records(found), named, strict=True)
    ]
    result: Result = {
        "metric": "accuracy",
        "accuracy": masking[0]["accuracy"],
        "texts": len(rows),
        "majority": scored(corpus.labels, majority(corpus.labels, len(corpus)), len(model.labels))
        | {"name": "the commonest class"},
        "masking": masking,
        "sis": subset_findings(found, config.seed),
        "suspects": find_suspects(found, model, config, data.rows),
        "examples": examples_of(records),
    }
    if other:
        theirs = find_subsets(other, sample, config, progress, memory)
        curve = _masking_curve(other, rows, config, progress)
        result["other"] = {
            "accuracy": curve[0]["accuracy"],
            "masking": curve,
            "sis": subset_findings(theirs, config.seed),
        }
        result["other"] |= compare_subsets(found, theirs, other, config)
    return audit_verdict(result) | result | describe(config, data, rows, model, notes), records


def _masking_curve(
    model: TextModel, rows: Sequence[Example], config: AuditConfig, progress: Progress
) -> list[dict[str, Any]]:
    """Test-time masking, from the full text to none of it."""
    corpus, score, key = model.corpus(rows), model.scorer(config.replacement), jax.random.key(config.seed)
    rates, curve = sorted({0.0, *config.mask_rates, 1.0}), []
    advance = progress("Masking", len(rates))
    for rate in rates:
        predicted = masked_probabilities(score, corpus, key, rate, whole_words=config.whole_words).argmax(axis=-1)
        curve.append({"rate": rate} | scored(corpus.labels, predicted, len(model.labels)))
        advance(1)
    return curve
