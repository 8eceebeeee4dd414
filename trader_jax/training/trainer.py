"""The trainer. Every network of the package is trained through it, whatever its task and loss."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from scipy.special import log_softmax

from trader_jax.data.batching import bucket_widths, scan_widths
from trader_jax.data.corpus import Corpus
from trader_jax.models.inference import outputs
from trader_jax.models.networks.rnn import recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.compaction import Compaction
from trader_jax.training.loop import Fitted, TrainingRun, fit
from trader_jax.training.tasks.losses import LinkFunction, Softmax
from trader_jax.training.tasks.selection import MACRO_WEIGHT, held_out_scores, selection_score

SOFTMAX = Softmax()


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Trains networks that have an embedding table.

    Attributes:
        batch_size: Texts in a step.
        widths: The lengths that batches are padded to. Calls with equal widths share their compiled programs. By
            default they are chosen from the texts.
        validation: Labelled rows for `fit(..., keep_best=True)`.
        link: Softmax for one class a text, or sigmoid for several labels. It is used to score `validation`.
        compact_table: Whether to train only the table's rows that the texts use, which is faster. It must be False
            if the loss reads the whole table, as a language-model head does.
    """

    batch_size: int
    widths: tuple[int, ...] | None = None
    validation: Corpus | None = None
    link: LinkFunction = SOFTMAX
    compact_table: bool = True
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    def fit(self, runs: Sequence[TrainingRun], stage: str = "Training", *, keep_best: bool = False) -> list[Fitted]:
        """Trains all runs, and returns their results in the same order.

        Args:
            runs: What to train. Their networks have tables of one size.
            stage: The title of the progress bar.
            keep_best: Whether each run keeps its weights from the step that scores best on `validation`.
        """
        first = runs[0].params
        corpora = list(dict.fromkeys(run.corpus for run in runs))
        widths = self.widths or training_widths(first, np.concatenate([corpus.lengths for corpus in corpora]))
        if not self.compact_table:
            if keep_best:
                runs = [dataclasses.replace(run, judge=self._score) for run in runs]
            return self._run_loop(runs, widths, stage)

        compaction = Compaction.of(corpora, first.words, may_read_ids=recurrent_layers(first) is None)
        compact_runs = compaction.shrink_runs(runs)
        if keep_best:
            compact_runs = [
                dataclasses.replace(compact, judge=self._compact_scorer(run.params, compaction))
                for compact, run in zip(compact_runs, runs, strict=True)
            ]
        return compaction.restore_results(self._run_loop(compact_runs, widths, stage), runs)

    def _run_loop(self, runs: Sequence[TrainingRun], widths: tuple[int, ...], stage: str) -> list[Fitted]:
        return fit(
            runs,
            batch_size=self.batch_size,
            widths=widths,
            stage=stage,
            progress=self.progress,
            checkpointer=self.checkpointer,
        )

    def _score(self, network: TableModel) -> float:
        assert self.validation is not None, "keep_best needs validation rows."
        return validation_score(network, self.validation, self.link)

    def _compact_scorer(self, full: TableModel, trained: Compaction) -> Callable[[TableModel], float]:
        """Scores a network with a compacted table on the validation texts, which also contain other words."""
        if trained.may_read_ids:
            return lambda compact: self._score(trained.restore(compact, full))

        # An RNN never looks at the ids, so a small table of the validation words saves copying the whole one.
        assert self.validation is not None, "keep_best needs validation rows."
        needed = Compaction.of([self.validation], full.words)
        corpus = needed.corpus(self.validation)
        initial_table = needed.select(np.asarray(full.table[...]))
        _, needed_rows, trained_rows = np.intersect1d(needed.words, trained.words, return_indices=True)

        def score(compact: TableModel) -> float:
            table = initial_table.copy()
            table[needed_rows] = np.asarray(compact.table[...])[trained_rows]
            return validation_score(compact.with_table(table), corpus, self.link)

        return score


def validation_score(model: TableModel, corpus: Corpus, link: LinkFunction = SOFTMAX) -> float:
    """Accuracy, where ties go to the lower loss. For multi-label data, a weighted mean of micro-F1 and macro-F1."""
    logits = outputs(model, corpus)
    if not isinstance(link, Softmax):
        return selection_score(held_out_scores(logits, corpus.labels, link)) / (1 + MACRO_WEIGHT)
    likelihood = np.exp(log_softmax(logits, axis=-1)[np.arange(len(corpus)), corpus.labels].astype(float).mean())
    # The tie-breaker adds less than a thousandth of one text.
    return float(((logits.argmax(axis=-1) == corpus.labels).sum() + 1e-3 * likelihood) / len(corpus))


def class_count(model: TableModel) -> int:
    """The number of a model's logits, found without running it."""
    layers = recurrent_layers(model)
    if layers is not None:
        return max(layers.architecture.outputs, 2)
    return jax.eval_shape(lambda: model(jnp.zeros((1, 16), int), jnp.full(1, 16))).shape[-1]


def training_widths(model: TableModel, lengths: Int[np.ndarray, " texts"]) -> tuple[int, ...]:
    """The lengths that batches are padded to. Our RNNs need fewer of them, since padding costs them little."""
    return bucket_widths(lengths) if recurrent_layers(model) is None else scan_widths(lengths)
