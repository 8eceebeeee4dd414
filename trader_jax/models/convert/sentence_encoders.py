"""A sentence encoder's pooling and the modules after it, read from the files of sentence-transformers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, quoted
from trader_jax.models.convert.hub import NotNative, is_unknown_offline, model_json, weight_files
from trader_jax.models.convert.tensors import read_tensors

# Each pooling under its older and its newer name in those files.
_MODES = {
    "mean_tokens": "mean",
    "mean": "mean",
    "cls_token": "first",
    "cls": "first",
    "max_tokens": "max",
    "max": "max",
    "lasttoken": "last",
}
_MODULES = "modules.json"
_TOKENIZER_SETTINGS = "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"


class SentenceModule(NamedTuple):
    """A step of `modules.json`: its class, such as `Dense`, and the folder of its files."""

    kind: str
    folder: str


class Pooling(NamedTuple):
    """A sentence encoder's settings.

    Attributes:
        mode: `mean`, `max`, `first` or `last`.
        max_length: The most tokens that it reads.
        lowercase: Whether it lowers a text's case first.
        prompt: What it puts before every text.
        pools_prompt: Whether the prompt's tokens count in the pooling.
        modules: What follows the pooling, in order.
        dim: How many leading entries of the vector it keeps, if not all.
    """

    mode: str
    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""
    pools_prompt: bool = True
    modules: tuple[SentenceModule, ...] = ()
    dim: int | None = None


def sentence_pooling(model: str) -> Pooling | None:
    """The settings of a hub name or folder, or None if it is no sentence encoder."""
    if is_unknown_offline(model, _MODULES) and _may_be_sentence_encoder(model):
        _require_cached(model, _MODULES)
    listed = [SentenceModule(each["type"].rpartition(".")[2], each["path"]) for each in model_json(model, _MODULES)]
    modules = [module for module in listed if module.kind != "Transformer"]
    if not listed:
        return None
    if not modules or modules[0].kind != "Pooling":
        raise NotNative(f"{model} has the modules {quoted(each.kind for each in listed)}, and no pooling comes first.")
    pooling_file = f"{modules[0].folder}/config.json"
    _require_cached(model, pooling_file)
    _require_cached(model, _TOKENIZER_SETTINGS)
    settings = model_json(model, pooling_file)
    if not settings:
        raise UserError(f"{model} lacks {pooling_file}, which says how it pools its tokens.")
    tokenizer_settings = model_json(model, _TOKENIZER_SETTINGS)
    return Pooling(
        _mode(model, settings),
        tokenizer_settings.get("max_seq_length"),
        bool(tokenizer_settings.get("do_lower_case")),
        default_prompt(model),
        settings.get("include_prompt", True),
        tuple(modules[1:]),
        model_json(model, _PROMPTS).get("truncate_dim"),
    )


def default_prompt(model: str) -> str:
    """What `SentenceTransformer.encode` puts before a text when it is given no prompt."""
    settings = model_json(model, _PROMPTS)
    name = settings.get("default_prompt_name")
    if name is None:
        return ""
    if name not in settings.get("prompts", {}):
        raise UserError(f"{model} names the default prompt {name!r}, which its {_PROMPTS} does not have.")
    return settings["prompts"][name] or ""


def _mode(model: str, settings: dict[str, Any]) -> str:
    modes = settings.get("pooling_mode") or [
        name.removeprefix("pooling_mode_") for name, used in settings.items() if "pooling_mode_" in name and used
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in _MODES:
        raise NotNative(f"{model} pools its tokens by {quoted(modes) or 'nothing'}, which is not supported.")
    return _MODES[modes[0]]


def _may_be_sentence_encoder(model: str) -> bool:
    """sentence-transformers saves an encoder without a head. Its own repositories do not all say so in the config."""
    if is_unknown_offline(model, "config.json"):
        return False  # It holds only an adapter.
    config = model_json(model, "config.json")
    headless = any(name.endswith("Model") and "Head" not in name for name in config.get("architectures") or ())
    return headless or model.startswith("sentence-transformers/")


def _require_cached(model: str, name: str) -> None:
    if is_unknown_offline(model, name):
        raise UserError(
            f"The offline cache lacks {name} of {model}, so it is not known how this encoder reads and pools a text. "
            "Run once without HF_HUB_OFFLINE, or name a folder with all of the model's files."
        )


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
