"""Wraps an object that is a transformers model or holds one, with its tokenizer and the class names of its config."""

import copy
import inspect
from typing import Any

import torch
import transformers
from torch import nn

from trader_jax.errors import UserError
from trader_jax.models.model import Model, UserObject
from trader_jax.models.wrap.adapting import classes_for, wrap_as_function, wrap_network
from trader_jax.models.wrap.failures import CannotAdapt, UserCodeFailed, user_code
from trader_jax.models.wrap.frameworks.pytorch import TorchAdapter, without_wrappers
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Output, OutputLabels
from trader_jax.models.wrap.huggingface.adapter import (
    TransformersAdapter,
    load_tokenizer,
    with_stated_thresholds,
)
from trader_jax.models.wrap.huggingface.encoding import (
    TokenizerEncode,
    encode_for,
    encode_for_module,
    position_limit,
    tokenizer_behind,
)
from trader_jax.models.wrap.huggingface.lora import base_model, has_adapters, merged
from trader_jax.models.wrap.inputs.encoder import sample_texts


def wrap_transformer(
    model: nn.Module, labels: tuple[str, ...] | None, encode: Any, multi_label: bool, output: Output | None = None
) -> Model:
    """For a transformers model, also inside PEFT or PyTorch's wrappers. Without `encode`, it finds its tokenizer."""
    module, wrappers = without_wrappers(model)
    base: Any = base_model(module)
    config = base.config
    if config.problem_type == "regression" and config.num_labels > 1 and output is None:
        raise UserError(f"This {type(base).__name__} predicts several numbers. Choose one with wrap(..., output=).")
    own = own_labels(config)
    if output is None or labels is None or len(labels) == len(own):
        multi_label = multi_label or config.problem_type == "multi_label_classification"
    classes = classes_of(own, labels, multi_label)
    if encode is None:
        encode = _tokenizer_by_name(base)
    if isinstance(encode, transformers.PreTrainedTokenizerBase):
        encode = encode_for(encode, base, _room_after_prompt(module, base, encode))
    try:
        module = plain_model(module, encode)
    except CannotAdapt as error:
        return wrap_as_function(TorchAdapter(module, wrappers.apply), classes, encode, output, str(error))
    if not fits_config(module):
        return wrap_network(TorchAdapter(module, wrappers.apply, wrappers.prefix), classes, encode, output)
    adapter = TransformersAdapter(module, tokenizer_behind(encode), wrappers.apply, wrappers.prefix)
    adapter.needs_code = output not in (None, "logits") or not isinstance(encode, TokenizerEncode)
    return with_stated_thresholds(wrap_network(adapter, classes, encode, output), config, classes)


def wrap_around_transformer(
    model: nn.Module, inner: Any, labels: tuple[str, ...] | None, encode: Any, multi_label: bool, output: Output | None
) -> Model:
    """For a module of the user's own that holds the transformers model `inner`, or is given a tokenizer."""
    module, wrappers = without_wrappers(model)
    parameters = inspect.signature(module.forward).parameters
    takes_ids = "input_ids" in parameters or all(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if encode is None and takes_ids:
        encode = _tokenizer_by_name(inner)
    if isinstance(encode, transformers.PreTrainedTokenizerBase):
        encode = encode_for_module(encode, module, inner)
    own: tuple[str, ...] = ()
    if type(inner).__name__.endswith("ForSequenceClassification"):
        own = own_labels(inner.config)
        multi_label = multi_label or inner.config.problem_type == "multi_label_classification"
    adapter = TorchAdapter(module, wrappers.apply, wrappers.prefix)
    return wrap_network(adapter, classes_of(own, labels, multi_label), encode, output)


def own_labels(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[number]) for number in range(config.num_labels))


def classes_of(own: tuple[str, ...], labels: tuple[str, ...] | None, multi_label: bool) -> OutputLabels:
    """A config's names do not count for two classes on one output, or for a head of another width."""
    return classes_for(own if labels is None or len(labels) == len(own) else (), labels, multi_label)


def plain_model(module: nn.Module, encode: Encode) -> nn.Module:
    """The model itself, or a copy into which its adapters are merged."""
    return merged(module, encode(sample_texts(encode)[:1])) if has_adapters(module) else module


def fits_config(model: UserObject) -> bool:
    """Whether `from_pretrained` would build the same layers. Users often put another head in by hand."""

    def structure(module: nn.Module) -> tuple[dict[str, type], dict[str, torch.Size]]:
        kinds = {name: type(layer) for name, layer in module.named_modules()}
        return kinds, {name: tensor.shape for name, tensor in module.state_dict().items()}

    try:
        with torch.device("meta"), user_code("its constructor"):
            blank = type(model)(copy.deepcopy(model.config))
    except UserCodeFailed:  # A subclass may need more than a config.
        return False
    return structure(blank) == structure(model)


def _tokenizer_by_name(model: UserObject) -> Any:
    if not model.name_or_path:
        raise UserError(f"This {type(model).__name__} has no name to find its tokenizer by. Give encode=tokenizer.")
    return load_tokenizer(model.name_or_path, model.config)


def _room_after_prompt(module: nn.Module, base: Any, tokenizer: Any) -> int | None:
    """A learned prompt takes up some of the model's positions."""
    prompt = getattr(getattr(module, "active_peft_config", None), "num_virtual_tokens", 0)
    positions = position_limit(base)
    return min(positions - prompt, tokenizer.model_max_length) if prompt and positions else None
