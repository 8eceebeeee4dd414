"""`repair`: diagnose, repair, and score the old and the new model once on the test split."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from trader_jax.config import RepairConfig
from trader_jax.data.examples import Example, Labelled, read_labelled
from trader_jax.data.linked import contents
from trader_jax.diagnosis.traces import trace
from trader_jax.io.opening import load_model
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.decoder import repair_summarizer
from trader_jax.jobs.findings import diagnosis_findings, scored
from trader_jax.jobs.preparation import prepare
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN
from trader_jax.remedies.methods import METHODS
from trader_jax.remedies.movement import moved_words
from trader_jax.remedies.problem import diagnose_with
from trader_jax.stats.baselines import tfidf_predictions
from trader_jax.stats.intervals import paired_gain, verdict
from trader_jax.stats.scores import Classes, majority
from trader_jax.systems.described_code import read_described_code
from trader_jax.training.batching import pass_rows
from trader_jax.training.corpus import Corpus
from trader_jax.training.inference import predictions
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress, silent

EXAMPLES_OF_A_KIND = 30


def repair(config: RepairConfig, progress: Progress = silent) -> Result:
    with Workdir("repair", config, makes_model=True) as work:
        model = load_model(config.model) if config.model else None
        if model and isinstance(model.classifier, CodeNN):
            given, _ = read_described_code(config)
            return work.claim(contents(given)) or work.finish(
                *repair_summarizer(config, given, model, progress, work.checkpoints)
            )
        if model:
            model.require_traces()
        data = read_labelled(config)
        return work.claim(data.contents()) or work.finish(*repair_rows(config, data, progress, work.checkpoints, model))


def repair_rows(
    config: RepairConfig, data: Labelled, progress: Progress, memory: Memory, given: TextModel | None = None
) -> tuple[Result, TextModel]:
    prepared = prepare(config, data, progress, memory, given)
    fixing = prepared.ignoring(config.ignore_words) if config.ignore_words else prepared
    problem, splits = fixing.problem, prepared.splits
    original = dataclasses.replace(prepared.reader, classifier=prepared.problem.original.model)
    diagnosis = prepared.problem.diagnosis
    repaired = METHODS[config.method](problem)
    model = fixing.keep(repaired.model, used_validation=repaired.before_refit is not None)
    held_out = repaired.before_refit() if repaired.before_refit else repaired.model
    diagnosis_after = diagnose_with(config, held_out, problem.validation, progress)

    # The choice is made. Only from here on are the test rows read.
    advance = progress("Scoring", 2)
    test, classes = model.corpus(splits.test), len(model.labels)
    before, after = predictions(original.classifier, original.corpus(splits.test)), predictions(repaired.model, test)
    advance(1)
    reference = tfidf_predictions(problem.all_rows, test)
    advance(1)
    right_before, right_after = before == test.labels, after == test.labels
    gain = paired_gain(right_before, right_after, np.array([row.fingerprint for row in splits.test], np.uint64))
    result = {
        "method": config.method,
        "verdict": verdict(gain),
        "gain": {"accuracy": gain.value, "low": gain.low, "high": gain.high},
        "before": scored(test.labels, before, classes),
        "after": scored(test.labels, after, classes),
        "majority": scored(test.labels, majority(problem.all_rows.labels, len(test)), classes),
        "tfidf": scored(test.labels, reference, classes),
        "fixed": int((right_after & ~right_before).sum()),
        "broken": int((right_before & ~right_after).sum()),
        "repair": repaired.details,
        "diagnosis": diagnosis_findings(diagnosis, original, splits.validation),
        "diagnosis_after": diagnosis_findings(diagnosis_after, model, splits.validation),
        "moved_words": _moved_words(original, model, problem.train),
        "examples": _examples(original, model, splits.test, test.labels, before, after),
    }
    if config.ignore_words:
        # Test texts tend to hold the shortcut too, which flatters the old model.
        stripped = scored(test.labels, predictions(original.classifier, test), classes)
        result["ignored"] = {"words": list(config.ignore_words), "before_without_words": stripped}
    return result | prepared.facts, model


def _moved_words(original: TextModel, model: TextModel, train: Corpus) -> list[dict[str, Any]]:
    counts = train.token_counts()
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 10_000)]
    tables, spelling = (
        (np.asarray(each.table[...]) for each in (original.classifier, model.classifier)),
        model.tokenizer.vocabulary,
    )
    return [
        {
            "word": spelling[moved.word],
            "distance": moved.distance,
            "before": [spelling[word] for word in moved.neighbours_before],
            "after": [spelling[word] for word in moved.neighbours_after],
        }
        for moved in moved_words(next(tables), next(tables), common)
    ]


def _examples(
    original: TextModel, model: TextModel, rows: Sequence[Example], labels: Classes, before: Classes, after: Classes
) -> list[dict[str, Any]]:
    """The first texts that were fixed, broken and left wrong, under both models."""
    right_before, right_after = before == labels, after == labels
    kinds = {"fixed": right_after & ~right_before, "broken": right_before & ~right_after}
    kinds["still wrong"] = ~right_before & ~right_after
    chosen = [(kind, rows[row]) for kind, holds in kinds.items() for row in np.flatnonzero(holds)[:EXAMPLES_OF_A_KIND]]
    old, new = (_leanings(each, [row.text for _, row in chosen]) for each in (original, model))
    return [
        {"kind": kind, "label": row.label, "before": old[number], "after": new[number]}
        for number, (kind, row) in enumerate(chosen)
    ]


def _leanings(model: TextModel, texts: list[str]) -> dict[int, dict[str, Any]]:
    """For each text, the class that the model leans to after each token, and how strongly."""
    found, corpus = {}, model.tokenizer.corpus(texts)
    for numbers, width in pass_rows(corpus.lengths):
        batch = corpus.batch(numbers, width)
        traces = jax.device_get(jax.jit(trace)(model.rnn, batch.ids, batch.lengths))
        for place, number in enumerate(numbers[numbers >= 0]):
            steps = (
                softmax(traces.logits[place, : batch.lengths[place]].astype(float), axis=-1)
                if batch.lengths[place]
                else np.zeros((0, 1))
            )
            found[number] = {
                "prediction": model.labels[traces.predictions[place]],
                "words": model.tokenizer.encode(texts[number]).tokens,
                "classes": steps.argmax(axis=-1).tolist(),
                "probabilities": steps.max(axis=-1).round(2).tolist(),
            }
    return found
