"""`wrap` turns a user's function, estimator or network into a `Model`. Their own object is never changed.
A function or an estimator is a black box. For a network, `adapting` tries out its `encode` (see `inputs/`) and its
outputs, and builds a `WrappedModel` that runs it from embeddings through an `Adapter`. The adapters are in
`frameworks/` and `huggingface/`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from trader_jax.errors import UserError
from trader_jax.models.model import Model, UserObject
from trader_jax.models.wrap.adapter import Adapter
from trader_jax.models.wrap.adapting import classes_for, wrap_network
from trader_jax.models.wrap.functions import Encode, checked_labels, function_model
from trader_jax.models.wrap.head import Output, Selector
from trader_jax.models.wrap.packages import is_a
from trader_jax.models.wrap.retraining import UserRetraining
from trader_jax.runtime.gpu_memory import share_gpu_memory_if_used

__all__ = ["wrap"]

_SENTENCE_MODELS = ("SentenceTransformer", "CrossEncoder")


def wrap(
    model: UserObject,
    labels: Sequence[object] | None = None,
    encode: Encode | None = None,
    *,
    multi_label: bool = False,
    output: Output | None = None,
    retrain: Callable[[Any], UserObject] | None = None,
) -> Model:
    """Makes any text classifier into a model that can be checked, explained, audited and repaired.

    A repair fine-tunes a network with an embedding layer, and fits a clone of a scikit-learn estimator. Any other model
    is trained through `retrain`. Your own object is never changed.

    Args:
        model: A function from a list of texts to probabilities or label names, a scikit-learn estimator, a PyTorch,
            Keras or Flax model, a transformers model, pipeline or `Trainer`, or a model of PEFT, SetFit or
            sentence-transformers. A Linen module comes as `(module, variables)`.
        labels: The names of the classes, in the order of the model's outputs. A model that knows its names needs
            none. Its own names in another order or case reorder its outputs, and other names rename them.
        encode: Turns a list of texts into the model's arguments: a tensor, a tuple or a dict. For a PyTorch model it
            can be a tokenizer of transformers.
        multi_label: Whether each label has a probability of its own, so that a text can have several.
        output: Which of several outputs holds the scores: a position, a key or attribute, or a function of all that
            the model returns. It is needed only where two could be meant.
        retrain: Trains such a model anew. It takes a DataFrame with `text`, `label` and, for pairs, `text_pair`, and
            returns an object like `model`, or a wrapped one. A repair calls it with mended training rows.

    Returns:
        A model that every command takes. `unwrap()` gives an object of your own class back.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], labels=["neg", "pos"])
        >>> model.probabilities(["a good film"]).round(1).tolist()
        [[0.1, 0.9]]
    """
    share_gpu_memory_if_used()
    wrapped = _wrap(model, checked_labels(labels), encode, multi_label, output)
    if retrain is None:
        return wrapped
    if not callable(retrain):
        raise UserError(f"retrain is a function from a DataFrame of training rows to a new model, and not {retrain!r}.")
    wrap_alike = functools.partial(_wrap, names=wrapped.labels, encode=encode, multi_label=multi_label, output=output)
    return dataclasses.replace(wrapped, retrain=UserRetraining(retrain, wrapped.labels, wrap_alike))  # type: ignore[type-var]


def _wrap(
    model: UserObject, names: tuple[str, ...] | None, encode: Encode | None, multi_label: bool, output: Output | None
) -> Model:
    if isinstance(model, Model):
        return model.with_labels(names) if names else model
    if not (output is None or isinstance(output, int | str) or callable(output)):
        raise UserError(f"output is a position, a name or a function, and not {output!r}.")
    if is_a(model, "transformers", "Trainer"):
        return wrap(model.model, names, encode or model.processing_class, multi_label=multi_label, output=output)
    if is_a(model, "transformers", "Pipeline"):
        from trader_jax.models.wrap.huggingface.pipelines import wrap_pipeline

        _refuse_arguments(model, encode=encode, output=output)
        return wrap_pipeline(model, names, multi_label)
    if is_a(model, "setfit", "SetFitModel"):
        from trader_jax.models.wrap.huggingface.sentence_models import wrap_setfit

        _refuse_arguments(model, encode=encode, output=output)
        return wrap_setfit(model, names, multi_label)
    if encode is None and any(is_a(model, "sentence_transformers", kind) for kind in _SENTENCE_MODELS):
        from trader_jax.models.wrap.huggingface.sentence_models import wrap_sentence_model

        return wrap_sentence_model(model, names, multi_label, output)
    # On PyTorch a Keras model is a module too.
    if adapter := _keras_or_flax_adapter(model):
        return wrap_network(adapter, classes_for((), names, multi_label), encode, output)
    if is_a(model, "torch", "Module"):
        from trader_jax.models.wrap.frameworks.pytorch import wrap_module

        return wrap_module(model, names, encode, multi_label, output)
    if hasattr(model, "fit") and hasattr(model, "predict"):
        from trader_jax.models.wrap.frameworks.sklearn import wrap_estimator

        _refuse_arguments(model, output=output)
        return wrap_estimator(model, names, encode, multi_label)
    if callable(model) and not isinstance(model, type):
        return function_model(_composed(model, encode, output), names, multi_label)
    raise UserError(
        f"{str(model)[:60]} ({type(model).__name__}) cannot be wrapped. Give a function from a list of texts to "
        "probabilities or label names, a scikit-learn estimator, or a PyTorch, Keras, Flax or transformers model."
    )


def _refuse_arguments(model: UserObject, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise UserError(f"A {type(model).__name__} is wrapped without {name}=, which it would not use.")


def _composed(function: Any, encode: Encode | None, output: Output | None) -> Any:
    if encode is None and output is None:
        return function
    select = Selector(() if output is None else (output,))
    return lambda texts: select(function(encode(texts) if encode else texts))


def _keras_or_flax_adapter(model: UserObject) -> Adapter | None:
    """A framework is imported only once a model of it is at hand."""
    if is_a(model, "keras", "Model"):
        from trader_jax.models.wrap.frameworks.keras import keras_adapter

        return keras_adapter(model)
    is_pair = isinstance(model, tuple) and len(model) == 2
    if is_a(model[0] if is_pair else model, "flax", "Module"):
        from trader_jax.models.wrap.frameworks.flax import flax_adapter

        return flax_adapter(model)
    return None
