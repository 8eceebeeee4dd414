"""Code search: a query and a snippet as unit vectors in one space, or read together as a pair."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trader_jax.models.networks.layers import WeightSource, linear, param
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Vectors, keep_all
from trader_jax.models.networks.transformer import Transformer
from trader_jax.papers.overinterpretation.networks.system import SlotBatch, System, SystemConfig, lstm, normalize_l2

Embeddings = Float[Array, "batch dim"]


class DualEncoder(System):
    """Embeds a row's query and its code separately, as unit vectors in one space."""

    def query(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        raise NotImplementedError

    def code(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        raise NotImplementedError


class DeepCS(DualEncoder):
    """Gu, Zhang and Kim (2018). The slots are the query, the function's name, its calls, and its other tokens."""

    def __init__(self, config: SystemConfig, words: int, source: WeightSource):
        self.architecture = config
        dim = config.dim
        hidden = config.hidden
        self.table = param(source, "table", words, dim)
        # The three LSTMs start equal, so that the same word has the same embedding in a query, a name and a call.
        first = lstm(source, dim, hidden, dim)
        self.description, self.name, self.calls = (jax.tree.map(jnp.copy, first) for _ in range(3))
        self.token = linear(source, "token", dim, 2 * hidden)
        self.tokens = linear(source, "tokens", 2 * hidden, dim)

    def query(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        return normalize_l2(self.description(drop(slots[0].vectors, 0), slots[0].lengths))

    def code(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        _, name, calls, tokens = slots
        bag = pool(jnp.tanh(self.token(drop(tokens.vectors, 1))).swapaxes(0, 1), tokens.real.T, "max")
        # One dense layer over the three encoders is the sum of a projection of each.
        fused = self.name(drop(name.vectors, 2), name.lengths) + self.calls(drop(calls.vectors, 3), calls.lengths)
        return normalize_l2(jnp.tanh(fused + self.tokens(bag)))


class TwinEncoder(DualEncoder):
    """One pre-trained transformer, such as CodeBERT, reads query and code separately, with mean pooling."""

    def __init__(self, config: SystemConfig, encoder: Transformer):
        self.architecture = config
        self.table = encoder.table
        self.encoder = encoder.body()

    def with_body(self, other: Transformer) -> Self:
        return type(self)(self.architecture, other)

    def _embed_slot(self, slot: SlotBatch, drop: Drop) -> Embeddings:
        return normalize_l2(pool(self.encoder.encode(*slot, drop).swapaxes(0, 1), slot.real.T, "mean"))

    def query(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        return self._embed_slot(slots[0], drop)

    def code(self, slots: list[SlotBatch], drop: Drop = keep_all) -> Embeddings:
        # The offset gives the code other dropout masks than the query.
        return self._embed_slot(slots[1], lambda x, stream: drop(x, stream + 1000))


class PairScorer(System):
    """Feng et al. (2020): one pre-trained transformer reads `[CLS] query [SEP] code [SEP]`, and says if they match."""

    def __init__(self, config: SystemConfig, encoder: Transformer):
        self.architecture = config
        self.table = encoder.table
        self.encoder = encoder.without("table")

    def with_body(self, other: Transformer) -> Self:
        return type(self)(self.architecture, self.encoder.with_body(other))

    def match(self, query: SlotBatch, code: SlotBatch, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        """The logits of "no match" and "match" for each pair."""
        query_width = query.ids.shape[1]
        query_ends = query.lengths[:, None]
        positions = jnp.arange(query_width + code.ids.shape[1] - 1)
        # Skip the query's padding and the code's opening token.
        taken = jnp.where(positions < query_ends, positions, positions - query_ends + query_width + 1)
        taken = jnp.minimum(taken, len(positions))
        rows = jnp.arange(len(query_ends))[:, None]
        vectors = jnp.concatenate([query.vectors, code.vectors], axis=1)[rows, taken]
        ids = jnp.concatenate([query.ids, code.ids], axis=1)[rows, taken]
        return self.encoder.read(vectors, ids, jnp.maximum(query.lengths + code.lengths - 1, 0), drop)

    def read(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        query, code = self.slots(vectors, ids, lengths)
        return self.match(query, code, drop)


PRETRAINED: dict[str, Callable[[SystemConfig, Transformer], System]] = {
    "codebert": TwinEncoder,
    "codebert_pair": PairScorer,
}
