"""Language modelling on masked text, as a stage before the task."""

import optax
from jaxtyping import Array, Float

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.table import real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.training.tasks.masked import MaskedInput, weighted_mean


def language_loss(model: Transformer, batch: Batch, seen: MaskedInput) -> Float[Array, ""]:
    """The cross-entropy of the masked tokens. A model that only looks back predicts each from the place before it."""
    logits, ids = model.read(seen.vectors, batch.ids, batch.lengths, seen.drop), batch.ids
    asked = (1 - seen.keep) * real_tokens(batch.lengths, ids.shape[1])
    if model.architecture.causal:
        logits, ids, asked = logits[:, :-1], ids[:, 1:], asked[:, 1:]
    return weighted_mean(optax.softmax_cross_entropy_with_integer_labels(logits, ids), asked)
