"""The base class of the networks for code and bug reports. Each field of a row fills a slot of fixed width.

A "system" is a published model for code search, code summarization or duplicate bug reports, chosen by `--system`.
"""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.layers import WeightSource
from trader_jax.models.networks.rnn import Architecture, Network, init_network
from trader_jax.models.networks.table import Ids, Lengths, TableModel, Vectors, real_tokens
from trader_jax.models.networks.transformer import TransformerConfig

# The ids of the special tokens.
PAD = 0
UNKNOWN = 1
END = 2


@dataclasses.dataclass(frozen=True)
class SystemConfig:
    """A system's architecture. The field names are keys of `model.json`.

    Attributes:
        system: The value of `--system`.
        slots: The width of each slot, in tokens. A row may end before its last slot does.
        dim: The width of the embeddings.
        hidden: The width of the hidden layers.
        layers: The depth of the Transformer summarizer's encoder and decoder.
        written: The number of words, at the start of the vocabulary, that a summarizer can generate.
        pad: The id that slots are padded with.
        encoder: The architecture of a pre-trained transformer, if the system has one.
        published: Whether to use the authors' loss, layers or dropout in place of those that suit small data.
        min_summary: The fewest words that a summarizer writes.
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
    min_summary: int = 1


class SlotBatch(NamedTuple):
    """One field of a batch of rows."""

    vectors: Vectors
    ids: Ids
    lengths: Lengths

    @property
    def real(self) -> Bool[Array, "batch time"]:
        return real_tokens(self.lengths, self.ids.shape[1])


class System(TableModel):
    """A network that reads rows which are laid out in slots."""

    kind = "system"
    architecture: SystemConfig

    @property
    def task_name(self) -> str:
        return self.architecture.system

    def slots(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> list[SlotBatch]:
        """Cuts a batch into its fields."""
        real = real_tokens(lengths, ids.shape[1]) & (ids != self.architecture.pad)
        edges = itertools.pairwise(itertools.accumulate(self.architecture.slots, initial=0))
        return [
            SlotBatch(vectors[:, start:end], ids[:, start:end], real[:, start:end].sum(axis=1)) for start, end in edges
        ]


def random_source(seed: int, table: Float[np.ndarray, "words dim"]) -> WeightSource:
    """An initializer: the given embedding table, Glorot kernels, zero biases and unit scales."""
    rng = np.random.default_rng(seed)

    def source(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "table":
            return table
        if name.endswith(("bias", "scale")):
            return np.full(shape, name.endswith("scale"), np.float32)
        return (rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(np.float32)

    return source


def lstm(source: WeightSource, dim: int, hidden: int, outputs: int, *, bidirectional: bool = True) -> Network:
    """A max-pooled LSTM with a linear head. It takes its seed from `source`."""
    seed = int(np.asarray(source("seed", (1,)), np.float32).view(np.uint32)[0] >> 1)
    shape = Architecture(Cell("lstm"), dim, hidden, outputs, bidirectional=bidirectional, pooling="max")
    return init_network(shape, jax.random.key(seed))


def normalize_l2(vectors: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """Scales each vector to length 1."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-8)
