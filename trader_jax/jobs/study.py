"""`study`: retraining under masking and on subsets, to see how little of its input a task needs."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from trader_jax.config import StudyConfig
from trader_jax.data.linked import contents
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.io.checkpoints import Checkpoints
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.workdir import Result, Workdir
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.findings import study_findings
from trader_jax.papers.overinterpretation.language import language_loss
from trader_jax.papers.overinterpretation.networks.code_search import TwinEncoder
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.search import random_subsets, search_rows
from trader_jax.systems.building import redrawn
from trader_jax.systems.catalogue import glue_task, task_named
from trader_jax.systems.experiment import Experiment
from trader_jax.systems.task import DROPOUT, replacement_of
from trader_jax.tasks.masked import Masked
from trader_jax.training.corpus import Corpus
from trader_jax.training.loop import Trial
from trader_jax.training.progress import Progress, silent
from trader_jax.training.step import Optimizer

# Every training row needs a subset, so the search is coarse: this share is masked in each round, down to one word.
DROP = 0.3
# A trial, and the test rows masked as its training rows are.
Variant = Callable[[], tuple[Trial, Corpus | None]]


def study(config: StudyConfig, progress: Progress = silent) -> Result:
    with Workdir("study", config) as work:
        if config.pretraining_steps and not (config.model or config.system == "codebert"):
            raise UserError("--pretraining_steps continues a language model's pre-training, and needs --model.")
        sets = {name: glue_task(config, name) for name in config.glue}
        sets = sets or {config.system or "classifier": (task_named(config.system), config)}
        data = {name: task.read(own) for name, (task, own) in sets.items()}
        if finished := work.claim(row for parts, _ in data.values() for row in contents(parts)):
            return finished

        def run(name: str) -> Result:
            def staged(stage: str, total: int) -> Any:
                return progress(f"{name}: {stage}", total)

            found = _study(Experiment.of(*sets[name], data[name][0], staged, work.checkpoints), name, work.checkpoints)
            return found | {"notes": data[name][1] + found["notes"]}

        results = {}
        for name in sets:
            fresh = work.checkpoints.get(name) is None
            results[name] = work.checkpoints.once(name, functools.partial(run, name))
            if fresh:
                work.checkpoints.drop_arrays()
        return work.finish(study_findings(results) | {"config": dataclasses.asdict(config)})


def _study(experiment: Experiment, name: str, checkpoints: Checkpoints) -> Result:
    config: Any = experiment.config
    test, key = experiment.corpora["test"], jax.random.key(config.seed)
    masked = functools.cache(lambda rate, whole_words: masked_corpus(test, key, rate, whole_words))
    members = [
        experiment.trial(params=redrawn(experiment.start.classifier, config.seed + n), key=jax.random.fold_in(key, n))
        for n in range(1, config.ensemble)
    ]
    models = [
        fitted
        for some in _chunks([experiment.trial(), *members], experiment.at_once())
        for fitted in experiment.fit(some, "Training on full text")
    ]
    full, ensemble = experiment.trained(models[0]), [each.params for each in models]
    found: Result = {"full": {"text": experiment.scored(ensemble[:1], paired=True), "step": models[0].step}}
    found |= {"ensemble": {"text": experiment.scored(ensemble)}} if members else {}
    del models, ensemble
    curve = [
        {"rate": rate} | experiment.scored([full.classifier], masked(rate, False))
        for rate in sorted({*config.mask_rates, 1.0})
    ]

    def under_masking(rate: float, whole_words: bool) -> tuple[Trial, Corpus]:
        return experiment.trial(rate, whole_words), masked(rate, whole_words)

    variants: dict[str, Variant] = {}
    for (kind, whole), rate in itertools.product({"mask": False, "word": True}.items(), config.mask_rates):
        if config.by_word or not whole:
            variants[f"{kind}{round(100 * rate)}"] = functools.partial(under_masking, rate, whole)
    for rate in config.mask_rates if config.pretraining_steps else ():
        variants[f"pretrained{round(100 * rate)}"] = functools.partial(_pretrained, experiment, rate)
    subsets = None
    if config.subsets:
        (train, _), (held_out, subsets) = (_subsets(experiment, full, split) for split in ("train", "test"))
        for kind in train:
            variants[kind] = lambda kind=kind: (experiment.trial(corpus=train[kind]), held_out[kind])  # type: ignore[misc]

    def train_and_score(names: list[str]) -> Result:
        trials, corpora = zip(*(variants[own]() for own in names), strict=True)
        return {
            own: {"text": experiment.scored([fitted.params], paired=True), "step": fitted.step}
            | ({} if corpus is None else {"masked": experiment.scored([fitted.params], corpus, paired=True)})
            for own, corpus, fitted in zip(
                names, corpora, experiment.fit(trials, f"Training {', '.join(names)}"), strict=True
            )
        }

    for names in _chunks(list(variants), experiment.at_once()):
        found |= checkpoints.once("-".join([name, *names]), functools.partial(train_and_score, names))
    measured = {"variants": found, "test_time": curve, "subsets": subsets}
    return measured | experiment.references(paired=True) | experiment.facts()


def _chunks(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _subsets(experiment: Experiment, full: TextModel, split: str) -> tuple[dict[str, Corpus], Result]:
    """The split cut down to the full model's subsets, and to as many random words. An empty subset hides them all."""
    config: Any = experiment.config
    corpus = experiment.corpora[split]
    judge, judged, threshold, *_ = experiment.task.confidence(full, experiment.rows[split], corpus, config)
    searched = search_rows(
        judge,
        judged,
        threshold,
        exact_from=0,
        drop=DROP,
        lenient=True,
        progress=experiment.progress,
        memory=experiment.memory,
    )
    # A subset that rounding left unconfirmed is not used: its row stays whole, in the control too.
    empty: dict[int, Any] = {row: () for row, text in enumerate(searched) if text.status == "empty"}
    kept = empty | {row: text.subsets[0].positions for row, text in enumerate(searched) if text.subsets}
    chance = empty | dict(random_subsets(corpus, searched, jax.random.key(config.seed), 1))
    counts = corpus.word_counts
    sizes = np.array([len(kept[row]) if row in kept else counts[row] for row in range(len(corpus))])
    facts = {
        "mean_size": sizes.mean(),
        "mean_fraction": (sizes / np.maximum(counts, 1)).mean(),
        "empty": len(empty) / len(corpus),
    }
    return {"sis": corpus.reduced(kept), "random": corpus.reduced(chance)}, {
        name: float(value) for name, value in facts.items()
    }


def _pretrained(experiment: Experiment, rate: float) -> tuple[Trial, None]:
    """Goes on with language modelling at `rate` on the training texts, and then trains the task on full text."""
    config: Any = experiment.config
    start: Any = experiment.start.classifier
    language = load_transformer(experiment.start.origin["name"], language=True)
    reader = dataclasses.replace(language.tokenizer, max_length=min(config.max_length, language.tokenizer.max_length))
    corpus = reader.corpus(part for row in experiment.rows["train"] for part in row.text.split(PAIR_MARK))
    objective, steps = (
        Masked(language_loss, replacement_of(language), float(rate), False, DROPOUT),
        config.pretraining_steps,
    )
    optimizer = Optimizer(experiment.rate, experiment.rate, decay_steps=steps)
    trial = Trial(language.classifier, objective, optimizer, corpus, jax.random.key(config.seed), steps)
    body = experiment.fit([trial], f"Pre-training at {rate:.0%}")[0].params
    return experiment.trial(
        params=TwinEncoder(start.architecture, body) if isinstance(start, TwinEncoder) else start.with_body(body)
    ), None
