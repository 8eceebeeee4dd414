"""Training classifiers with the one loop, on tables cut down to the words in use."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from trader_jax.errors import UserError
from trader_jax.networks.rnn import RNNClassifier
from trader_jax.networks.table import TableModel
from trader_jax.training.batching import scan_widths
from trader_jax.training.compaction import Compaction
from trader_jax.training.corpus import Corpus
from trader_jax.training.inference import log_probabilities
from trader_jax.training.loop import Fitted, Trial, fit
from trader_jax.training.memory import FORGETFUL, Memory
from trader_jax.training.progress import Progress, silent


def validation_score(model: TableModel, corpus: Corpus) -> float:
    """Accuracy. Ties go to the lower loss, which adds less than a thousandth of one text."""
    scores = log_probabilities(model, corpus)
    likelihood = np.exp(scores[np.arange(len(corpus)), corpus.labels].astype(float).mean())
    return float(((scores.argmax(axis=-1) == corpus.labels).sum() + 1e-3 * likelihood) / len(corpus))


def fit_classifiers(
    trials: Sequence[Trial],
    *,
    batch_size: int,
    validation: Corpus | None = None,
    widths: tuple[int, ...] | None = None,
    stage: str = "Training",
    progress: Progress = silent,
    memory: Memory = FORGETFUL,
) -> list[Fitted]:
    """Trains `RNNClassifier`s on compacted tables. With `validation`, each keeps its best step on that corpus."""
    first = trials[0].params
    classes = max(first.architecture.outputs, 2)
    if any(trial.corpus.labels.max(initial=0) >= classes for trial in trials):
        raise UserError(f"A label is past the model's {classes} classes.")
    corpora = list({trial.corpus: None for trial in trials})
    words = Compaction.of(corpora, first.words)
    small = {corpus: words.corpus(corpus) for corpus in corpora}
    compacted = [
        dataclasses.replace(
            trial,
            params=words.shrink(trial.params),
            objective=words.objective(trial.objective),
            corpus=small[trial.corpus],
            judge=None if validation is None else _judge(trial.params, words, validation),
        )
        for trial in trials
    ]
    widths = widths or scan_widths(np.concatenate([corpus.lengths for corpus in corpora]))
    results = fit(compacted, batch_size=batch_size, widths=widths, stage=stage, progress=progress, memory=memory)
    return [
        result._replace(
            params=result.params.with_table(trial.params.table[...])
            if trial.optimizer.table_rate is None
            else words.restore(result.params, trial.params)
        )
        for trial, result in zip(trials, results, strict=True)
    ]


def _judge(full: RNNClassifier, trained: Compaction, validation: Corpus) -> Callable[[RNNClassifier], float]:
    """Scores a compacted model on texts that also hold other words, without copying the whole table."""
    needed = Compaction.of([validation], full.words)
    corpus, start = needed.corpus(validation), needed.select(np.asarray(full.table[...]))
    _, here, there = np.intersect1d(needed.words, trained.words, return_indices=True)

    def judge(small: RNNClassifier) -> float:
        table = start.copy()
        table[here] = np.asarray(small.table[...])[there]
        return validation_score(small.with_table(table), corpus)

    return judge
