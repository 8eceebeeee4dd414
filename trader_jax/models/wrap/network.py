"""A user's own network as a `TableModel`, so that it is analysed and trained like our JAX networks."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from trader_jax.errors import UserError
from trader_jax.models.networks.table import Drop, Ids, Lengths, Steps, TableModel, Vectors, keep_all
from trader_jax.models.wrap.adapter import Weights
from trader_jax.models.wrap.callbacks import run_on_host, trace_on_host
from trader_jax.models.wrap.runner import Runner

# `steps` runs the network on at most this many prefixes of a text. In a longer text, neighbouring tokens share one.
MAX_PREFIXES = 64


class WrappedNetwork(TableModel):
    """The table and the trainable weights are JAX arrays. All else is in `runner`."""

    kind = "wrapped"

    def __init__(self, runner: Runner, arrays: Weights):
        self.table = nnx.Param(jnp.asarray(arrays[runner.spec.table], np.float32))
        self.weights = nnx.List([nnx.Param(jnp.asarray(arrays[name], np.float32)) for name in runner.names])
        self.runner = runner

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        seed = jnp.int32(0)
        if drop is not keep_all and self.runner.adapter.has_dropout:
            # The network applies its own dropout. Its seed is a hash of our dropout mask, which is 0 at a rate of 0.
            seed = jnp.sum((drop(jnp.ones(256), 1) == 0) * (jnp.arange(1, 257) ** 3 % 1_000_003), dtype=np.int32)
        else:
            vectors = drop(vectors, 0)
        return self.runner.head.logits(self._run(vectors, ids, lengths, False, seed), jnp)

    @property
    def state_blocks(self) -> dict[str, int]:
        widths = self.runner.state_widths
        if not widths:
            return {}
        names = [f"h{layer + 1}" for layer in range(len(widths))] if len(widths) > 1 else ["h"]
        return {"x": self.table.shape[1]} | dict(zip(names, widths, strict=True))

    def steps(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        """Records the state and logits at each token. It has no gradient."""
        if not self.runner.traces_tokens:
            return self._steps_of_prefixes(vectors, ids, lengths)
        head = self.runner.head
        weights = self.runner.arrays([weight[...] for weight in self.weights], self.table[...])
        tokens, texts = trace_on_host(self.runner, weights, vectors, ids, lengths)
        logits = head.logits(tokens[..., : head.columns].reshape(-1, head.columns), jnp).reshape(*ids.shape, -1)
        return Steps(jnp.concatenate([vectors, tokens[..., head.columns :]], axis=-1), logits, head.logits(texts, jnp))

    def _steps_of_prefixes(self, vectors: Vectors, ids: Ids, lengths: Lengths) -> Steps:
        head = self.runner.head
        time = ids.shape[1]
        strides = jnp.maximum(-(-lengths // MAX_PREFIXES), 1)

        def run_prefix(number: Array) -> Array:
            prefix_lengths = jnp.where(number * strides < lengths, jnp.minimum((number + 1) * strides, lengths), 0)
            return self._run(vectors, ids, prefix_lengths, True, jnp.int32(0))

        prefixes = jax.lax.map(run_prefix, jnp.arange(min(time, MAX_PREFIXES))).swapaxes(0, 1)
        prefix_of_token = jnp.minimum(jnp.arange(time) // strides[:, None], MAX_PREFIXES - 1)
        after = jax.lax.stop_gradient(jnp.take_along_axis(prefixes, prefix_of_token[..., None], axis=1))
        logits = head.logits(after[..., : head.columns].reshape(-1, head.columns), jnp).reshape(*ids.shape, -1)
        entering = jnp.pad(after[:, :-1, head.columns :], ((0, 0), (1, 0), (0, 0)))
        final = logits[jnp.arange(len(ids)), jnp.maximum(lengths - 1, 0)]
        return Steps(jnp.concatenate([vectors, entering], axis=-1), logits, final)

    @property
    def task_name(self) -> str | None:
        return "regressor" if self.runner.head.classes.is_regression else None

    def describe(self) -> dict[str, Any]:
        adapter = self.runner.adapter
        shape = {"words": self.words, "dim": self.table.shape[1]}
        description = {"kind": self.kind, "framework": adapter.framework, "name": adapter.name, **shape}
        if order := self.runner.head.classes.order:
            description["output_order"] = list(order)
        if adapter.needs_code:
            description["needs_code"] = True
        return description

    def last_layer_names(self) -> tuple[str, str | None] | None:
        """The names of the weight and the bias of what seems to be the last layer, if that may be trained."""
        names = self.runner.adapter.last_layer(self.runner.head.columns)
        return names if names and set(filter(None, names)) <= set(self.runner.names) else None

    def last_layer_inputs(self, texts: Sequence[str]) -> Float[np.ndarray, "texts features"] | None:
        """What that layer takes in when the user's own network runs. None unless it is one vector for each text."""
        runner = self.runner
        return runner.adapter.last_layer_inputs(self.rebuild(), runner.head.columns, texts, runner.encode)

    def rebuild(self) -> Any:
        """A new object of the user's class with these weights."""
        return self.runner.adapter.rebuild(self.arrays())

    def arrays(self) -> Weights:
        """The table and the weights, by their names in the user's model."""
        runner = self.runner
        table = np.array(self.table[...])
        if table.shape != (runner.spec.words, len(runner.pad_vector)):
            raise UserError(f"The table now has the shape {table.shape}, which does not fit {runner.adapter.name}.")
        if runner.spec.layout.pad >= 0:
            table[runner.spec.layout.pad] = runner.pad_vector
        weights = {name: np.asarray(weight[...]) for name, weight in zip(runner.names, self.weights, strict=True)}
        return weights | {runner.spec.table: table}

    def _run(self, vectors: Vectors, ids: Ids, lengths: Lengths, with_states: bool, seed: Array) -> Array:
        weights = self.runner.arrays([weight[...] for weight in self.weights], self.table[...])
        vectors = jnp.asarray(vectors, np.float32)
        if self.runner.adapter.traceable:
            return self.runner.traced(weights, vectors, jnp.asarray(ids), jnp.asarray(lengths), with_states)
        return run_on_host(self.runner, with_states, weights, vectors, jnp.asarray(ids), jnp.asarray(lengths), seed)
