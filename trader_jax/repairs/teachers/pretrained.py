"""A pre-trained encoder as a teacher: fine-tuned on the training rows, and then asked about texts and lone words."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.batching import batch_widths
from trader_jax.data.corpus import Corpus
from trader_jax.models.building import PretrainedLoader, with_max_length
from trader_jax.models.networks.half import with_full_products, with_half_products
from trader_jax.models.networks.table import Ids, Lengths, TableModel, real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer, content_hash
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.losses import class_loss
from trader_jax.training.tasks.masked import MaskedObjective
from trader_jax.training.trainer import Trainer

# Divided by the embedding width, this gives a learning rate of 1e-4 for MiniLM and half of that for BERT.
RATE_TIMES_WIDTH = 1e-4 * 384
MIN_STEPS = 60
DROPOUT = 0.1
MAX_LENGTH = 256
# (up to so many training rows, epochs, batch size)
SCHEDULES = ((2000, 3, 16), (5000, 3, 32), (30_000, 2, 32), (math.inf, 1, 32))
# For inference, texts are padded to one of these lengths, in batches of about so many tokens.
WIDTHS = (4, 8, 16, 24, 32, 64, 128, 256)
TOKENS_PER_BATCH = 1024


@dataclasses.dataclass(frozen=True)
class TeacherEncoder:
    """A teacher that the user named.

    Attributes:
        name: Its hub name or folder.
        open: Gives it with a new head.
        sentence_vectors: Encodes texts without fine-tuning, for the checks. It gives None if it cannot.
        half: Whether this machine multiplies faster in bfloat16.
        epochs: How long it is fine-tuned. By default that depends on the number of rows.
    """

    name: str
    open: PretrainedLoader
    sentence_vectors: Callable[[Sequence[str]], Float[np.ndarray, "texts dim"] | None] | None = None
    half: bool = False
    epochs: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class FineTunedTeacher:
    """A fine-tuned encoder. `half` runs it in bfloat16. Its answers are checkpointed."""

    model: TextModel
    half: bool = False
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    def logits(self, texts: Sequence[str]) -> Float[np.ndarray, "texts classes"]:
        return self._answers(texts, "The teacher labels texts", vectors=False)

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        """The mean of its last hidden states when it is given each word alone."""
        return self._answers(words, "The teacher reads words", vectors=True)

    def _answers(self, texts: Sequence[str], stage: str, vectors: bool) -> Float[np.ndarray, "texts columns"]:
        corpus = self.model.tokenizer.corpus(texts)
        network = self.model.classifier
        name = self.checkpointer.name_for("teacher", (content_hash(network), corpus.tokens, corpus.offsets, vectors))
        saved = self.checkpointer.restore(name)
        if saved is not None:
            return saved[0]
        if self.half:
            network = with_half_products(network)
        answers = _run_short_texts(network, corpus, vectors, self.progress(stage, len(corpus)))
        self.checkpointer.save(name, [answers])
        return answers


def fine_tune_teacher(
    encoder: TeacherEncoder,
    labels: Sequence[str],
    texts: Sequence[str],
    targets: Int[np.ndarray, "texts *classes"],
    seed: int,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> FineTunedTeacher:
    """Fine-tunes an encoder with its table frozen. The last step is kept, so that no validation row influences it."""
    start = with_max_length(encoder.open(labels, targets.ndim == 2), MAX_LENGTH)
    corpus = start.tokenizer.corpus(texts).relabelled(targets)
    _, epochs, batch_size = next(schedule for schedule in SCHEDULES if len(texts) <= schedule[0])
    steps = math.ceil((encoder.epochs or epochs) * len(texts) / batch_size)
    if not encoder.epochs:
        steps = max(steps, MIN_STEPS)

    half = encoder.half and isinstance(start.classifier, Transformer)
    network = with_half_products(start.classifier) if half else start.classifier
    optimizer = Optimizer(RATE_TIMES_WIDTH / network.table.shape[1], decay_steps=steps)
    objective = MaskedObjective(class_loss, None, dropout_rate=DROPOUT)
    run = TrainingRun(network, objective, optimizer, corpus, jax.random.key(seed), steps)
    trainer = Trainer(
        batch_size, batch_widths(corpus.lengths, batch_size), progress=progress, checkpointer=checkpointer
    )
    (fitted,) = trainer.fit([run], "Fine-tuning the teacher")
    trained = with_full_products(fitted.params) if half else fitted.params
    return FineTunedTeacher(start.retrained(trained), half, progress, checkpointer)


@jax.jit(static_argnames="vectors")
def _run_batch(network: TableModel, ids: Ids, lengths: Lengths, vectors: bool) -> jax.Array:
    """Each text's logits or, with `vectors`, the mean of its last hidden states."""
    if not vectors:
        return network(ids, lengths)
    # A teacher that runs in another framework gives only its table's rows.
    states = network.embed(ids)
    if isinstance(network, Transformer):
        states = network.encode(states, ids, lengths)
    return (states * real_tokens(lengths, ids.shape[1])[..., None]).sum(axis=1) / lengths.clip(1)[:, None]


def _run_short_texts(network: TableModel, corpus: Corpus, vectors: bool, advance: Callable[[int], None]) -> np.ndarray:
    """Runs a whole corpus. Most of its texts have few tokens, so the usual widths would be mostly padding."""
    widths = np.array([*WIDTHS, max(corpus.lengths.max(), WIDTHS[-1])])
    padded_lengths = widths[np.searchsorted(widths, corpus.lengths)]
    order = []
    parts = []
    for width in np.unique(padded_lengths).tolist():
        rows = np.flatnonzero(padded_lengths == width)
        size = max(TOKENS_PER_BATCH // width, 1)
        for batch_rows in np.split(rows, range(size, len(rows), size)):
            batch = corpus.batch(np.pad(batch_rows, (0, size - len(batch_rows)), constant_values=-1), width)
            parts.append(np.asarray(_run_batch(network, batch.ids, batch.lengths, vectors))[: len(batch_rows)])
            order.append(batch_rows)
            advance(len(batch_rows))
    return np.concatenate(parts)[np.argsort(np.concatenate(order))]
