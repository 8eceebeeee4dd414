"""Wraps any PyTorch module: a plain one, a transformers model, or either inside PEFT or other wrappers."""

from typing import Any

from torch import nn

from trader_jax.models.model import Model
from trader_jax.models.wrap.adapting import classes_for, wrap_network
from trader_jax.models.wrap.outputs import Output
from trader_jax.models.wrap.packages import is_a
from trader_jax.models.wrap.pytorch import TorchAdapter
from trader_jax.models.wrap.torch_wrappers import without_wrappers


def wrap_module(
    model: nn.Module, labels: tuple[str, ...] | None, encode: Any, multi_label: bool, output: Output | None
) -> Model:
    """`encode` may also be a tokenizer of transformers. That library is imported only where it is in use."""
    module, wrappers = without_wrappers(model)
    inner = next((layer for layer in module.modules() if is_a(layer, "transformers", "PreTrainedModel")), None)
    if inner is None and not is_a(encode, "transformers", "PreTrainedTokenizerBase"):
        adapter = TorchAdapter(module, wrappers.apply, wrappers.prefix)
        return wrap_network(adapter, classes_for((), labels, multi_label), encode, output)
    from trader_jax.models.wrap.transformers_models import wrap_around_transformer, wrap_transformer

    if inner is module or is_a(module, "peft", "PeftModel") or is_a(module, "peft", "PeftMixedModel"):
        return wrap_transformer(model, labels, encode, multi_label, output)
    return wrap_around_transformer(model, inner, labels, encode, multi_label, output)
