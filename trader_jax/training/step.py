"""One optimiser step, as a pure function that runs under `jit`, `vmap` and `pmap`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from trader_jax.data.corpus import Batch

# A pytree that is called with parameters, a batch and a key. Its leaves can change without a new compilation.
Objective = Callable[[Any, Batch, PRNGKeyArray], Float[Array, ""]]

MAX_GRADIENT_NORM = 1.0
WARMUP_SHARE = 0.1


def warmup_and_decay(rate: float, steps: int) -> optax.Schedule:
    """A learning rate that rises to `rate` over the first tenth of the steps, and then falls to zero."""
    # The lines run over the share of the run that is done: `steps` may be traced, and optax's step counts may not.
    rising = optax.linear_schedule(0.0, rate / WARMUP_SHARE, transition_steps=1)
    falling = optax.linear_schedule(rate / (1 - WARMUP_SHARE), 0.0, transition_steps=1)
    return lambda step: jnp.minimum(rising((step + 1) / steps), falling(step / steps))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Adam, partitioned into the embedding table and the rest. A rate of None freezes that part.

    With `averaging`, the result is the exponential moving average of the weights, with that decay. With
    `decay_steps`, the rates rise over the first tenth of so many steps, and then fall to zero.
    """

    network_rate: float | None = 1e-3
    table_rate: float | None = None
    averaging: float | None = None
    decay_steps: int | None = None

    def _adam(self, rate: float) -> optax.GradientTransformation:
        return optax.adam(rate if self.decay_steps is None else warmup_and_decay(rate, self.decay_steps))

    def transformation(self) -> optax.GradientTransformation:
        table = network = optax.set_to_zero()
        if self.table_rate is not None:
            table = self._adam(self.table_rate)
        if self.network_rate is not None:
            network = optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), self._adam(self.network_rate))
        return optax.partition({"table": table, "network": network}, _parts)

    def trained(self, params: PyTree) -> PyTree:
        """`params`, with None in place of each frozen leaf."""
        rates = {"table": self.table_rate, "network": self.network_rate}
        return jax.tree.map(lambda part, leaf: None if rates[part] is None else leaf, _parts(params), params)


def _parts(params: PyTree) -> PyTree:
    """Labels each leaf as `table` or `network`."""
    return jax.tree.map_with_path(
        lambda path, _: "table" if getattr(path[0], "name", None) == "table" else "network", params
    )


def _overlay(trained: PyTree, params: PyTree) -> PyTree:
    """`params`, with the leaves of `trained` wherever those are not None."""
    return jax.tree.map(
        lambda new, old: old if new is None else new, trained, params, is_leaf=lambda leaf: leaf is None
    )


class TrainState(NamedTuple):
    """The weights, Adam's moments, and the moving average of the trained weights if the optimizer keeps one."""

    params: PyTree
    moments: optax.OptState
    average: PyTree
    step: Int[Array, ""]

    @property
    def result(self) -> PyTree:
        return self.params if self.average is None else _overlay(self.average, self.params)


def init_state(params: PyTree, optimizer: Optimizer) -> TrainState:
    """The state before the first step."""
    average = None if optimizer.averaging is None else optimizer.trained(params)
    return TrainState(params, optimizer.transformation().init(params), average, jnp.zeros((), jnp.int32))


def loss_and_gradients(
    params: PyTree, objective: Objective, optimizer: Optimizer, batch: Batch, key: PRNGKeyArray
) -> tuple[Float[Array, ""], PyTree]:
    """The loss on a batch, and its gradients. Those of frozen weights are not computed, and are None."""
    return jax.value_and_grad(lambda trained: objective(_overlay(trained, params), batch, key))(
        optimizer.trained(params)
    )


def apply_gradients(state: TrainState, optimizer: Optimizer, gradients: PyTree) -> TrainState:
    """The state after one step of Adam."""
    gradients = _overlay(gradients, jax.tree.map(jnp.zeros_like, state.params))
    updates, moments = optimizer.transformation().update(gradients, state.moments, state.params)
    trained = optimizer.trained(optax.apply_updates(state.params, updates))
    average = None
    if optimizer.averaging is not None:
        # The decay warms up, so that the starting weights do not linger in a short run.
        decay = jnp.minimum(optimizer.averaging, state.step / (state.step + 9))
        average = optax.incremental_update(trained, state.average, 1 - decay)
    return TrainState(_overlay(trained, state.params), moments, average, state.step + 1)
