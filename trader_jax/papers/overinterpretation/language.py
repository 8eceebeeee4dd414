"""The loss for continued pre-training of a language model on masked text."""

import optax
from jaxtyping import Array, Float

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.training.tasks.masked import MaskedInput, weighted_mean


def language_loss(model: Transformer, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    """The cross-entropy of the masked tokens. A causal model predicts each from the position before it."""
    logits = model.read(inputs.vectors, batch.ids, batch.lengths, inputs.drop)
    targets = batch.ids
    is_masked = (1 - inputs.keep) * real_tokens(batch.lengths, targets.shape[1])
    if model.architecture.causal:
        logits = logits[:, :-1]
        targets = targets[:, 1:]
        is_masked = is_masked[:, 1:]
    return weighted_mean(optax.softmax_cross_entropy_with_integer_labels(logits, targets), is_masked)
