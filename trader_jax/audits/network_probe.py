"""Audits a network of any task, by replacing the vectors of masked tokens.

A probe runs a model on masked texts, and searches for sufficient input subsets: sets of words that alone keep a
prediction. `confidence.judge` computes the model's confidence under a mask.
"""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Int

from trader_jax.config.audit import ProbeOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.text_model import TextModel
from trader_jax.probes.driver import Budget, run_in_groups
from trader_jax.probes.masking import WordSets, evaluate_word_sets, masked_corpus
from trader_jax.probes.probe import NOT_REACHED, RANDOM_DRAWS, SisResult, Subsets
from trader_jax.probes.search import search_rows
from trader_jax.probes.sis import EXACT_FROM, INITIAL_PASSES
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Answers, Task, encode_rows


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkProbe:
    """A `Probe` that masks a token by putting `replacement` in place of its vector."""

    task: Task
    model: TextModel
    rows: Dataset
    replacement: Replacement
    options: ProbeOptions
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS
    # About how many forward passes the search may take.
    budget: int | None = None

    @functools.cached_property
    def corpus(self) -> Corpus:
        return encode_rows(self.task, self.model, self.rows)

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        return self.corpus.word_counts

    def masked_outputs(self, rate: float) -> Answers:
        masked = masked_corpus(self.corpus, jax.random.key(self.options.seed), rate, self.options.whole_words)
        return self.task.answers([self.model.classifier], masked, self.replacement, self.options.task.beam)

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        # In a ranking task a row's score depends on all the other rows, so none can be left out.
        scored_rows = np.arange(len(self.rows)) if self.task.ranks_rows else rows
        confidence = self.task.confidence(
            self.model, self.rows.take(scored_rows), self.corpus.take(scored_rows), self.replacement, self.options.task
        )
        indices = np.searchsorted(scored_rows, rows)
        corpus = confidence.corpus.take(indices)
        search = functools.partial(
            search_rows,
            confidence.judge,
            threshold=confidence.threshold,
            exact_from=None if self.options.sis == "exact" else EXACT_FROM,
            max_subsets=self.options.max_subsets or None,
            recurrence=confidence.recurrence,
            progress=self.progress,
            checkpointer=self.checkpointer,
        )
        if self.budget is None:
            results = search(corpus)
        else:
            order = np.random.default_rng(self.options.seed).permutation(len(corpus))
            reached = run_in_groups(lambda group: search(corpus.take(group)), order, Budget(self.budget), _cost)
            results = [result or NOT_REACHED for result in reached]

        def evaluate(sets: WordSets, targets: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
            labelled = corpus if targets is None else corpus.relabelled(targets)
            values = evaluate_word_sets(confidence.judge, labelled, sets)
            return confidence.unit(values), values >= confidence.threshold

        return Subsets(
            words=[self.model.words(self.rows.texts[row]) for row in rows.tolist()],
            results=[result.map_confidences(confidence.unit) for result in results],
            predictions=[confidence.answers[index] for index in indices.tolist()],
            evaluate=evaluate,
            threshold=round(float(confidence.unit(confidence.threshold)), 12),
            meaning=confidence.meaning,
        )


def _cost(result: SisResult) -> int:
    """The forward passes for one text, with the random controls that its subsets will get."""
    return max(result.passes, INITIAL_PASSES) + RANDOM_DRAWS * len(result.subsets)
