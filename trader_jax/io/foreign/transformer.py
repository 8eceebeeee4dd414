"""A Hugging Face transformer, from its name or folder, without PyTorch."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from trader_jax.data.subwords import SubwordTokenizer, model_tokenizer
from trader_jax.errors import UserError, quoted
from trader_jax.io.foreign.transformer_names import NAMES, SPARE
from trader_jax.io.hub import NotNative, model_json, weight_files
from trader_jax.io.tensors import read_tensors
from trader_jax.models.text_model import TextModel
from trader_jax.networks.transformer import ACTIVATIONS, Blueprint, Transformer

# Each size under the names that the families' configs give it.
_SETTINGS = {
    "dim": ("hidden_size", "dim", "n_embd", "d_model"),
    "layers": ("num_hidden_layers", "n_layers", "n_layer"),
    "heads": ("num_attention_heads", "n_heads", "n_head"),
    "inner": ("intermediate_size", "hidden_dim", "n_inner", "d_inner"),
    "activation": ("hidden_act", "activation", "activation_function", "ff_activation"),
    "epsilon": ("layer_norm_eps", "layer_norm_epsilon"),
    "positions": ("max_position_embeddings", "n_positions"),
}
# Settings that change the equations, with the only value that is implemented.
_FIXED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "attn_type": "bi",
    "bi_data": False,
    "clamp_len": -1,
    "tie_word_embeddings": True,
}
_XLNET_FIXED = {"summary_type": "last", "summary_activation": "tanh", "summary_use_proj": True}
LONGEST = 1024


def load_transformer(
    name: str, *, labels: Sequence[str] | None = None, language: bool = False, seed: int = 0, multi_label: bool = False
) -> TextModel:
    """Opens a fine-tuned model as it is. `labels` gives it a new head for them, and `language` its language head."""
    config = model_json(name, "config.json")
    if not config:
        raise UserError(f"{name} is not a saved model: it has neither model.json nor config.json.")
    _check_supported(name, config)
    weights = _Weights(name, config["model_type"])
    own_head = weights.tensors.get(NAMES[config["model_type"]]["head"] + ".weight")
    architectures = config.get("architectures") or ["ForSequenceClassification"]
    if labels is not None:
        weights.new_head, names = np.random.default_rng(seed), tuple(labels)
        head = "regression" if len(names) == 1 and not multi_label else "classification"
    elif language:
        head, names = "language", ()
    elif own_head is None or not architectures[0].endswith("ForSequenceClassification"):
        raise UserError(f"{name} has no head for classifying texts. Fine-tune it first, with train --model={name}.")
    else:
        multi_label = config.get("problem_type") == "multi_label_classification"
        regression = not multi_label and (len(own_head) == 1 or config.get("problem_type") == "regression")
        head = "regression" if regression else "classification"
        names = tuple(config.get("id2label", {}).get(str(number), f"LABEL_{number}") for number in range(len(own_head)))

    backend = model_tokenizer(name)
    separator = next((number for token in ("[SEP]", "<sep>") if (number := backend.token_to_id(token)) is not None), -1)
    plan = _blueprint(name, config, head, len(names), separator)
    model = Transformer(plan, config["vocab_size"], weights)
    if unknown := [
        tensor for tensor in weights.tensors if tensor not in weights.read and not re.fullmatch(SPARE, tensor)
    ]:
        raise UserError(f"{name} has tensors that a {plan.family} does not: {quoted(unknown)}.")
    longest = min(plan.positions - plan.first_position if plan.positions else LONGEST, LONGEST)
    return TextModel(
        model,
        SubwordTokenizer.of(backend, longest),
        names,
        origin={"framework": "transformers", "name": name},
        thresholds=(0.5,) * len(names) * multi_label,
    )


def _check_supported(name: str, config: dict[str, Any]) -> None:
    family = config.get("model_type")
    if family not in NAMES:
        raise NotNative(f"{name} is a {family!r} model. The supported kinds are {quoted(NAMES)}.")
    for setting, value in (_FIXED | (_XLNET_FIXED if family == "xlnet" else {})).items():
        if config.get(setting) not in (value, None):
            raise NotNative(f"{name} has {setting}={config[setting]!r}, and only {value!r} is supported.")


def _blueprint(name: str, config: dict[str, Any], head: str, outputs: int, separator: int) -> Blueprint:
    family = config["model_type"]
    found = {ours: config[key] for ours, keys in _SETTINGS.items() for key in reversed(keys) if config.get(key)}
    if missing := [keys[0] for ours, keys in list(_SETTINGS.items())[:3] if ours not in found]:
        raise UserError(f"The config.json of {name} lacks {quoted(missing)}.")
    gpt2 = family == "gpt2"
    found = {
        "inner": 4 * found["dim"],
        "activation": "gelu_new" if gpt2 else "gelu",
        "epsilon": 1e-5 if gpt2 else 1e-12,
    } | found
    if found["activation"] not in ACTIVATIONS:
        raise NotNative(f"{name} has the activation {found['activation']!r}. Supported: {quoted(ACTIVATIONS)}.")
    if family == "xlnet":
        found["positions"] = 0
    return Blueprint(
        family=family,
        head=head,
        outputs=outputs,
        separator=separator,
        segments=config.get("type_vocab_size", 2) if family in ("bert", "roberta") else 0,
        # RoBERTa counts positions from just after its padding id.
        first_position=config.get("pad_token_id", 1) + 1 if family == "roberta" else 0,
        **found,
    )


class _Weights:
    """A checkpoint as a `Source`. It fails on a missing or misshaped tensor, and remembers which were read."""

    def __init__(self, name: str, family: str):
        self.name, self.family = name, family
        self.new_head: np.random.Generator | None = None
        self.read: set[str] = set()
        self.tensors = {
            re.sub(rf"^({family}\.)?(transformer\.)?", "", tensor)
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias"): array
            for path in weight_files(name)
            for tensor, array in read_tensors(path).items()
        }

    def __call__(self, ours: str, shape: tuple[int, ...]) -> np.ndarray:
        layer, part, kind = re.fullmatch(r"(?:(\d+)\.)?(\w+)(?:\.(\w+))?", ours).groups()  # type: ignore[union-attr]
        theirs = NAMES[self.family][part].format(layer)
        # XLNet's attention weights are bare `[dim, heads, width]` tensors.
        per_head = kind == "kernel" and ".rel_attn." in theirs
        theirs += "" if per_head or not kind else ".bias" if kind == "bias" else ".weight"
        if self.new_head and (part == "head" or (part == "pooler" and theirs not in self.tensors)):
            return self.new_head.normal(0, 0.02 * (kind == "kernel"), shape).astype(np.float32)
        if theirs not in self.tensors:
            raise UserError(f"{self.name} lacks the tensor {theirs!r}.")
        self.read.add(theirs)
        array = self.tensors[theirs]
        if per_head:
            array = array.reshape(len(array), -1).T if part == "merge" else array.reshape(len(array), -1)
        elif ".c_attn." in theirs:
            array = np.array_split(array, 3, axis=-1)[("query", "key", "value").index(part)]
        elif kind == "kernel" and not (self.family == "gpt2" and layer):
            array = array.T
        if array.shape != shape:
            raise UserError(f"{self.name}: {theirs!r} has the shape {self.tensors[theirs].shape}, unlike its config.")
        return array
