"""Copies of Keras models. Keras's own need `get_config`, which most subclassed models lack."""

from typing import Any

import keras

# What a layer's constructor sets, and its user may have changed.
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
    """A new model of the same class, weights and compile settings. It is built by a call on `example`."""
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
    """Remembers its copies, so that what was shared stays shared."""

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
