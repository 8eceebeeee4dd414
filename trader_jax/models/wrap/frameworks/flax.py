"""Flax modules, of NNX and of Linen. Both are pure JAX functions."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx, serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from trader_jax.errors import UserError
from trader_jax.models.model import UserObject
from trader_jax.models.wrap.adapter import Adapter, NetworkInputs, RunSpec, Weights, arguments_for
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.head import OutputLabels, tensors_in
from trader_jax.models.wrap.inputs.layout import as_array

# The usual names of the argument that switches dropout, with their values for inference.
_INFERENCE = {"train": False, "training": False, "is_training": False, "deterministic": True}


class _FlaxAdapter(Adapter):
    """A weight's name is its path among the parameters, joined by `/`."""

    framework = "flax"

    def convert(self, column: Any, example: Any) -> Any:
        return jnp.asarray(column).astype(jax.dtypes.canonicalize_dtype(as_array(example).dtype))

    def arrays(self, model: UserObject) -> Weights:
        adapter = type(self)(model)  # type: ignore[call-arg]
        return adapter.tables() | adapter.weights()

    def save(self, model: UserObject, folder: Path, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
        parameters = unflatten_dict(self.arrays(model), sep="/")
        (folder / "params.msgpack").write_bytes(serialization.msgpack_serialize(parameters))

    def load(self, folder: Path) -> Any:
        saved = flatten_dict(serialization.msgpack_restore((folder / "params.msgpack").read_bytes()), sep="/")
        return self.rebuild({name: saved[name] for name in self.arrays(self.model)})

    def set_tolerance(self, encoded: Any) -> None:
        """A module with float32 weights may still compute in half precision, which `jit` rounds in other places."""
        program = jax.make_jaxpr(lambda: list(tensors_in(self.answer(self.model, encoded)).values()))()
        if re.search(r"\bb?f16\[", str(program)):
            self.tolerance = 3e-2


class NnxAdapter(_FlaxAdapter):
    """Runs a Flax NNX module."""

    def __init__(self, module: nnx.Module):
        self.model = _copied(module)
        self.model.eval()
        self.averages_states = not _outermost(self.model, (nnx.RNN, nnx.Bidirectional))

    def tables(self) -> Weights:
        tables = {id(layer.embedding) for layer in _outermost(self.model, (nnx.Embed,))}
        return {name: np.asarray(each[...]) for name, each in _variables(self.model).items() if id(each) in tables}

    def weights(self) -> Weights:
        variables = _variables(self.model)
        return {name: np.asarray(each[...]) for name, each in variables.items() if isinstance(each, nnx.Param)}

    def rebuild(self, weights: Weights) -> nnx.Module:
        module = _copied(self.model)
        variables = _variables(module)
        for name, array in weights.items():
            variables[name].set_value(jnp.asarray(array, variables[name].dtype))
        return module

    def answer(self, model: nnx.Module, encoded: Any) -> Any:
        # A call can advance a module's random streams, so it gets a copy.
        return _call(_copied(model), model.__call__, encoded)

    def run(self, spec: RunSpec, weights: Weights, feed: NetworkInputs) -> tuple[Any, list[Any]]:
        module = self.rebuild(weights)
        states: list[Any] = []
        table = _variables(module)[spec.table]
        for layer in _outermost(module, (nnx.Embed,)):
            if layer.embedding is table:
                _intercept(layer, lambda call, inputs: _look_up(spec, feed, inputs, call(inputs)))
        state_layers = (
            _outermost(module, (nnx.RNN, nnx.Bidirectional)) or _outermost(module, (nnx.MultiHeadAttention,))[-1:]
        )
        if spec.with_states:
            for layer in state_layers:
                _intercept(
                    layer, lambda call, *arguments, **keywords: _record_state(states, call(*arguments, **keywords))
                )
        answer = _call(module, module.__call__, spec.layout.join(feed.columns, self.convert))
        return spec.output(answer), states


class LinenAdapter(_FlaxAdapter):
    """The model is a bound module, or a pair of a module and its variables or its `params`."""

    def __init__(self, model: UserObject):
        self.model = model
        self._module, self._variables = self._unbound(model)
        self._params = flatten_dict(self._variables["params"], sep="/")

    @staticmethod
    def _unbound(model: UserObject) -> tuple[linen.Module, dict[str, Any]]:
        module, variables = model.unbind() if isinstance(model, linen.Module) else model
        return module, flax.core.unfreeze(dict(variables) if "params" in variables else {"params": variables})

    @property
    def name(self) -> str:
        return type(self._module).__name__

    def tables(self) -> Weights:
        return {name: array for name, array in self.weights().items() if name.endswith("/embedding")}

    def weights(self) -> Weights:
        return {name: np.asarray(array) for name, array in self._params.items()}

    def rebuild(self, weights: Weights) -> Any:
        params = {name: jnp.asarray(weights.get(name, old), old.dtype) for name, old in self._params.items()}
        variables = self._variables | {"params": unflatten_dict(params, sep="/")}
        if isinstance(self.model, linen.Module):
            return self._module.bind(variables)
        given = self.model[1]
        variables = variables if "params" in given else variables["params"]
        return self._module, flax.core.freeze(variables) if isinstance(given, flax.core.FrozenDict) else variables

    def answer(self, model: UserObject, encoded: Any) -> Any:
        module, variables = self._unbound(model)
        return _call(functools.partial(module.apply, variables), module.__call__, encoded)

    def run(self, spec: RunSpec, weights: Weights, feed: NetworkInputs) -> tuple[Any, list[Any]]:
        states: list[Any] = []

        def intercept(call: Callable[..., Any], arguments: tuple, keywords: dict[str, Any], context: Any) -> Any:
            layer = context.module
            before = len(states)
            output = call(*arguments, **keywords)
            if context.method_name != "__call__":
                return output
            if isinstance(layer, linen.Embed) and "/".join((*layer.path, "embedding")) == spec.table:
                return _look_up(spec, feed, arguments[0], output)
            if spec.with_states and isinstance(layer, linen.RNN | linen.Bidirectional):
                del states[before:]
                return _record_state(states, output)
            return output

        with linen.intercept_methods(intercept):
            answer = self.answer(self.rebuild(weights), spec.layout.join(feed.columns, self.convert))
        return spec.output(answer), states


def flax_adapter(model: UserObject) -> Adapter:
    if isinstance(model, linen.Module) and model.scope is None:
        raise UserError("A Linen module holds no weights. Give it with them: wrap((module, variables), ...).")
    return NnxAdapter(model) if isinstance(model, nnx.Module) else LinenAdapter(model)


def _call(function: Callable[..., Any], method: Callable[..., Any], encoded: Any) -> Any:
    """Calls `function`, which has the parameters of `method`, in inference mode."""
    if isinstance(encoded, Mapping):
        encoded = dict(encoded)
    signature = inspect.signature(method)
    with user_code("its __call__"):
        arrays = jax.tree.map(_as_jax, encoded, is_leaf=lambda value: isinstance(value, list))
        arguments, keywords = arguments_for(method, arrays)
        given = signature.bind_partial(*arguments, **keywords).arguments
        names = [name for name in _INFERENCE if name in signature.parameters and name not in given]
        return function(*arguments, **keywords, **{name: _INFERENCE[name] for name in names})


def _as_jax(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, list | np.ndarray) else value


def _look_up(spec: RunSpec, feed: NetworkInputs, ids: Any, own_output: Any) -> Any:
    return jnp.asarray(feed.vectors)[spec.locate(ids, feed.vector_rows)].astype(own_output.dtype)


def _record_state(states: list[Any], output: Any) -> Any:
    """Appends a layer's output to `states`. With `return_carry`, the output comes after the carry."""
    states.append(jax.tree.leaves(output)[-1])
    return output


def _copied(module: nnx.Module) -> Any:
    return nnx.merge(*nnx.split(module), copy=True)


def _variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    nodes = nnx.iter_graph(module)
    return {"/".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Variable)}


def _outermost(module: nnx.Module, kinds: tuple[type, ...]) -> list[Any]:
    """The layers of these classes that are not nested in another of them."""
    layers = {path: node for path, node in nnx.iter_graph(module) if isinstance(node, kinds)}
    return [layer for path, layer in layers.items() if not any(path[:end] in layers for end in range(len(path)))]


def _intercept(layer: nnx.Module, interceptor: Callable[..., Any]) -> None:
    """Makes `layer(...)` call `interceptor(own_call, ...)`. Python looks `__call__` up on the class."""
    vars(layer)["_interceptor"] = interceptor
    object.__setattr__(layer, "__class__", _interceptable(type(layer)))


@functools.cache
def _interceptable(kind: type) -> type:
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._interceptor(functools.partial(kind.__call__, self), *arguments, **keywords)

    return type(kind.__name__, (kind,), {"__call__": call})
