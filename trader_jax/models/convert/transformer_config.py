"""Between a Hugging Face `config.json` and a `TransformerConfig`."""

from typing import Any

from trader_jax.errors import UserError, quoted
from trader_jax.models.convert.hub import NotNative, model_file, model_json
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.networks.transformer_blocks import ACTIVATIONS, GPT1, GPT_FAMILIES, TransformerConfig

# The `model_type` of an exported sentence encoder with a head. Its encoder's config is under `body`.
POOLED = "pooled_classifier"

# For each family, the key in `config.json` of each field of `TransformerConfig` that it can set.
_BERT_KEYS = {
    "dim": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "inner": "intermediate_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "positions": "max_position_embeddings",
    "segments": "type_vocab_size",
}
_KEYS = {
    "bert": _BERT_KEYS,
    "roberta": _BERT_KEYS,
    "xlm-roberta": _BERT_KEYS,
    "distilbert": {
        "dim": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "inner": "hidden_dim",
        "activation": "activation",
        "positions": "max_position_embeddings",
    },
    GPT1: {
        "dim": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
        "activation": "afn",
        "epsilon": "layer_norm_epsilon",
        "positions": "n_positions",
    },
    "gpt2": {
        "dim": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
        "inner": "n_inner",
        "activation": "activation_function",
        "epsilon": "layer_norm_epsilon",
        "positions": "n_positions",
    },
    "xlnet": {
        "dim": "d_model",
        "layers": "n_layer",
        "heads": "n_head",
        "inner": "d_inner",
        "activation": "ff_activation",
        "epsilon": "layer_norm_eps",
    },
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
    "quantization_config": None,
}
_XLNET_FIXED = {"summary_type": "last", "summary_activation": "tanh", "summary_use_proj": True}


def read_config(name: str) -> dict[str, Any]:
    """The model's `config.json`, once it is known to describe a native model."""
    # First, since a model with adapters need have no config of its own.
    if model_file(name, "adapter_config.json"):
        raise NotNative(f"{name} has adapters, which only transformers and peft can apply.")
    config = model_json(name, "config.json")
    if not config:
        raise UserError(f"{name} is not a saved model: it has neither model.json nor config.json.")
    if config.get("model_type") == POOLED:
        config = config["body"] | config | {"model_type": config["body"]["model_type"], "auto_map": None}
    family = config.get("model_type")
    if family not in _KEYS:
        raise NotNative(f"{name} is a {family!r} model. The native kinds are {quoted(_KEYS)}.")
    if config.get("auto_map"):
        raise needs_wrap(f"{name} is code of its own (auto_map), which is never run unasked.")
    fixed = _FIXED | _XLNET_FIXED if family == "xlnet" else _FIXED
    for setting, value in fixed.items():
        if config.get(setting) not in (value, None):
            raise NotNative(f"{name} has {setting}={config[setting]!r}, and only {value!r} is native.")
    return config


def from_hf_config(name: str, config: dict[str, Any], head: str, outputs: int) -> TransformerConfig:
    """Translates the `config.json` of the model `name`, with transformers' defaults for missing keys."""
    family = config["model_type"]
    keys = _KEYS[family]
    gpt = family in GPT_FAMILIES
    if missing := [key for key in (keys["dim"], keys["layers"], keys["heads"], "vocab_size") if not config.get(key)]:
        raise UserError(f"The config.json of {name} lacks {quoted(missing)}.")
    sizes = {
        "inner": 4 * config[keys["dim"]],
        "activation": "gelu_new" if gpt else "gelu",
        "epsilon": 1e-5 if gpt else 1e-12,
        "segments": 2 if "segments" in keys else 0,
    } | {field: config[hf_key] for field, hf_key in keys.items() if config.get(hf_key)}
    if family == GPT1 and sizes["activation"] == "gelu":
        # This family means the approximation by that name.
        sizes["activation"] = "gelu_new"
    if sizes["activation"] not in ACTIVATIONS:
        raise NotNative(
            f"{name} has the activation {sizes['activation']!r}. The native ones are {quoted(ACTIVATIONS)}."
        )
    # RoBERTa counts positions from just after its padding id.
    first_position = config.get("pad_token_id", 1) + 1 if family.endswith("roberta") else 0
    return TransformerConfig(family=family, head=head, outputs=outputs, first_position=first_position, **sizes)


def to_hf_config(architecture: TransformerConfig, words: int, pad: int | None) -> dict[str, Any]:
    """The entries of `config.json` for the encoder, without those of its head."""
    config = {hf_key: getattr(architecture, field) for field, hf_key in _KEYS[architecture.family].items()}
    if config.get("afn") == "gelu_new":
        config["afn"] = "gelu"
    if architecture.relative:
        # A pipeline cannot split XLNet's memories among the texts of a batch, and a classifier has no use for them.
        config["use_mems_eval"] = False
    pad = architecture.first_position - 1 if architecture.first_position else pad
    # The families' defaults for the other two would point outside a small vocabulary.
    token_ids = {"pad_token_id": pad, "bos_token_id": None, "eos_token_id": None}
    return {"model_type": architecture.family, "vocab_size": words} | config | token_ids
