"""Runs a user's network on vectors that are padded on the right, by padding them as the user would."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from trader_jax.models.wrap.adapter import Adapter, Feed, Plan
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head
from trader_jax.models.wrap.layout import Grid

# Tokens times dimensions in one pass outside JAX. It bounds the memory that the framework needs for a gradient.
NUMBERS_PER_PASS = 1 << 21
# The trained weights, as `Runner.arrays` lists them.
Arrays = Sequence[Any]
# The name under which a decoder's start token gets its row of the table, which no text need hold.
START_VECTOR = "<start>"


@dataclasses.dataclass(frozen=True, eq=False)
class Runner:
    """All of a wrapped network that training does not change.

    Attributes:
        encode: As the user gave it.
        samples: Texts that `encode` takes.
        names: The names of the weights that are trained, other than the table.
        pad_vector: The padding's row of the table, which is never trained.
        narrowest: The least width that it is run at. For a network that reads a fixed length, that length.
        widest: The most tokens that `encode` gives a text.
        alone: Whether each text runs at its own width, as the answer depends on padding of no fixed length.
        reads_empty: Whether it can answer for a text of no tokens. If not, it gets one token with the pad vector.
        state_widths: The widths of the states that it gives.
    """

    adapter: Adapter
    plan: Plan
    head: Head
    encode: Encode | None
    samples: tuple[str, ...]
    names: tuple[str, ...]
    pad_vector: Float[np.ndarray, " dim"]
    narrowest: int
    widest: int
    alone: bool = False
    reads_empty: bool = True
    state_widths: tuple[int, ...] = ()

    def arrays(self, weights: Arrays, table: Any) -> list[Any]:
        """The weights in the order of `names`, and then the vector of the start token if there is one."""
        start = self.adapter.start_token
        return list(weights) if start is None else [*weights, table[start]]

    def feed(self, vectors: Any, ids: Any, lengths: Any, width: int, xp: Any = np) -> tuple[Grid, Feed]:
        layout, (rows, time) = self.plan.layout, ids.shape
        has_tokens = lengths[:, None] > 0
        if not self.reads_empty:
            ids, lengths = xp.where(has_tokens, ids, int(layout.pad == 0)), xp.maximum(lengths, 1)
        grid = layout.grid(ids, lengths, width, xp)
        is_token = grid.ids != layout.pad
        places = xp.where(is_token & has_tokens, 1 + time * xp.arange(rows)[:, None] + grid.sources, 0)
        columns, ids_slot = layout.columns(grid), layout.slots[layout.ids_index]
        if self.plan.tagged:
            tags = xp.where(is_token, self.plan.words + places, layout.pad)
            columns[layout.ids_index] = layout.column(ids_slot, grid._replace(ids=tags))
        table = xp.concatenate([self.pad_vector[None], vectors.reshape(rows * time, -1)])
        return grid, Feed(table, columns, layout.column(ids_slot, grid._replace(ids=places)))

    def traced(self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, watch: bool) -> Any:
        """Each text's answer and, if watched, its states, side by side. For a network that is JAX code."""
        grid, feed = self.feed(vectors, ids, lengths, max(min(ids.shape[1], self.widest), self.narrowest), jnp)
        plan = dataclasses.replace(self.plan, watch=watch)
        return self._joined(*self.adapter.run(plan, self.named(weights), feed), grid, jnp)

    def at_width(
        self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, width: int, watch: bool = False, seed: int = 0
    ) -> np.ndarray:
        """The same, from NumPy to NumPy, in one pass."""
        grid, feed = self.feed(vectors, ids, lengths, width)
        plan = dataclasses.replace(self.plan, watch=watch)
        return self._joined(*self.adapter.evaluate(plan, self.named(weights), feed, seed), grid, np)

    def forward(self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, watch: bool, seed: int) -> Any:
        """The same, for any number of texts."""
        result = np.zeros((len(ids), self.head.columns + watch * sum(self.state_widths)), np.float32)
        for number, (rows, time, width) in enumerate(self._passes(lengths)):
            batch = (vectors[rows, :time], ids[rows, :time], lengths[rows])
            result[rows] = self.at_width(weights, *batch, width, watch, seed and seed + number)
        return result

    def backward(
        self, weights: Arrays, vectors: Any, ids: Any, lengths: Any, cotangent: Any, of_weights: bool, seed: int
    ) -> list[np.ndarray]:
        """The gradient of `sum(forward * cotangent)` for the vectors and then, if asked, for each weight."""
        of_vectors, *totals = [np.zeros_like(array) for array in (vectors, *(weights if of_weights else ()))]
        for number, (rows, time, width) in enumerate(self._passes(lengths)):
            if cotangent[rows].any():
                _, feed = self.feed(vectors[rows, :time], ids[rows, :time], lengths[rows], width)
                of_table, *parts = self.adapter.pull_back(
                    self.plan, self.named(weights), feed, cotangent[rows], of_weights, seed and seed + number
                )
                of_vectors[rows, :time] = of_table[1:].reshape(len(rows), time, -1)
                for total, part in zip(totals, parts, strict=True):
                    total += part
        return [of_vectors, *totals]

    def _passes(self, lengths: Int[np.ndarray, " rows"]) -> Iterator[tuple[np.ndarray, int, int]]:
        """Rows, longest first, with the tokens of the longest and the width to run at. Empty rows go by themselves."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            longest = int(lengths[order[0]])
            width = max(longest, self.narrowest)
            shortest = width if self.alone and width > self.narrowest else min(longest, 1)
            size = min((lengths[order] >= shortest).sum(), max(NUMBERS_PER_PASS // (width * len(self.pad_vector)), 1))
            yield order[:size], max(longest, 1), width
            order = order[size:]

    def named(self, weights: Arrays) -> dict[str, Any]:
        names = self.names if self.adapter.start_token is None else (*self.names, START_VECTOR)
        return dict(zip(names, weights, strict=True))

    def _joined(self, answer: Any, states: list[Any], grid: Grid, xp: Any) -> Any:
        read = grid.real if self.adapter.averages_states else grid.real & (grid.sources == grid.lengths[:, None] - 1)
        if math.prod(answer.shape) != len(read) * self.head.columns:
            raise CannotAdapt("the shape of its answer depends on the length of the texts")
        parts = [answer.reshape(len(read), -1)]
        for state in states:
            if state.shape[:-1] == read.shape:
                state = xp.where(read[..., None], state, 0).sum(axis=1) / xp.maximum(read.sum(axis=1)[:, None], 1)
            if state.ndim not in (2, 3) or len(state) != len(read):
                raise CannotAdapt("its states do not have a row for each text")
            parts.append(state[:, -1] if state.ndim == 3 else state)
        return xp.concatenate([part.astype(np.float32) for part in parts], axis=1)
