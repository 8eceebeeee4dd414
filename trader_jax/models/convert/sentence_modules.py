"""The modules of sentence-transformers that follow a pooling, as functions of the pooled vectors."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError
from trader_jax.models.convert.hub import NotNative, model_json, weight_files
from trader_jax.models.convert.sentence_pooling import SentenceModule
from trader_jax.models.convert.tensors import read_tensors

SentenceVectors = Float[np.ndarray, "texts dim"]
Step = Callable[[SentenceVectors], SentenceVectors]

_ACTIVATIONS: dict[str, Step] = {"Tanh": np.tanh, "Identity": lambda x: x, "ReLU": lambda x: np.maximum(x, 0)}


def load_module(model: str, module: SentenceModule) -> Step:
    """The function that a module of a hub name or folder computes in evaluation mode."""
    if module.kind == "Normalize":
        return lambda vectors: vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    if module.kind == "Dropout":
        return lambda vectors: vectors
    if module.kind == "Dense":
        return _dense(model, module.folder)
    raise NotNative(f"{model} has the module {module.kind!r} after its pooling, which is not supported.")


def _dense(model: str, folder: str) -> Step:
    settings = model_json(model, f"{folder}/config.json")
    if not settings:
        raise UserError(f"{model} lacks {folder}/config.json, the settings of its Dense module.")
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise NotNative(f"The Dense module of {model} has the activation {activation}, which is not supported.")
    if settings.get("use_residual") or settings.get("module_input_name") not in (None, "sentence_embedding"):
        raise NotNative(f"The Dense module of {model} is not a plain layer on the pooled vector.")
    tensors = {name: array for path in weight_files(model, f"{folder}/") for name, array in read_tensors(path).items()}
    return lambda vectors: _ACTIVATIONS[activation](
        vectors @ tensors["linear.weight"].T + tensors.get("linear.bias", 0)
    )
