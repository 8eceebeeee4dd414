"""Runs a user's Keras 3 model with embeddings that we supply in place of its embedding lookup.

On the JAX back end JAX traces the model. On the others, PyTorch or TensorFlow computes its outputs and gradients.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from trader_jax.errors import brief
from trader_jax.models.wrap.adapter import Adapter, NetworkInputs, RunSpec, Weights, temporary_attribute
from trader_jax.models.wrap.buffers import TorchViews
from trader_jax.models.wrap.failures import CannotAdapt, user_code
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import OutputLabels
from trader_jax.models.wrap.inputs.layout import as_array

_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional)


class KerasAdapter(Adapter):
    """Runs a Keras model on the JAX back end. The subclasses serve the other back ends."""

    framework = "keras"

    def __init__(self, model: keras.Model):
        self.model = model
        self.averages_states = not layers_in(model, _RECURRENT)
        if any(layer.compute_dtype in ("float16", "bfloat16") for layer in layers_in(model, keras.layers.Embedding)):
            self.tolerance = 3e-2
        elif self._uses_tf32():
            self.tolerance = 2e-3
        if isinstance(model, keras.Function) and isinstance(model.output, list | tuple):
            self.output_names = tuple(model.output_names)
        self._run_lock = threading.RLock()
        self._example: Any = None

    def _uses_tf32(self) -> bool:
        """Whether it runs on a GPU outside JAX, where products may be rounded to TF32."""
        return False

    def tables(self) -> Weights:
        tables = {id(layer.embeddings) for layer in layers_in(self._copy, keras.layers.Embedding)}
        return {name: _value(each) for name, each in variables_of(self._copy).items() if id(each) in tables}

    def weights(self) -> Weights:
        variables = variables_of(self._copy)
        return {name: _value(each) for name, each in variables.items() if each.trainable}

    def rebuild(self, weights: Weights) -> keras.Model:
        model = copy_of(self._copy, self._example)
        variables = variables_of(model)
        for name, array in weights.items():
            variables[name].assign(np.array(array))
        return model

    def encoding(self, encode: Encode | None) -> Encode:
        vectorizers = layers_in(self.model, keras.layers.TextVectorization)
        if len(vectorizers) != 1:
            return encode or self._strings
        return lambda texts: _value(vectorizers[0]((encode or self._strings)(texts)))

    def answer_texts(self, model: keras.Model, texts: list[str], encode: Encode | None) -> Any:
        with user_code("encode"):
            self._example = _tensors((encode or self._strings)(texts))
        with user_code("its call"):
            return model(self._example, training=False)

    def answer(self, model: keras.Model, encoded: Any) -> Any:
        with user_code("its call"):
            return _after_vectorizer(model)(_tensors(encoded))

    def convert(self, column: Any, example: Any) -> Any:
        dtype = as_array(example).dtype
        return keras.ops.cast(column, {"b": "bool", "f": "float32"}.get(dtype.kind, "int32"))

    def run(self, spec: RunSpec, weights: Weights, feed: NetworkInputs) -> tuple[Any, list[Any]]:
        variables = variables_of(self._copy)
        states = []
        embeddings = layers_in(self._copy, keras.layers.Embedding)
        embedding = next(layer for layer in embeddings if layer.embeddings is variables[spec.table])

        def look_up(inputs: Any) -> Any:
            places = spec.locate(keras.ops.cast(inputs, "int32"), keras.ops.cast(feed.vector_rows, "int32"))
            return keras.ops.cast(keras.ops.take(feed.vectors, places, axis=0), embedding.compute_dtype)

        def record_state(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            output = call(*arguments, **keywords)
            states.append(keras.tree.flatten(output)[0])
            return output

        state_layers = layers_in(self._copy, _RECURRENT) or layers_in(self._copy, keras.layers.MultiHeadAttention)[-1:]
        with self._run_lock, contextlib.ExitStack() as patches:
            body = self._body
            patches.enter_context(temporary_attribute(embedding, "call", look_up))
            if spec.with_states:
                for layer in state_layers:
                    patches.enter_context(
                        temporary_attribute(layer, "call", functools.partial(record_state, layer.call))
                    )
            patches.enter_context(keras.StatelessScope([(variables[name], array) for name, array in weights.items()]))
            encoded = spec.layout.join(feed.columns, self.convert)
            with user_code("its call"):
                answer = body(encoded)
        return spec.output(answer), states

    def arrays(self, model: keras.Model) -> Weights:
        return {name: _value(each) for name, each in variables_of(model).items()}

    def save(self, model: keras.Model, folder: Path, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
        try:
            model.save(folder / "model.keras")
        except (NotImplementedError, TypeError):  # It has no `get_config`.
            (folder / "model.keras").unlink(missing_ok=True)
            model.save_weights(folder / "model.weights.h5")

    def load(self, folder: Path) -> keras.Model:
        model = self.rebuild({})
        model.load_weights(next(folder.glob("model.*")))
        return model

    @functools.cached_property
    def _copy(self) -> keras.Model:
        try:
            copy = copy_of(self.model, self._example)
            self._body = _after_vectorizer(copy)
        except Exception as error:  # A custom layer's `get_config` may raise anything.
            raise CannotAdapt(f"Keras could not copy it ({type(error).__name__}: {brief(error)})") from error
        return copy

    def _strings(self, texts: list[str]) -> Any:
        import tensorflow as tf

        shapes = [tensor.shape for tensor in getattr(self.model, "inputs", None) or ()]
        return tf.constant([[text] for text in texts] if shapes and len(shapes[0]) == 2 else texts)


class KerasOnTorch(KerasAdapter):
    traceable = False
    views = TorchViews()

    def _uses_tf32(self) -> bool:
        return any(parameter.device.type != "cpu" for parameter in self.model.parameters())

    def evaluate(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, seed: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        import torch

        with torch.no_grad():
            answer, states = self.run(spec, {name: _torch_copy(array) for name, array in weights.items()}, feed)
        return as_array(answer), [as_array(state) for state in states]

    def vjp(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, cotangent: np.ndarray, wrt_weights: bool, seed: int
    ) -> list[Any]:
        import torch

        tensors = [_torch_copy(array) for array in (feed.vectors, *weights.values())]
        inputs = [tensor.requires_grad_() for tensor in (tensors if wrt_weights else tensors[:1])]
        with torch.enable_grad():
            answer, _ = self.run(spec, dict(zip(weights, tensors[1:], strict=True)), feed._replace(vectors=tensors[0]))
            total = (answer.reshape(cotangent.shape) * keras.ops.convert_to_tensor(cotangent)).sum()
        d_vectors, *d_weights = torch.autograd.grad(total, inputs, materialize_grads=True)
        return [as_array(d_vectors), *d_weights]


def _torch_copy(array: Any) -> Any:
    """A tensor on Keras's device. What JAX holds must not be written to."""
    return keras.ops.convert_to_tensor(array.clone() if hasattr(array, "clone") else np.array(array))


class KerasOnTensorFlow(KerasAdapter):
    traceable = False

    def __init__(self, model: keras.Model):
        super().__init__(model)
        self._graphs: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def _uses_tf32(self) -> bool:
        import tensorflow as tf

        return bool(tf.config.list_logical_devices("GPU"))

    def evaluate(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, seed: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        answer, states = self._in_graph((spec,), functools.partial(self.run, spec), weights, feed)
        return answer.numpy(), [state.numpy() for state in states]

    def vjp(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, cotangent: np.ndarray, wrt_weights: bool, seed: int
    ) -> list[np.ndarray]:
        import tensorflow as tf

        def gradients(tensors: Weights, feed: NetworkInputs, cotangent: Any) -> list[Any]:
            inputs = [feed.vectors, *(tensors[name] for name in weights if wrt_weights)]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                answer = tf.cast(self.run(spec, tensors, feed)[0], tf.float32)
                total = tf.reduce_sum(tf.reshape(answer, tf.shape(cotangent)) * cotangent)
            return list(map(tf.convert_to_tensor, tape.gradient(total, inputs, unconnected_gradients="zero")))

        return [each.numpy() for each in self._in_graph((spec, wrt_weights), gradients, weights, feed, cotangent)]

    def _in_graph(self, key: tuple[Any, ...], function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` as a cached `tf.function`, which for an RNN is many times faster than eager mode."""
        import tensorflow as tf

        with self._run_lock:
            if key not in self._graphs:
                self._graphs[key] = tf.function(function, reduce_retracing=True)
            tensors = tf.nest.map_structure(lambda array: array if array is None else tf.constant(array), arguments)
            with user_code("its graph"):
                return self._graphs[key](*tensors)


def keras_adapter(model: keras.Model) -> KerasAdapter:
    adapters = {"torch": KerasOnTorch, "tensorflow": KerasOnTensorFlow}
    adapter_class = adapters.get(keras.backend.backend(), KerasAdapter)
    return adapter_class(model)


def _value(tensor: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(tensor)


def _tensors(encoded: Any) -> Any:
    if isinstance(encoded, Mapping):
        return {key: _tensors(value) for key, value in encoded.items()}
    if type(encoded) in (tuple, list) and hasattr(encoded[0], "shape"):
        return type(encoded)(map(_tensors, encoded))
    return np.asarray(encoded) if isinstance(encoded, list) else encoded


def _after_vectorizer(model: keras.Model) -> Callable[[Any], Any]:
    """The model as a function of token ids."""
    vectorizers = layers_in(model, keras.layers.TextVectorization)
    if not vectorizers:
        return lambda inputs: model(inputs, training=False)
    if isinstance(model, keras.Sequential):
        rest = keras.Sequential(model.layers[model.layers.index(vectorizers[0]) + 1 :])
        return lambda ids: rest.call(ids, training=False)
    if isinstance(model, keras.Function):
        rest = keras.Model(vectorizers[0].output, model.output)
        return lambda ids: rest(ids, training=False)

    def call(ids: Any) -> Any:
        with temporary_attribute(vectorizers[0], "call", lambda ids: ids):
            return model(ids, training=False)

    return call


# The attributes that a layer's constructor sets, and that its user may have changed since.
_SETTINGS = ("_supports_masking", "_input_spec", "_build_shapes_dict", "_convert_input_args", "built")


def layers_in(model: keras.Layer, kind: Any) -> list[Any]:
    """The layers of a kind at any depth, but for those inside another of that kind."""
    layers = [layer for layer in model._flatten_layers() if isinstance(layer, kind)]
    inner = {id(each) for layer in layers for each in layer._flatten_layers(include_self=False)}
    return [layer for layer in layers if id(layer) not in inner]


def variables_of(model: keras.Model) -> dict[str, keras.Variable]:
    """A variable's name is its place in `model.weights`, since a copy's layers may be named otherwise."""
    floats = [variable for variable in model.weights if "float" in variable.dtype]
    return {str(place): variable for place, variable in enumerate(floats)}


def copy_of(model: keras.Model, example: Any) -> keras.Model:
    """A new model of the same class, weights and compile settings. It is built by a call on `example`.
    `keras.models.clone_model` alone needs `get_config`, which most subclassed models lack.
    """
    copy = _Copier().layer(model)
    if len(copy.weights) < len(model.weights):
        copy(example)
    for original, new in zip(variables_of(model).values(), variables_of(copy).values(), strict=True):
        new.assign(keras.ops.convert_to_numpy(original))
        new.trainable = original.trainable
    if model.compiled and not copy.compiled:
        copy.compile_from_config(model.get_compile_config())
    return copy


class _Copier:
    """Copies layers recursively, each once, so that shared layers stay shared."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def layer(self, layer: Any) -> Any:
        if id(layer) not in self._copies:
            self._copies[id(layer)] = self._new_layer(layer)
        return self._copies[id(layer)]

    def _new_layer(self, layer: Any) -> Any:
        is_stock = type(layer).__module__.startswith("keras")
        if isinstance(layer, keras.Sequential | keras.Function):
            if type(layer).__module__.startswith("keras_"):
                return type(layer).from_config(layer.get_config())
            return keras.models.clone_model(layer, clone_function=self.layer)
        if isinstance(layer, keras.layers.Lambda):
            return type(layer)(layer.function, layer._output_shape, layer.mask, layer.arguments, name=layer.name)
        if isinstance(layer, keras.layers.TextVectorization):
            vocabulary = layer.get_vocabulary(include_special_tokens=False)
            return type(layer)(**layer.get_config() | {"vocabulary": vocabulary})
        if is_stock or not isinstance(layer, keras.Layer):
            return type(layer).from_config(layer.get_config())
        return self._by_attributes(layer)

    def _by_attributes(self, layer: keras.Layer) -> keras.Layer:
        """An object of the user's own class, made without its constructor, whose arguments Keras has not kept."""
        copy = type(layer).__new__(type(layer))  # type: ignore[call-overload]
        base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
        base.__init__(copy, name=layer.name, dtype=layer.dtype_policy, trainable=layer.trainable)
        for trainable, variables in ((True, layer._trainable_variables), (False, layer._non_trainable_variables)):
            for each in variables:
                self._copies[id(each)] = copy.add_weight(
                    shape=each.shape, initializer="zeros", dtype=each.dtype, trainable=trainable, name=each.name
                )
        for inner in layer._layers:
            copy._tracker.track(self.layer(inner))
        # On the PyTorch back end, layers are kept apart from the other attributes.
        for name, value in (vars(layer) | vars(layer).get("_modules", {})).items():
            if name in _SETTINGS or not (name in vars(copy) or _is_bookkeeping(name)):
                setattr(copy, name, self._value(value))
        return copy

    def _value(self, value: Any) -> Any:
        if isinstance(value, keras.Layer | keras.Metric):
            return self.layer(value)
        if isinstance(value, dict):
            return {key: self._value(each) for key, each in value.items()}
        if isinstance(value, list) or type(value) is tuple:
            return (list if isinstance(value, list) else tuple)(map(self._value, value))
        return self._copies.get(id(value), value)


def _is_bookkeeping(name: str) -> bool:
    """What `compile`, `fit` and the back ends leave on a model."""
    prefixes = ("_compile", "_loss_tracker", "_self_", "_torch_", "_jax_", "_eval_")
    return name in ("optimizer", "history") or name.startswith(prefixes)
