"""What the models of code and bug reports share: a row of tokens that holds each field in a slot of fixed width."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.layers import Source
from trader_jax.models.networks.rnn import Architecture, Network, init_network
from trader_jax.models.networks.table import Ids, Lengths, TableModel, Vectors, real_tokens
from trader_jax.models.networks.transformer import TransformerConfig

PAD, UNKNOWN, END = 0, 1, 2


@dataclasses.dataclass(frozen=True)
class Design:
    """A system's shape. Slots are filled up with `pad`, but a row may end early in its last.

    A summary is written with the first `written` words of the table. `encoder` is a pre-trained transformer's shape.
    `published` takes the authors' loss, layers or dropout in place of those that suit small data.
    """

    system: str
    slots: tuple[int, ...]
    dim: int
    hidden: int = 0
    layers: int = 1
    written: int = 0
    pad: int = PAD
    encoder: TransformerConfig | None = None
    published: bool = False


class Slot(NamedTuple):
    vectors: Vectors
    ids: Ids
    lengths: Lengths

    @property
    def real(self) -> Bool[Array, "batch time"]:
        return real_tokens(self.lengths, self.ids.shape[1])


class System(TableModel):
    kind = "system"
    architecture: Design

    @property
    def task_name(self) -> str:
        return self.architecture.system

    def slots(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> list[Slot]:
        real = real_tokens(lengths, ids.shape[1]) & (ids != self.architecture.pad)
        edges = itertools.pairwise(itertools.accumulate(self.architecture.slots, initial=0))
        return [Slot(vectors[:, a:b], ids[:, a:b], real[:, a:b].sum(axis=1)) for a, b in edges]


def random_source(seed: int, table: Float[np.ndarray, "words dim"]) -> Source:
    """New weights around a given table: Glorot kernels, zero biases and unit scales."""
    random = np.random.default_rng(seed)

    def source(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "table":
            return table
        if name.endswith(("bias", "scale")):
            return np.full(shape, name.endswith("scale"), np.float32)
        return (random.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(np.float32)

    return source


def lstm(source: Source, dim: int, hidden: int, outputs: int, *, bidirectional: bool = True) -> Network:
    """A max-pooled LSTM with a linear head. It takes its seed from `source`."""
    seed = int(np.asarray(source("seed", (1,)), np.float32).view(np.uint32)[0] >> 1)
    shape = Architecture(Cell("lstm"), dim, hidden, outputs, bidirectional=bidirectional, pooling="max")
    return init_network(shape, jax.random.key(seed))


def unit(vectors: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-8)
