"""A pre-trained encoder as a teacher: fine-tuned on the training rows, and then asked about texts and lone words."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.batching import batch_widths
from trader_jax.data.corpus import Corpus
from trader_jax.models.building import Pretrained, cut_to
from trader_jax.models.networks.half import with_full_products, with_half_products
from trader_jax.models.networks.table import Ids, Lengths, TableModel, real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer, content_hash
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.fitting import fit_classifiers
from trader_jax.training.loop import Trial
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.classification import class_loss
from trader_jax.training.tasks.masked import Masked

# 1e-4 at MiniLM's width, and half of that at BERT's.
RATE_TIMES_WIDTH = 1e-4 * 384
FEWEST_STEPS, DROPOUT, LONGEST = 60, 0.1, 256
# Up to so many rows: the epochs, and the texts in a step.
SCHEDULES = ((2000, 3, 16), (5000, 3, 32), (30_000, 2, 32), (math.inf, 1, 32))
# Texts are padded to one of these widths, in batches of so many tokens.
WIDTHS, TOKENS_PER_PASS = (4, 8, 16, 24, 32, 64, 128, 256), 1024


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A teacher that the user named.

    Attributes:
        name: Its hub name or folder.
        open: Gives it with a new head.
        sentence_vectors: Runs it frozen, as a second opinion on labels. It gives None if it cannot.
        half: Whether this machine multiplies faster in bfloat16.
        epochs: How long it is fine-tuned. By default that depends on the number of rows.
    """

    name: str
    open: Pretrained
    sentence_vectors: Callable[[Sequence[str]], Float[np.ndarray, "texts dim"] | None] | None = None
    half: bool = False
    epochs: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class FineTuned:
    """A fine-tuned encoder."""

    model: TextModel
    half: bool = False
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        labels: Sequence[str],
        texts: Sequence[str],
        targets: Int[np.ndarray, "texts *classes"],
        seed: int,
        progress: Progress = silent,
        checkpointer: Checkpointer = NO_CHECKPOINTS,
    ) -> "FineTuned":
        """Its table stays frozen, and its last step is kept, so that no other row has a say in it."""
        start = cut_to(encoder.open(labels, targets.ndim == 2), LONGEST)
        corpus, half = start.tokenizer.corpus(texts).relabelled(targets), encoder.half and _is_native(start.classifier)
        _, epochs, batch_size = next(schedule for schedule in SCHEDULES if len(texts) <= schedule[0])
        steps = max(
            math.ceil((encoder.epochs or epochs) * len(texts) / batch_size), 1 if encoder.epochs else FEWEST_STEPS
        )
        network = with_half_products(start.classifier) if half else start.classifier
        optimizer = Optimizer(RATE_TIMES_WIDTH / network.table.shape[1], decay_steps=steps)
        trial = Trial(
            network, Masked(class_loss, None, dropout_rate=DROPOUT), optimizer, corpus, jax.random.key(seed), steps
        )
        (fitted,) = fit_classifiers(
            [trial],
            batch_size=batch_size,
            widths=batch_widths(corpus.lengths, batch_size),
            stage="Fine-tuning the teacher",
            progress=progress,
            checkpointer=checkpointer,
        )
        return cls(
            start.retrained(with_full_products(fitted.params) if half else fitted.params), half, progress, checkpointer
        )

    def logits(self, texts: Sequence[str]) -> Float[np.ndarray, "texts classes"]:
        return self._answers(texts, "The teacher labels texts", vectors=False)

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        """What its head reads when it is given each word alone."""
        return self._answers(words, "The teacher reads words", vectors=True)

    def _answers(self, texts: Sequence[str], stage: str, vectors: bool) -> Float[np.ndarray, "texts columns"]:
        corpus, network = self.model.tokenizer.corpus(texts), self.model.classifier
        name = self.checkpointer.name_for("teacher", (content_hash(network), corpus.tokens, corpus.offsets, vectors))
        if (saved := self.checkpointer.restore(name)) is not None:
            return saved[0]
        network = with_half_products(network) if self.half else network
        answers = _tightly(network, corpus, vectors, self.progress(stage, len(corpus)))
        self.checkpointer.save(name, [answers])
        return answers


def _is_native(network: TableModel) -> bool:
    return isinstance(network, Transformer)


@jax.jit(static_argnames="vectors")
def _answer(network: TableModel, ids: Ids, lengths: Lengths, vectors: bool) -> jax.Array:
    if not vectors:
        return network(ids, lengths)
    # A teacher that runs in another framework gives only its table's rows.
    states = network.embed(ids)
    states = network.encode(states, ids, lengths) if isinstance(network, Transformer) else states
    return (states * real_tokens(lengths, ids.shape[1])[..., None]).sum(axis=1) / lengths.clip(1)[:, None]


def _tightly(network: TableModel, corpus: Corpus, vectors: bool, advance: Callable[[int], None]) -> np.ndarray:
    """Most of these texts are a few tokens long, and the usual widths would be mostly padding."""
    lengths, widths = corpus.lengths, np.array([*WIDTHS, max(corpus.lengths.max(), WIDTHS[-1])])
    padded, order, parts = widths[np.searchsorted(widths, lengths)], [], []
    for width in np.unique(padded).tolist():
        rows, size = np.flatnonzero(padded == width), max(TOKENS_PER_PASS // width, 1)
        for some in np.split(rows, range(size, len(rows), size)):
            batch = corpus.batch(np.pad(some, (0, size - len(some)), constant_values=-1), width)
            parts.append(np.asarray(_answer(network, batch.ids, batch.lengths, vectors))[: len(some)])
            order.append(some)
            advance(len(some))
    return np.concatenate(parts)[np.argsort(np.concatenate(order))]
