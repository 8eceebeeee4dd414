"""The study on one data set: how little of its input does a task need?

It trains a model on full text, and variants on randomly masked text and on that model's sufficient input subsets
(SIS). If a variant scores about as well, most of the input was not needed.

A sufficient input subset is a set of words that alone keeps a prediction. The "floor" is the score of a predictor that
ignores its input, and a "trial" is one training run.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trader_jax.config.audit import TaskOptions
from trader_jax.data.batching import slices
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splits
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import counted
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.config import VariantOptions
from trader_jax.papers.overinterpretation.baseline_inputs import visible_to_model
from trader_jax.papers.overinterpretation.building import reinitialized
from trader_jax.papers.overinterpretation.findings import (
    NewCode,
    StudiedSet,
    SubsetExample,
    SubsetSizes,
    Variant,
    from_json,
)
from trader_jax.papers.overinterpretation.near_copies import rows_without_near_copy
from trader_jax.papers.overinterpretation.pretraining import continue_pretraining
from trader_jax.papers.overinterpretation.subset_sizes import Sizes, empty_by_class, size_only_outcomes
from trader_jax.papers.overinterpretation.tasks.summarization import SummarizationTask
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.search import random_subsets, search_rows
from trader_jax.training.loop import TrainingRun
from trader_jax.training.results import AuditScores, DataFacts
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.ablation import task_replacement
from trader_jax.training.tasks.masked import Replacement, mask_vector
from trader_jax.training.tasks.scoring import score_baseline, score_floor, score_outcomes
from trader_jax.training.tasks.task import Answers, Outcomes, Scores, Task, encode_rows

# Every training row needs a subset, so the search is coarse: each round masks this share of the remaining words.
DROP_PER_ROUND = 0.3
# The number of test rows whose subsets the report shows.
SHOWN_EXAMPLES = 12
# Sets up one variant, lazily: its training run, and the test rows masked as in that training.
VariantSetup = Callable[[], tuple[TrainingRun, Corpus | None]]


class _ReducedRows(NamedTuple):
    """Rows cut down to their sufficient subsets.

    Attributes:
        corpora: Under "sis" the subsets, and under "random" as many random words of each row, as a control.
        sizes: The number of words that each row keeps.
        positions: The word positions of each row's subset, for the rows that have one.
    """

    corpora: dict[str, Corpus]
    sizes: Sizes
    positions: dict[int, Sequence[int]]


class _TestScorer:
    """Scores networks on the test rows, whole or masked. All networks see the same masks."""

    def __init__(self, trainer: TaskTraining, rows: Dataset, beam: int, seed: int):
        self.task = trainer.task
        self.model = trainer.start
        self.rows = rows
        self.beam = beam
        self.corpus = encode_rows(self.task, self.model, rows)
        self.masked = functools.cache(functools.partial(masked_corpus, self.corpus, jax.random.key(seed)))

    def answers(self, networks: Sequence[TableModel], corpus: Corpus) -> Answers:
        return self.task.answers(networks, corpus, mask_vector(self.model), self.beam)

    def outcomes(self, answers: Answers) -> Outcomes:
        return self.task.outcomes(self.model, self.rows, answers)

    def score(self, networks: Sequence[TableModel], corpus: Corpus) -> Scores:
        return score_outcomes(self.task, self.outcomes(self.answers(networks, corpus)), self.rows)


def study_set(
    name: str,
    data: Dataset,
    splits: Splits,
    trainer: TaskTraining,
    variants: VariantOptions,
    options: TaskOptions,
    language_model: Callable[[], TextModel],
) -> StudiedSet:
    """Trains every variant, and scores it on the test rows.

    Args:
        name: The data set's name, under which finished variants are checkpointed.
        data: All rows, as they were read.
        splits: The examples to train, validate and test on.
        trainer: Holds the task, the untrained model and the training settings.
        variants: Which variants to train.
        options: The beam width, and when a subset is sufficient.
        language_model: Loads the pre-trained model with its language head, for continued pre-training.
    """
    task = trainer.task
    start = trainer.start
    test = _TestScorer(trainer, splits.test, options.beam, variants.seed)

    networks, best_step = _train_on_full_text(trainer, variants.ensemble, variants.seed)
    full = start.retrained(networks[0])
    full_answers = test.answers([full.classifier], test.corpus)
    full_outcomes = test.outcomes(full_answers)
    results = {"full": Variant(score_outcomes(task, full_outcomes, splits.test), best_step)}
    if len(networks) > 1:
        results["ensemble"] = Variant(test.score(networks, test.corpus))
    del networks  # Frees their memory for the variants.
    test_time = []
    outcomes_at_rate = {}
    for rate in sorted({*variants.mask_rates, 1.0}):
        outcomes_at_rate[rate] = test.outcomes(test.answers([full.classifier], test.masked(rate, False)))
        scores = score_outcomes(task, outcomes_at_rate[rate], splits.test)
        test_time.append(AuditScores(scores, scores.score, rate))

    setups = _variant_setups(trainer, test, variants, language_model)
    subset_sizes = None
    examples = []
    if variants.subsets:
        replacement = task_replacement(task, full, splits.train)
        reduced_train = _reduce_to_subsets(trainer, full, replacement, splits.train, trainer.train_corpus, options)
        reduced_test = _reduce_to_subsets(trainer, full, replacement, splits.test, test.corpus, options)
        subset_sizes = _subset_sizes(test, splits.train, reduced_train.sizes, reduced_test.sizes)
        subset_answers = task.answers([full.classifier], reduced_test.corpora["sis"], replacement, options.beam)
        examples = _examples(task, full, splits.test, reduced_test.positions, full_answers, subset_answers)

        def on_subsets(kind: str) -> tuple[TrainingRun, Corpus]:
            return trainer.trial(corpus=reduced_train.corpora[kind]), reduced_test.corpora[kind]

        for kind in reduced_train.corpora:
            setups[kind] = functools.partial(on_subsets, kind)
    results |= _train_variants(name, trainer, test, setups)

    truncated = sum(corpus.truncated for corpus in (trainer.train_corpus, trainer.validation_corpus, test.corpus))
    notes = [*splits.notes, *task.notes]
    if truncated:
        notes.append(f"{counted(truncated, 'row was', 'rows were')} cut to the model's length.")
    if start.origin:
        notes.append(f"The pre-trained model is {start.origin['name']}.")
    input_parts = set(itertools.chain(*task.fields.values()))
    visible_train = visible_to_model(start.tokenizer, splits.train, input_parts)
    visible_test = visible_to_model(start.tokenizer, splits.test, input_parts)
    baseline_outcomes = task.baselines.baseline_outcomes(start, visible_train, visible_test)
    compared = {"full": full_outcomes, "all_masked": outcomes_at_rate[1.0], "baseline": baseline_outcomes}
    return StudiedSet(
        metric=task.metric,
        variants=results,
        test_time=test_time,
        subsets=subset_sizes,
        floor=score_floor(task, start, splits.train, splits.test),
        baseline=score_outcomes(task, baseline_outcomes, splits.test, task.baselines.baseline_name),
        baseline_whole_text=score_baseline(task, start, splits.train, splits.test),
        examples=examples,
        new_code=_on_new_code(task, splits, compared),
        steps=trainer.steps,
        data=DataFacts.of(data, truncated=truncated, splits=splits.sizes()),
        notes=notes,
    )


def _train_on_full_text(trainer: TaskTraining, count: int, seed: int) -> tuple[list[TableModel], int]:
    """Trains `count` networks with different seeds. Also returns the first one's best step."""
    trials = [trainer.trial()]
    for member in range(1, count):
        network = reinitialized(trainer.start.classifier, seed + member)
        trials.append(trainer.trial(params=network, key=jax.random.fold_in(jax.random.key(seed), member)))
    fitted = []
    for group in slices(trials, trainer.trials_at_once):
        fitted += trainer.fit(group, "Training on full text")
    return [result.params for result in fitted], fitted[0].step


def _variant_setups(
    trainer: TaskTraining, test: _TestScorer, variants: VariantOptions, language_model: Callable[[], TextModel]
) -> dict[str, VariantSetup]:
    """The variants that need no subsets, under names such as "mask80"."""

    def with_masking(rate: float, whole_words: bool) -> tuple[TrainingRun, Corpus]:
        return trainer.trial(rate, whole_words), test.masked(rate, whole_words)

    def with_pretraining(rate: float) -> tuple[TrainingRun, None]:
        network = continue_pretraining(trainer, language_model(), rate, variants.pretraining_steps)
        return trainer.trial(params=network), None

    def with_fewer_rows(share: float) -> tuple[TrainingRun, None]:
        return trainer.trial(corpus=trainer.train_corpus.at_most(math.ceil(share * len(trainer.train)))), None

    setups: dict[str, VariantSetup] = {}
    for rate in variants.mask_rates:
        setups[f"mask{round(100 * rate)}"] = functools.partial(with_masking, rate, False)
    if variants.by_word:
        for rate in variants.mask_rates:
            setups[f"word{round(100 * rate)}"] = functools.partial(with_masking, rate, True)
    if variants.pretraining_steps:
        for rate in variants.mask_rates:
            setups[f"pretrained{round(100 * rate)}"] = functools.partial(with_pretraining, rate)
    for share in variants.row_shares:
        setups[f"rows{round(100 * share)}"] = functools.partial(with_fewer_rows, share)
    return setups


def _train_variants(
    set_name: str, trainer: TaskTraining, test: _TestScorer, setups: dict[str, VariantSetup]
) -> dict[str, Variant]:
    """Trains as many variants at once as memory allows, and checkpoints each group's scores."""

    def train_and_score(names: Sequence[str]) -> list[dict[str, Any]]:
        trials, masked_tests = zip(*(setups[name]() for name in names), strict=True)
        fitted = trainer.fit(trials, f"Training {', '.join(names)}")
        records = []
        for result, masked_test in zip(fitted, masked_tests, strict=True):
            on_full_text = test.score([result.params], test.corpus)
            on_masked_text = test.score([result.params], masked_test) if masked_test else None
            records.append(dataclasses.asdict(Variant(on_full_text, result.step, on_masked_text)))
        return records

    results = {}
    for group in slices(list(setups), trainer.trials_at_once):
        key = "-".join(["variants", set_name, *group])
        saved = trainer.checkpointer.once(key, functools.partial(train_and_score, group))
        for name, record in zip(group, saved, strict=True):
            results[name] = from_json(Variant, record)
    return results


def _reduce_to_subsets(
    trainer: TaskTraining,
    full: TextModel,
    replacement: Replacement,
    rows: Dataset,
    corpus: Corpus,
    options: TaskOptions,
) -> _ReducedRows:
    """Searches each row's sufficient subset for the model `full`, and masks all other words."""
    confidence = trainer.task.confidence(full, rows, corpus, replacement, options)
    searches = search_rows(
        confidence.judge,
        confidence.corpus,
        confidence.threshold,
        exact_from=0,
        drop=DROP_PER_ROUND,
        lenient=True,
        progress=trainer.progress,
        checkpointer=trainer.checkpointer,
    )
    # A row without a confirmed subset stays whole, in the control too.
    empty: dict[int, Any] = {row: () for row, search in enumerate(searches) if search.status == "empty"}
    subsets = empty | {row: search.subsets[0].positions for row, search in enumerate(searches) if search.subsets}
    controls = empty | dict(random_subsets(corpus, searches, jax.random.key(options.seed), 1))
    word_counts = corpus.word_counts
    sizes = np.array([len(subsets[row]) if row in subsets else word_counts[row] for row in range(len(corpus))])
    return _ReducedRows({"sis": corpus.reduced(subsets), "random": corpus.reduced(controls)}, sizes, subsets)


def _subset_sizes(test: _TestScorer, train: Dataset, train_sizes: Sizes, sizes: Sizes) -> SubsetSizes:
    """Describes the sizes of the test rows' subsets."""
    outcomes = size_only_outcomes(test.task, test.model, train, train_sizes, test.rows, sizes)
    return SubsetSizes(
        mean_size=float(sizes.mean()),
        mean_fraction=float((sizes / np.maximum(test.corpus.word_counts, 1)).mean()),
        empty=float((sizes == 0).mean()),
        empty_by_class=empty_by_class(test.task, test.model, test.rows, sizes),
        size_alone=score_outcomes(test.task, outcomes, test.rows, "the subset's size alone"),
    )


def _on_new_code(task: Task, splits: Splits, outcomes: Mapping[str, Outcomes]) -> NewCode | None:
    """A summarizer's scores on the test rows that have no near copy in training."""
    if not isinstance(task, SummarizationTask):
        return None
    rows = rows_without_near_copy(splits.train, splits.test)
    if len(rows) < 2:
        return None
    scores = {name: score_outcomes(task, each[rows], splits.test.take(rows)) for name, each in outcomes.items()}
    return NewCode(len(rows), **scores)


def _examples(
    task: Task,
    full: TextModel,
    rows: Dataset,
    subsets: dict[int, Sequence[int]],
    full_answers: Answers,
    subset_answers: Answers,
) -> list[SubsetExample]:
    """The first rows that have a subset. They are not cherry-picked."""
    on_full_text = task.format_answers(full, rows, full_answers)
    on_subset = task.format_answers(full, rows, subset_answers)
    examples = []
    for row in sorted(subsets)[:SHOWN_EXAMPLES]:
        text = rows.texts[row]
        positions = [int(position) for position in subsets[row]]
        examples.append(
            SubsetExample(text.replace(PAIR_MARK, "\n"), full.words(text), positions, on_full_text[row], on_subset[row])
        )
    return examples
