"""A pre-trained encoder as a teacher: it is fine-tuned on the training rows, and then asked about lone words."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.models.building import PretrainedLoader, with_max_length
from trader_jax.models.inference import map_model
from trader_jax.models.networks.table import Ids, Lengths, TableModel, real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.candidates.last_layer import refit_last_layer
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.repairs.subject import Subject
from trader_jax.training.fine_tuning import MIN_STEPS, FineTuner

MAX_LENGTH = 256
# (up to so many training rows, epochs, batch size)
SCHEDULES = ((2000, 3, 16), (5000, 3, 32), (30_000, 2, 32), (math.inf, 1, 32))
# By default the fine-tuning reads at most so many tokens, but takes at least one epoch.
TOKEN_BUDGET = 400_000


@dataclasses.dataclass(frozen=True)
class TeacherEncoder:
    """A teacher that the user named.

    Attributes:
        name: Its hub name or folder.
        open: Gives it with a new head.
        half: Whether this machine multiplies faster in bfloat16.
        epochs: How long it is fine-tuned. By default that depends on the amount of text.
    """

    name: str
    open: PretrainedLoader
    half: bool = False
    epochs: float | None = None


def fine_tune_teacher(encoder: TeacherEncoder, subject: Subject, inputs: TrainingInputs) -> TextModel:
    """Fits the head in closed form, and then trains all layers. No validation row influences the weights.

    A random head would waste the first epochs, and disturb the layers below it (Kumar et al., ICLR 2022).
    """
    start = with_max_length(encoder.open(subject.model.labels, subject.model.multi_label), MAX_LENGTH)
    network = refit_last_layer(start, inputs.texts, inputs.targets) or start.classifier
    corpus = start.tokenizer.corpus(inputs.texts).relabelled(inputs.targets)
    _, epochs, batch_size = next(schedule for schedule in SCHEDULES if len(corpus) <= schedule[0])
    tuner = FineTuner(
        subject.task.link, batch_size, half=encoder.half, progress=subject.progress, checkpointer=subject.checkpointer
    )
    affordable = min(epochs, max(TOKEN_BUDGET / max(corpus.lengths.sum(), 1), 1))
    steps = tuner.steps_for(encoder.epochs or affordable, len(corpus))
    if not encoder.epochs:
        steps = max(steps, MIN_STEPS)
    return start.retrained(tuner.fit(network, corpus, steps, jax.random.key(subject.seed), "Fine-tuning the teacher"))


def word_vectors(model: TextModel | FrozenEncoder, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
    """The mean of the model's last hidden states when it is given each word alone, at length one."""
    if isinstance(model, FrozenEncoder):
        # It keeps them, and most are the same words in every job.
        return model.encode(words)[:, -1].astype(np.float32)
    corpus = model.tokenizer.corpus(words)
    vectors = map_model(
        lambda network, batch, _: _mean_states(network, batch.ids, batch.lengths), model.classifier, corpus
    )
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@jax.jit
def _mean_states(network: TableModel, ids: Ids, lengths: Lengths) -> jax.Array:
    # A teacher that runs in another framework gives only its table's rows.
    states = network.embed(ids)
    if isinstance(network, Transformer):
        states = network.encode(states, ids, lengths)
    return (states * real_tokens(lengths, ids.shape[1])[..., None]).sum(axis=1) / lengths.clip(1)[:, None]
