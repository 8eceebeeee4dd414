"""`wrap`: the model that a user has, as a `Model`. Their own object is never changed."""

from collections.abc import Sequence
from typing import Any

from trader_jax.errors import UserError
from trader_jax.io.wrapping.adapter import Adapter
from trader_jax.io.wrapping.adapting import wrap_network
from trader_jax.io.wrapping.functions import Encode, checked_labels, function_model, wrap_estimator, wrap_pipeline
from trader_jax.models.model import Model

__all__ = ["wrap"]


def wrap(
    model: Any, labels: Sequence[object] | None = None, encode: Encode | None = None, *, multi_label: bool = False
) -> Model:
    """Makes any text classifier into a model that can be checked, explained and audited.

    A network that looks its words up in a table can be repaired too. Your own object is never changed.

    Args:
        model: A function from a list of texts to probabilities, a scikit-learn estimator, a transformers model or
            pipeline, or a PyTorch, Keras or Flax model. A Linen module comes as `(module, variables)`.
        labels: The names of the classes, in the order of the model's outputs. scikit-learn and transformers know them.
        encode: Turns a list of texts into the model's arguments: a tensor, a tuple or a dict. For a transformers
            model it can be the tokenizer.
        multi_label: Whether each label has a probability of its own, so that a text can have several.

    Returns:
        A model for every verb. `unwrap()` gives an object of your own class back.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], labels=["neg", "pos"])
        >>> model.probabilities(["a good film"]).round(1).tolist()
        [[0.1, 0.9]]
    """
    if isinstance(model, Model):
        return model
    names = checked_labels(labels)
    if _is_a(model, "transformers", "Pipeline"):
        return wrap_pipeline(model, names, multi_label)
    if _is_a(model, "transformers", "PreTrainedModel"):
        from trader_jax.io.wrapping.hugging_face import wrap_transformer

        return wrap_transformer(model, names, encode, multi_label)
    if adapter := _adapter_for(model):
        return wrap_network(adapter, names, encode, multi_label)
    if hasattr(model, "fit") and hasattr(model, "predict"):
        return wrap_estimator(model, names, encode, multi_label)
    if callable(model) and not isinstance(model, type):
        return function_model((lambda texts: model(encode(texts))) if encode else model, names, multi_label)
    raise UserError(
        f"{str(model)[:60]} ({type(model).__name__}) cannot be wrapped. Give a function from a list of texts to "
        "probabilities, a scikit-learn estimator, or a PyTorch, Keras, Flax or transformers model."
    )


def _adapter_for(model: Any) -> Adapter | None:
    """A framework is imported only once a model of it is at hand. On PyTorch a Keras model is a module too."""
    if _is_a(model, "keras", "Model"):
        from trader_jax.io.wrapping.keras_models import keras_adapter

        return keras_adapter(model)
    if _is_a(model, "torch", "Module"):
        from trader_jax.io.wrapping.pytorch import TorchAdapter

        return TorchAdapter(model)
    is_pair = isinstance(model, tuple) and len(model) == 2
    if _is_a(model[0] if is_pair else model, "flax", "Module"):
        from trader_jax.io.wrapping.flax_models import flax_adapter

        return flax_adapter(model)
    return None


def _is_a(model: Any, package: str, name: str) -> bool:
    """`isinstance` for a class of a package that need not be installed."""
    return any(each.__name__ == name and each.__module__.startswith(package) for each in type(model).__mro__)
