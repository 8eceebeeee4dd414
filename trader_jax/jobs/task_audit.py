"""`audit` for code search, summarization, duplicate reports and regression."""

import dataclasses
from typing import Any

import jax
import numpy as np

from trader_jax.config import AuditConfig
from trader_jax.data.linked import Parts, held_out_items
from trader_jax.errors import UserError
from trader_jax.io.workdir import Result
from trader_jax.jobs.audit_verdict import audit_verdict
from trader_jax.jobs.subsets import Subsets, examples_of, subset_findings, subset_records
from trader_jax.models.text_model import TextModel
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.search import converted, judged, search_rows
from trader_jax.probes.sis import EXACT_FROM
from trader_jax.systems.task import Task
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress


def audit_task(
    config: AuditConfig, task: Task, given: Parts, model: TextModel, progress: Progress, memory: Memory
) -> tuple[Result, list[dict[str, Any]]]:
    if config.other_model or config.labels or config.replacement != "auto" or config.allow_seen:
        raise UserError("--other_model, --labels, --replacement and --allow_seen are for classifiers of texts.")
    model, key = task.focused(model, config.field), jax.random.key(config.seed)
    rows = task.rows(held_out_items(given, model.record, "test", config.seed), config.seed)
    corpus, rates, curve = task.corpus(model, rows), sorted({0.0, *config.mask_rates, 1.0}), []
    advance = progress("Masking", len(rates))
    for rate in rates:
        masked = masked_corpus(corpus, key, rate, config.whole_words)
        scores = task.scored(task.outcomes(model, [model.classifier], rows, masked, config.beam))
        curve.append({"rate": rate} | scores | {"accuracy": scores["score"]})
        advance(1)
    known = [item for items in given.values() for item in items if model.record.trained.issuperset(item.keys)]
    floor = task.scored(task.references(model, task.rows(known, config.seed) if len(known) > 50 else rows, rows)[0])

    confidence = task.confidence(model, rows, corpus, config)
    drawn = np.flatnonzero(corpus.word_counts > 0)[: config.limit or None]
    if not len(drawn):
        raise UserError("No held-out row has a word in the field that is masked. Check --field.")
    sample = confidence.corpus.take(drawn)
    searched = search_rows(
        confidence.judge,
        sample,
        confidence.threshold,
        exact_from=None if config.sis == "exact" else EXACT_FROM,
        max_subsets=config.max_subsets or None,
        progress=progress,
        memory=memory,
    )
    found = Subsets(
        rows=[rows[row] for row in drawn],
        words=[model.tokenizer.encode(rows[row].text).words for row in drawn],
        corpus=sample,
        searched=[converted(text, confidence.unit) for text in searched],
        said=[confidence.said[row] for row in drawn],
        classes=[confidence.said[row] if len(model.labels) > 1 else "" for row in drawn],
        rate=lambda picks: (
            confidence.unit(values := judged(confidence.judge, sample, picks)),
            values >= confidence.threshold,
        ),
        threshold=float(confidence.unit(confidence.threshold)),
        meaning=confidence.meaning,
    )
    records = subset_records(found)
    result: Result = {
        "metric": task.metric,
        "field": config.field or next(iter(task.fields)),
        "accuracy": curve[0]["score"],
        "texts": len(rows),
        "majority": floor | {"accuracy": floor["score"], "name": task.floor},
        "masking": curve,
        "sis": subset_findings(found, config.seed),
        "suspects": [],
        "examples": examples_of(records),
    }
    truncated = corpus.truncated
    facts = {
        "config": dataclasses.asdict(config),
        "model": model.classifier.describe(),
        "data": {"truncated": truncated},
    }
    notes = [f"{truncated} rows were cut to the model's length."] * bool(truncated)
    return audit_verdict(result) | result | facts | {"notes": notes}, records
