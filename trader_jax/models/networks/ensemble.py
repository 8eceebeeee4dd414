"""An ensemble of RNNs that share one embedding table. Their probabilities are averaged."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from trader_jax.models.networks.rnn import Architecture, Network
from trader_jax.models.networks.table import Drop, Ids, Lengths, TableModel, Vectors, keep_all


class Ensemble(TableModel):
    kind = "ensemble"

    def __init__(self, table: Float[Array, "words dim"], members: list[Network], multi_label: bool = False):
        self.table = nnx.Param(jnp.asarray(table))
        self.members = nnx.List(members)
        self.multi_label = multi_label

    @property
    def architecture(self) -> Architecture:
        return self.members[0].architecture

    def describe(self) -> dict[str, Any]:
        description = super().describe() | {"members": len(self.members)}
        if self.multi_label:
            description["multi_label"] = True
        return description

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        logits = jnp.stack([member(drop(vectors, 0), lengths) for member in self.members])
        if self.multi_label:
            # The logit of the mean probability. The number of members cancels.
            log_positive = jax.nn.logsumexp(jax.nn.log_sigmoid(logits), axis=0)
            log_negative = jax.nn.logsumexp(jax.nn.log_sigmoid(-logits), axis=0)
            return log_positive - log_negative
        return jax.nn.logsumexp(jax.nn.log_softmax(logits), axis=0) - jnp.log(len(logits))
