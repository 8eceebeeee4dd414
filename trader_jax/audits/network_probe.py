"""An audit's probe for a model that can be scored from its word vectors, whatever its task."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Int

from trader_jax.config.audit import ProbeOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.text_model import TextModel
from trader_jax.probes.judging import Picks, judged
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.probe import RANDOM_DRAWS, Subsets
from trader_jax.probes.search import NOT_REACHED, Searched, converted, search_rows
from trader_jax.probes.sis import EXACT_FROM
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Answers, Task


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
    # About how many passes the search may take.
    budget: int | None = None

    @functools.cached_property
    def corpus(self) -> Corpus:
        return self.task.corpus(self.model, self.rows)

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        return self.corpus.word_counts

    def answers(self, rate: float) -> Answers:
        masked = masked_corpus(self.corpus, jax.random.key(self.options.seed), rate, self.options.whole_words)
        return self.task.answers([self.model.classifier], masked, self.replacement, self.options.beam)

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        # A ranking is judged among all the rows, so only the other tasks can leave out those that are not searched.
        among = np.arange(len(self.rows)) if self.task.ranks_rows else rows
        confidence = self.task.confidence(
            self.model, self.rows.take(among), self.corpus.take(among), self.replacement, self.options
        )
        places = np.searchsorted(among, rows)
        corpus = confidence.corpus.take(places)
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
        searched = search(corpus) if self.budget is None else _within(self.budget, search, corpus, self.options.seed)

        def rate(picks: Picks, targets: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
            values = judged(confidence.judge, corpus if targets is None else corpus.relabelled(targets), picks)
            return confidence.unit(values), values >= confidence.threshold

        return Subsets(
            words=[self.model.words(self.rows.texts[row]) for row in rows.tolist()],
            searched=[converted(text, confidence.unit) for text in searched],
            answers=[confidence.answers[place] for place in places.tolist()],
            rate=rate,
            threshold=round(float(confidence.unit(confidence.threshold)), 12),
            meaning=confidence.meaning,
        )


def _within(budget: int, search: Callable[[Corpus], list[Searched]], corpus: Corpus, seed: int) -> list[Searched]:
    """Searches texts in random order, in groups that the rest of the budget covers at the mean cost so far."""
    found = [NOT_REACHED] * len(corpus)
    order, done, spent, size = np.random.default_rng(seed).permutation(len(corpus)), 0, 0, 1
    while len(rows := order[done : done + size]):
        for row, text in zip(rows, search(corpus.take(rows)), strict=True):
            found[row], done, spent = text, done + 1, spent + max(text.passes, 2) + RANDOM_DRAWS * len(text.subsets)
        # A mean of few texts is a poor guess, so a group is at most as large as all before it.
        size = min(done, max(budget - spent, 0) * done // spent)
    return found
