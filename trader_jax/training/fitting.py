"""Training classifiers with the one loop, on tables cut down to the words in use."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from scipy.special import log_softmax

from trader_jax.data.batching import bucket_widths, scan_widths
from trader_jax.data.corpus import Corpus
from trader_jax.errors import UserError
from trader_jax.models.inference import outputs
from trader_jax.models.networks.recurrent import recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.compaction import Compaction
from trader_jax.training.loop import Fitted, Trial, fit
from trader_jax.training.tasks.held_out import MACRO_WEIGHT, held_out_scores, merit_of
from trader_jax.training.tasks.links import Link, Softmax

SOFTMAX = Softmax()


def validation_score(model: TableModel, corpus: Corpus, link: Link = SOFTMAX) -> float:
    """Accuracy, where ties go to the lower loss. For multi-label data, a weighted mean of micro-F1 and macro-F1."""
    logits = outputs(model, corpus)
    if not isinstance(link, Softmax):
        return merit_of(held_out_scores(logits, corpus.labels, link)) / (1 + MACRO_WEIGHT)
    likelihood = np.exp(log_softmax(logits, axis=-1)[np.arange(len(corpus)), corpus.labels].astype(float).mean())
    # The tie-breaker adds less than a thousandth of one text.
    return float(((logits.argmax(axis=-1) == corpus.labels).sum() + 1e-3 * likelihood) / len(corpus))


def class_count(model: TableModel) -> int:
    """The number of a model's logits, found without running it."""
    if (layers := recurrent_layers(model)) is not None:
        return max(layers.architecture.outputs, 2)
    return jax.eval_shape(lambda: model(jnp.zeros((1, 16), int), jnp.full(1, 16))).shape[-1]


def training_widths(model: TableModel, lengths: Int[np.ndarray, " texts"]) -> tuple[int, ...]:
    """The widths that batches are padded to. Padding costs our own RNNs little, and other models its full price."""
    return bucket_widths(lengths) if recurrent_layers(model) is None else scan_widths(lengths)


def fit_classifiers(
    trials: Sequence[Trial],
    *,
    batch_size: int,
    validation: Corpus | None = None,
    link: Link = SOFTMAX,
    widths: tuple[int, ...] | None = None,
    stage: str = "Training",
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> list[Fitted]:
    """Trains `TableModel`s on compacted tables. With `validation`, each keeps its best step on that corpus."""
    first = trials[0].params
    classes = class_count(first)
    if any(trial.corpus.labels.max(initial=0) >= classes for trial in trials):
        raise UserError(f"A label is past the model's {classes} classes.")
    corpora = list({trial.corpus: None for trial in trials})
    words = Compaction.of(corpora, first.words, may_read_ids=recurrent_layers(first) is None)
    compacted = [
        dataclasses.replace(small, judge=None if validation is None else _judge(trial.params, words, validation, link))
        for small, trial in zip(words.trials(trials), trials, strict=True)
    ]
    widths = widths or training_widths(first, np.concatenate([corpus.lengths for corpus in corpora]))
    results = fit(
        compacted, batch_size=batch_size, widths=widths, stage=stage, progress=progress, checkpointer=checkpointer
    )
    return words.results(results, trials)


def _judge(full: TableModel, trained: Compaction, validation: Corpus, link: Link) -> Callable[[TableModel], float]:
    """Scores a compacted model on texts that also hold other words. Where it can, it spares copying the whole table."""
    if trained.may_read_ids:
        return lambda small: validation_score(trained.restore(small, full), validation, link)
    needed = Compaction.of([validation], full.words)
    corpus, start = needed.corpus(validation), needed.select(np.asarray(full.table[...]))
    _, here, there = np.intersect1d(needed.words, trained.words, return_indices=True)

    def judge(small: TableModel) -> float:
        table = start.copy()
        table[here] = np.asarray(small.table[...])[there]
        return validation_score(small.with_table(table), corpus, link)

    return judge
