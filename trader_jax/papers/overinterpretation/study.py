"""The study on one data set: retraining under masking and on subsets, to see how little of its input a task needs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config.audit import TaskOptions
from trader_jax.data.batching import slices
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.building import with_max_length
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.config import VariantOptions
from trader_jax.papers.overinterpretation.building import redrawn
from trader_jax.papers.overinterpretation.findings import Example, StudiedSet, SubsetSizes, Variant
from trader_jax.papers.overinterpretation.language import language_loss
from trader_jax.papers.overinterpretation.reading import as_read
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.replacement import replacement_vector
from trader_jax.probes.search import random_subsets, search_rows
from trader_jax.training.loop import Trial
from trader_jax.training.results import AuditScores, DataFacts
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.masked import MaskedObjective, Replacement, mask_vector
from trader_jax.training.tasks.scoring import score_baseline, score_floor, score_outcomes
from trader_jax.training.tasks.task import DROPOUT, Answers, Scores, Task, encode_rows
from trader_jax.training.trainer import Trainer

# Every training row needs a subset, so the search is coarse: this share is masked in each round, down to one word.
DROP = 0.3
EXAMPLES = 12
# Gives a trial, and the test rows masked as its training rows are.
Plan = Callable[[], tuple[Trial, Corpus | None]]
# The positions of the words that are kept, for each row that has a subset.
Positions = dict[int, Sequence[int]]


def study_set(
    name: str,
    data: Dataset,
    splits: Splits,
    trainer: Trainer,
    variants: VariantOptions,
    options: TaskOptions,
    language_model: Callable[[], TextModel],
) -> StudiedSet:
    """Trains every variant and scores it on the test rows. The trainer's memory keeps finished ones under `name`."""
    task, start, key = trainer.task, trainer.start, jax.random.key(variants.seed)
    test = encode_rows(task, start, splits.test)
    masked = functools.cache(functools.partial(masked_corpus, test, key))

    def answered(networks: Sequence[TableModel], corpus: Corpus = test) -> Answers:
        return task.answers(networks, corpus, mask_vector(start), options.beam)

    def scored(answers: Answers) -> Scores:
        return score_outcomes(task, task.outcomes(start, splits.test, answers), splits.test)

    members = [trainer.trial()] + [
        trainer.trial(params=redrawn(start.classifier, variants.seed + number), key=jax.random.fold_in(key, number))
        for number in range(1, variants.ensemble)
    ]
    at_once = trainer.trials_at_once
    fitted = [each for turn in slices(members, at_once) for each in trainer.fit(turn, "Training on full text")]
    full, on_full_text = start.retrained(fitted[0].params), answered([fitted[0].params])
    found = {"full": Variant(scored(on_full_text), fitted[0].step)}
    if len(fitted) > 1:
        found["ensemble"] = Variant(scored(answered([each.params for each in fitted])))
    del fitted, members
    rates = sorted({*variants.mask_rates, 1.0})
    curve = {rate: scored(answered([full.classifier], masked(rate, False))) for rate in rates}

    def under_masking(rate: float, whole_words: bool) -> tuple[Trial, Corpus]:
        return trainer.trial(rate, whole_words), masked(rate, whole_words)

    def on_subsets(train: Corpus, held_out: Corpus) -> tuple[Trial, Corpus]:
        return trainer.trial(corpus=train), held_out

    def on_fewer_rows(share: float) -> tuple[Trial, None]:
        return trainer.trial(corpus=trainer.train_corpus.at_most(math.ceil(share * len(trainer.train)))), None

    plans: dict[str, Plan] = {}
    for kind, rate in itertools.product(["mask", "word"] if variants.by_word else ["mask"], variants.mask_rates):
        plans[f"{kind}{round(100 * rate)}"] = functools.partial(under_masking, rate, kind == "word")
    for rate in variants.mask_rates if variants.pretraining_steps else ():
        plan = functools.partial(_pretrained, trainer, language_model, rate, variants.pretraining_steps)
        plans[f"pretrained{round(100 * rate)}"] = plan
    for share in variants.row_shares:
        plans[f"rows{round(100 * share)}"] = functools.partial(on_fewer_rows, share)
    sizes, examples = None, []
    if variants.subsets:
        blank = _search_replacement(trainer, full)
        reduced, *_ = _reduced(trainer, full, blank, splits.train, trainer.train_corpus, options)
        held_out, sizes, subsets = _reduced(trainer, full, blank, splits.test, test, options)
        answers = on_full_text, task.answers([full.classifier], held_out["sis"], blank, options.beam)
        examples = _examples(task, full, splits.test, subsets, answers)
        plans |= {kind: functools.partial(on_subsets, reduced[kind], held_out[kind]) for kind in reduced}

    def train_and_score(names: Sequence[str]) -> list[dict[str, Any]]:
        trials, corpora = zip(*(plans[each]() for each in names), strict=True)
        return [
            dataclasses.asdict(
                Variant(scored(answered([network])), step, corpus and scored(answered([network], corpus)))
            )
            for corpus, (network, step, _) in zip(
                corpora, trainer.fit(trials, f"Training {', '.join(names)}"), strict=True
            )
        ]

    for turn in slices(list(plans), at_once):
        saved = trainer.checkpointer.once("-".join(["variants", name, *turn]), functools.partial(train_and_score, turn))
        found |= zip(turn, map(Variant.restored, saved), strict=True)

    truncated = sum(corpus.truncated for corpus in (trainer.train_corpus, trainer.validation_corpus, test))
    notes = [*splits.notes, *task.notes, *[f"{truncated} rows were cut to the model's length."] * bool(truncated)]
    notes += [f"The pre-trained model is {start.origin['name']}."] if start.origin else []
    inputs = set(itertools.chain(*task.fields.values()))
    as_model_reads = (as_read(start.tokenizer, rows, inputs) for rows in (splits.train, splits.test))
    return StudiedSet(
        metric=task.metric,
        variants=found,
        test_time=[AuditScores(scores, scores.score, rate) for rate, scores in curve.items()],
        subsets=sizes,
        floor=score_floor(task, start, splits.train, splits.test),
        baseline=score_outcomes(
            task, task.baselines.baseline_outcomes(start, *as_model_reads), splits.test, task.baselines.baseline_name
        ),
        baseline_whole_text=score_baseline(task, start, splits.train, splits.test),
        examples=examples,
        steps=trainer.steps,
        data=DataFacts.of(data, truncated=truncated, splits=splits.sizes()),
        notes=notes,
    )


def _search_replacement(trainer: Trainer, full: TextModel) -> Replacement:
    """A classifier's mask may stand for one class. Its rows would all have empty subsets, and so show their label."""
    if not trainer.task.single_label:
        return mask_vector(full)
    longest = int(trainer.train_corpus.word_counts.max())
    return replacement_vector(full, "auto", longest, pairs=PAIR_MARK in trainer.train.texts[0])


def _reduced(
    trainer: Trainer, full: TextModel, blank: Replacement, rows: Dataset, corpus: Corpus, options: TaskOptions
) -> tuple[dict[str, Corpus], SubsetSizes, Positions]:
    """The rows cut down to the full model's subsets, and to as many random words. An empty subset hides them all."""
    confidence = trainer.task.confidence(full, rows, corpus, blank, options)
    searched = search_rows(
        confidence.judge,
        confidence.corpus,
        confidence.threshold,
        exact_from=0,
        drop=DROP,
        lenient=True,
        progress=trainer.progress,
        checkpointer=trainer.checkpointer,
    )
    # A subset that rounding left unconfirmed is not used: its row stays whole, in the control too.
    empty: dict[int, Any] = {row: () for row, text in enumerate(searched) if text.status == "empty"}
    kept = empty | {row: text.subsets[0].positions for row, text in enumerate(searched) if text.subsets}
    chance = empty | dict(random_subsets(corpus, searched, jax.random.key(options.seed), 1))
    counts = corpus.word_counts
    sizes = np.array([len(kept[row]) if row in kept else counts[row] for row in range(len(corpus))])
    facts = SubsetSizes(float(sizes.mean()), float((sizes / np.maximum(counts, 1)).mean()), len(empty) / len(corpus))
    return {"sis": corpus.reduced(kept), "random": corpus.reduced(chance)}, facts, kept


def _examples(
    task: Task, full: TextModel, rows: Dataset, subsets: Positions, answers: tuple[Answers, Answers]
) -> list[Example]:
    """The first rows that have a subset, however they turn out. `answers` are on the whole rows and on the subsets."""
    whole, cut = (task.format_answers(full, rows, each) for each in answers)
    texts = {row: rows.texts[row] for row in sorted(subsets)[:EXAMPLES]}
    return [
        Example(text.replace(PAIR_MARK, "\n"), full.words(text), list(map(int, subsets[row])), whole[row], cut[row])
        for row, text in texts.items()
    ]


def _pretrained(
    trainer: Trainer, language_model: Callable[[], TextModel], rate: float, steps: int
) -> tuple[Trial, None]:
    """Goes on with language modelling at `rate` on the training texts, and then trains the task on full text."""
    start: Any = trainer.start.classifier
    language = with_max_length(language_model(), trainer.start.tokenizer.max_length)
    trial = Trial(
        language.classifier,
        MaskedObjective(language_loss, mask_vector(language), float(rate), False, DROPOUT),
        Optimizer(trainer.rate, trainer.rate, decay_steps=steps),
        language.tokenizer.corpus(part for text in trainer.train.texts for part in text.split(PAIR_MARK)),
        jax.random.key(trainer.options.seed),
        steps,
    )
    body = trainer.fit([trial], f"Pre-training at {rate:.0%}")[0].params
    return trainer.trial(params=start.with_body(body)), None
