"""Several networks on one table, whose probabilities are averaged."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from trader_jax.networks.rnn import Architecture, Network
from trader_jax.networks.table import Drop, Ids, Lengths, TableModel, Vectors, keep_all


class Ensemble(TableModel):
    kind = "ensemble"

    def __init__(self, table: Float[Array, "words dim"], members: list[Network]):
        self.table = nnx.Param(jnp.asarray(table))
        self.members = nnx.List(members)

    @property
    def architecture(self) -> Architecture:
        return self.members[0].architecture

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"members": len(self.members)}

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        each = jnp.stack([jax.nn.log_softmax(member(drop(vectors, 0), lengths)) for member in self.members])
        return jax.nn.logsumexp(each, axis=0) - jnp.log(len(each))
