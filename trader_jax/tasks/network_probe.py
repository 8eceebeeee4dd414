"""An audit's probe for a model that can be scored from its word vectors, whatever its task."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Int

from trader_jax.config.audit import ProbeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.models.text_model import TextModel
from trader_jax.probes.masking import masked_corpus
from trader_jax.probes.probe import Subsets
from trader_jax.probes.search import Picks, converted, judged, search_rows
from trader_jax.probes.sis import EXACT_FROM
from trader_jax.tasks.masked import Replacement
from trader_jax.tasks.task import Answers, Task
from trader_jax.training.corpus import Corpus
from trader_jax.training.memory import FORGETFUL, Memory
from trader_jax.training.progress import Progress, silent


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkProbe:
    """A `Probe` that masks a token by putting `replacement` in place of its vector."""

    task: Task
    model: TextModel
    rows: Dataset
    replacement: Replacement
    options: ProbeOptions
    progress: Progress = silent
    memory: Memory = FORGETFUL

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
        searched = search_rows(
            confidence.judge,
            corpus,
            confidence.threshold,
            exact_from=None if self.options.sis == "exact" else EXACT_FROM,
            max_subsets=self.options.max_subsets or None,
            recurrence=confidence.recurrence,
            progress=self.progress,
            memory=self.memory,
        )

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
