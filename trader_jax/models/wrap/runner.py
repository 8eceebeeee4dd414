"""Runs a user's network on right-padded embeddings, after padding them again as the user's `encode` would.

`encode` is the user's function from texts to the network's arguments. "The table" is the network's embedding matrix.
"""

import dataclasses
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from trader_jax.models.wrap.adapter import Adapter, NetworkInputs, RunSpec
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head
from trader_jax.models.wrap.inputs.layout import PaddedBatch

# Tokens times dimensions in one pass outside JAX. It bounds the memory that the framework needs for a gradient.
NUMBERS_PER_PASS = 1 << 21
# The trained weights, as `Runner.arrays` lists them.
Arrays = Sequence[Any]
# The weight name for the embedding of a decoder's start token. It is passed separately, as no text need contain it.
START_VECTOR = "<start>"


@dataclasses.dataclass(frozen=True, eq=False)
class Runner:
    """The static part of a user's network: all that training does not change.

    Attributes:
        encode: As the user gave it.
        samples: Texts that `encode` takes.
        names: The names of the weights that are trained, other than the table.
        pad_vector: The padding's row of the table, which is never trained.
        min_width: The smallest padded length that it takes. For a network that reads a fixed length, that length.
        max_width: The most tokens that `encode` gives a text.
        unbatched: Whether each text runs at its own width, as the answer depends on padding of no fixed length.
        accepts_empty: Whether it can answer for a text of no tokens. If not, it gets one token with the pad vector.
        state_widths: The widths of the states that it gives.
        traces_tokens: Whether `token_trace` works on it.
    """

    adapter: Adapter
    spec: RunSpec
    head: Head
    encode: Encode | None
    samples: tuple[str, ...]
    names: tuple[str, ...]
    pad_vector: Float[np.ndarray, " dim"]
    min_width: int
    max_width: int
    unbatched: bool = False
    accepts_empty: bool = True
    state_widths: tuple[int, ...] = ()
    traces_tokens: bool = False

    def arrays(self, weights: Arrays, table: Any) -> list[Any]:
        """The weights in the order of `names`, and then the vector of the start token if there is one."""
        start = self.adapter.start_token
        return list(weights) if start is None else [*weights, table[start]]

    def output_width(self, with_states: bool) -> int:
        """The number of columns that the forward pass returns."""
        return self.head.columns + (sum(self.state_widths) if with_states else 0)

    def feed(self, vectors: Any, ids: Any, lengths: Any, width: int, xp: Any = np) -> tuple[PaddedBatch, NetworkInputs]:
        """Lays a right-padded batch out as the network's inputs. `xp` is `numpy` or `jax.numpy`."""
        layout = self.spec.layout
        rows, time = ids.shape
        has_tokens = lengths[:, None] > 0
        if not self.accepts_empty:
            ids = xp.where(has_tokens, ids, int(layout.pad == 0))
            lengths = xp.maximum(lengths, 1)
        padded = layout.pad_batch(ids, lengths, width, xp)
        is_token = padded.ids != layout.pad
        # Row 0 of the replacement table is the padding's vector. The texts' vectors follow, one text after another.
        text_starts = 1 + time * xp.arange(rows)[:, None]
        vector_rows = xp.where(is_token & has_tokens, text_starts + padded.positions, 0)
        columns = layout.columns(padded)
        ids_argument = layout.arguments[layout.ids_index]
        if self.spec.positions_as_ids:
            position_ids = xp.where(is_token, self.spec.words + vector_rows, layout.pad)
            columns[layout.ids_index] = layout.column(ids_argument, padded._replace(ids=position_ids))
        table = xp.concatenate([self.pad_vector[None], vectors.reshape(rows * time, -1)])
        return padded, NetworkInputs(table, columns, layout.column(ids_argument, padded._replace(ids=vector_rows)))

    def traced(self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, with_states: bool) -> Any:
        """The forward pass of a JAX network. Each row holds a text's scores and then, if asked, its states."""
        width = max(min(ids.shape[1], self.max_width), self.min_width)
        padded, feed = self.feed(vectors, ids, lengths, width, jnp)
        spec = dataclasses.replace(self.spec, with_states=with_states)
        return self._concatenate_outputs(*self.adapter.run(spec, self.named(weights), feed), padded, jnp)

    def at_width(
        self,
        weights: Arrays,
        vectors: Any,
        ids: Any,
        lengths: Any,
        width: int,
        with_states: bool = False,
        seed: int = 0,
    ) -> np.ndarray:
        """Like `traced`, for a network of any framework: one batch of NumPy arrays, padded to `width`."""
        padded, feed = self.feed(vectors, ids, lengths, width)
        spec = dataclasses.replace(self.spec, with_states=with_states)
        return self._concatenate_outputs(*self.adapter.evaluate(spec, self.named(weights), feed, seed), padded, np)

    def forward(self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, with_states: bool, seed: int) -> Any:
        """Like `at_width`, for any number of texts. A `seed` other than 0 switches dropout on."""
        result = np.zeros((len(ids), self.output_width(with_states)), np.float32)
        for number, (rows, time, width) in enumerate(self.sub_batches(lengths)):
            batch = (vectors[rows, :time], ids[rows, :time], lengths[rows])
            result[rows] = self.at_width(weights, *batch, width, with_states, _sub_batch_seed(seed, number))
        return result

    def backward(
        self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, cotangent: Any, wrt_weights: bool, seed: int
    ) -> list[Any]:
        """The gradient of `sum(forward * cotangent)` for the vectors and then, if asked, for each weight.

        The weights' gradients may be tensors, on the network's device.
        """
        d_vectors = np.zeros_like(vectors)
        d_weights: list[Any] = []
        for number, (rows, time, width) in enumerate(self.sub_batches(lengths)):
            if not cotangent[rows].any():
                continue
            _, inputs = self.feed(vectors[rows, :time], ids[rows, :time], lengths[rows], width)
            d_table, *gradients = self.adapter.vjp(
                self.spec, self.named(weights), inputs, cotangent[rows], wrt_weights, _sub_batch_seed(seed, number)
            )
            # Row 0 of the table is the padding's vector.
            d_vectors[rows, :time] = d_table[1:].reshape(len(rows), time, -1)
            d_weights = list(map(operator.add, d_weights, gradients)) if d_weights else gradients
        if wrt_weights and not d_weights:
            d_weights = [0 * weight for weight in weights]
        return [d_vectors, *d_weights]

    def sub_batches(self, lengths: Int[np.ndarray, " rows"]) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yields row numbers, their longest length and their padded width. Empty texts get their own batch."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            longest = int(lengths[order[0]])
            width = max(longest, self.min_width)
            shortest = width if self.unbatched and width > self.min_width else min(longest, 1)
            fitting = max(NUMBERS_PER_PASS // (width * len(self.pad_vector)), 1)
            size = min((lengths[order] >= shortest).sum(), fitting)
            yield order[:size], max(longest, 1), width
            order = order[size:]

    def named(self, weights: Arrays) -> dict[str, Any]:
        names = self.names if self.adapter.start_token is None else (*self.names, START_VECTOR)
        return dict(zip(names, weights, strict=True))

    def _concatenate_outputs(self, answer: Any, states: list[Any], padded: PaddedBatch, xp: Any) -> Any:
        """Puts each text's scores and its pooled states side by side."""
        pooled_tokens = padded.real
        if not self.adapter.averages_states:
            is_last = padded.positions == padded.lengths[:, None] - 1
            pooled_tokens = pooled_tokens & is_last
        if math.prod(answer.shape) != len(pooled_tokens) * self.head.columns:
            raise CannotAdapt("the shape of its answer depends on the length of the texts")
        parts = [answer.reshape(len(pooled_tokens), -1)]
        for state in states:
            if state.shape[:-1] == pooled_tokens.shape:
                state = xp.where(pooled_tokens[..., None], state, 0).sum(axis=1) / xp.maximum(
                    pooled_tokens.sum(axis=1)[:, None], 1
                )
            if state.ndim not in (2, 3) or len(state) != len(pooled_tokens):
                raise CannotAdapt("its states do not have a row for each text")
            parts.append(state[:, -1] if state.ndim == 3 else state)
        return xp.concatenate([part.astype(np.float32) for part in parts], axis=1)


def _sub_batch_seed(seed: int, number: int) -> int:
    """A different dropout seed for each sub-batch. 0 means no dropout, and stays 0."""
    return seed + number if seed else 0
