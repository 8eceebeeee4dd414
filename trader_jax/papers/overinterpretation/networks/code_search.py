"""Code search: a query and a snippet as unit vectors in one space, or read together as a pair."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trader_jax.models.networks.layers import Source, linear, param
from trader_jax.models.networks.rnn import pool
from trader_jax.models.networks.table import Drop, Ids, Lengths, Vectors, keep_all
from trader_jax.models.networks.transformer import Transformer
from trader_jax.papers.overinterpretation.networks.system import Design, Slot, System, lstm, unit

Points = Float[Array, "batch dim"]


class DeepCS(System):
    """Gu, Zhang and Kim (2018). The slots are the query, the function's name, its calls, and its other tokens."""

    def __init__(self, design: Design, words: int, source: Source):
        self.architecture, (dim, hidden) = design, (design.dim, design.hidden)
        self.table = param(source, "table", words, dim)
        # The three start equal, so that a word of the query is at once near the same word in a name or a call.
        first = lstm(source, dim, hidden, dim)
        self.description, self.name, self.calls = (jax.tree.map(jnp.copy, first) for _ in range(3))
        self.token, self.tokens = linear(source, "token", dim, 2 * hidden), linear(source, "tokens", 2 * hidden, dim)

    def query(self, slots: list[Slot], drop: Drop = keep_all) -> Points:
        return unit(self.description(drop(slots[0].vectors, 0), slots[0].lengths))

    def code(self, slots: list[Slot], drop: Drop = keep_all) -> Points:
        _, name, calls, tokens = slots
        bag = pool(jnp.tanh(self.token(drop(tokens.vectors, 1))).swapaxes(0, 1), tokens.real.T, "max")
        # One dense layer over the three encoders is the sum of a projection of each.
        fused = self.name(drop(name.vectors, 2), name.lengths) + self.calls(drop(calls.vectors, 3), calls.lengths)
        return unit(jnp.tanh(fused + self.tokens(bag)))


class TwinEncoder(System):
    """One pre-trained transformer, such as CodeBERT, reads the query and the code apart. Its states are averaged."""

    def __init__(self, design: Design, encoder: Transformer):
        self.architecture, self.table = design, encoder.table
        self.encoder = encoder.body()

    def with_body(self, other: Transformer) -> Self:
        return type(self)(self.architecture, other)

    def _point(self, slot: Slot, drop: Drop) -> Points:
        return unit(pool(self.encoder.encode(*slot, drop).swapaxes(0, 1), slot.real.T, "mean"))

    def query(self, slots: list[Slot], drop: Drop = keep_all) -> Points:
        return self._point(slots[0], drop)

    def code(self, slots: list[Slot], drop: Drop = keep_all) -> Points:
        return self._point(slots[1], lambda x, place: drop(x, place + 1000))


class PairScorer(System):
    """Feng et al. (2020): one pre-trained transformer reads `[CLS] query [SEP] code [SEP]`, and says if they match."""

    def __init__(self, design: Design, encoder: Transformer):
        self.architecture, self.table = design, encoder.table
        self.encoder = encoder.without("table")

    def with_body(self, other: Transformer) -> Self:
        return type(self)(self.architecture, self.encoder.with_body(other))

    def match(self, query: Slot, code: Slot, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        edge, ends = query.ids.shape[1], query.lengths[:, None]
        places = jnp.arange(edge + code.ids.shape[1] - 1)
        # The code follows right after the query, without an opening token of its own.
        source = jnp.minimum(jnp.where(places < ends, places, places - ends + edge + 1), len(places))
        rows = jnp.arange(len(ends))[:, None]
        vectors, ids = (jnp.concatenate(both, axis=1)[rows, source] for both in zip(query[:2], code[:2], strict=True))
        return self.encoder.read(vectors, ids, jnp.maximum(query.lengths + code.lengths - 1, 0), drop)

    def read(self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all) -> Float[Array, "batch 2"]:
        query, code = self.slots(vectors, ids, lengths)
        return self.match(query, code, drop)


PRETRAINED: dict[str, Callable[[Design, Transformer], System]] = {"codebert": TwinEncoder, "codebert_pair": PairScorer}
