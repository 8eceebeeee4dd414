"""Continued pre-training of a language model on a task's texts, at a given masking rate."""

import dataclasses
import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from trader_jax.data.corpus import Batch
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.building import with_max_length
from trader_jax.models.networks.table import TableModel, real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Optimizer
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.masked import MaskedInput, MaskedObjective, mask_vector, weighted_mean
from trader_jax.training.tasks.task import DROPOUT


@dataclasses.dataclass(frozen=True)
class LanguageLoss:
    """The cross-entropy of the masked tokens. A causal model predicts each from the position before it.

    The output layer is most of a small model's work, so it runs only at the masked positions, and only for `words`.

    Attributes:
        words: The sorted ids that the softmax ranges over. They include every token of the texts.
        rate: The share of each text that is masked, which bounds the number of masked positions.
    """

    words: tuple[int, ...]
    rate: float

    def __call__(self, model: Transformer, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
        states = model.encode(inputs.vectors, batch.ids, batch.lengths, inputs.drop)
        targets = batch.ids
        is_masked = (1 - inputs.keep) * real_tokens(batch.lengths, targets.shape[1])
        if model.architecture.causal:
            states = states[:, :-1]
            targets = targets[:, 1:]
            is_masked = is_masked[:, 1:]
        tokens = model.packing.tokens if model.packing else targets.size
        # Rounding can mask one more token in each text.
        most = min(math.ceil(self.rate * tokens) + len(targets), targets.size)
        places = jnp.unravel_index(jnp.argsort(-is_masked.ravel())[:most], targets.shape)
        words = np.array(self.words)
        logits = model.word_logits(states[places], words)
        labels = jnp.searchsorted(words, targets[places]).clip(max=len(words) - 1)
        return weighted_mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels), is_masked[places])


def continue_pretraining(trainer: TaskTraining, language_model: TextModel, rate: float, steps: int) -> TableModel:
    """Trains the language model on the training texts at this masking rate, and gives it the task's head."""
    language = with_max_length(language_model, trainer.start.tokenizer.max_length)
    corpus = language.tokenizer.corpus(part for text in trainer.train.texts for part in text.split(PAIR_MARK))
    loss = LanguageLoss(tuple(corpus.used_ids().tolist()), float(rate))
    run = TrainingRun(
        language.classifier,
        MaskedObjective(loss, mask_vector(language), float(rate), False, DROPOUT),
        Optimizer(trainer.rate, trainer.rate, decay_steps=steps),
        corpus,
        jax.random.key(trainer.options.seed),
        steps,
    )
    body = trainer.fit([run], f"Pre-training at {rate:.0%}")[0].params
    return cast(Transformer, trainer.start.classifier).with_body(body)
