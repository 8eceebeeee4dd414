"""LoRA and other PEFT adapters, merged into their model.

A repair changes weights outside the adapters, and `save_pretrained` of a model with adapters writes those alone. A
merged model has no such gap.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import nn

from trader_jax.models.model import UserObject
from trader_jax.models.wrap.failures import CannotAdapt, user_code
from trader_jax.models.wrap.frameworks.pytorch import call, copied, tolerance_of
from trader_jax.models.wrap.head import tensors_in
from trader_jax.models.wrap.inputs.layout import as_array


def has_adapters(module: nn.Module) -> bool:
    """Whether it is a `PeftModel`, or a transformers model into which adapters were loaded."""
    return any(type(layer).__module__.startswith("peft.") for layer in module.modules())


def base_model(module: nn.Module) -> nn.Module:
    """The model inside a `PeftModel`, with the adapters' layers still in it. Any other module is its own."""
    if not type(module).__module__.startswith("peft."):
        return module
    outer: Any = module
    return outer.get_base_model() if hasattr(outer, "get_base_model") else base_model(outer.base_model.model)


def merged(module: nn.Module, encoded: Any) -> nn.Module:
    """A plain copy of the base model, with the active adapters added to its weights and all of them trainable.

    It has to give the module's own answer for the arguments `encoded`.
    """
    configs = getattr(module, "peft_config", {}).values()
    if any(config.is_prompt_learning for config in configs):
        raise CannotAdapt("its adapter is a learned prompt, which cannot be merged into its weights")
    copy = copied(module).eval()
    expected = _outputs(copy, encoded)
    model = cast(UserObject, base_model(copy))
    with user_code("merging its adapters"):
        _merge_layers(model)
    attributes: dict[str, object] = model.__dict__
    attributes.pop("peft_config", None)
    # `save_pretrained` would rename the weights as the adapter's file had them.
    attributes.pop("_weight_conversions", None)
    model._hf_peft_config_loaded = False
    tolerance = max(tolerance_of(model), 1e-3)
    if not np.allclose(_outputs(model, encoded), expected, tolerance, tolerance):
        raise CannotAdapt("its answers change when its adapters are merged into its weights")
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    return model


def _outputs(module: nn.Module, encoded: Any) -> np.ndarray:
    with torch.no_grad():
        return np.concatenate([as_array(each).ravel() for each in tensors_in(call(module, encoded)).values()])


def _merge_layers(module: nn.Module) -> None:
    """PEFT's `merge_and_unload` is only for a `PeftModel`, and merges adapters that are switched off too."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    children: list[tuple[str, Any]] = list(module.named_children())
    for name, layer in children:
        is_on = not getattr(layer, "disable_adapters", False)
        if isinstance(layer, BaseTunerLayer) and layer.merged and not is_on:
            layer.unmerge()
        if hasattr(type(layer), "unload_and_optionally_merge_module"):
            layer = layer.unload_and_optionally_merge_module(merge=is_on, safe_merge=True, adapter_names=None)
        elif isinstance(layer, BaseTunerLayer):
            # A layer that is merged already runs without its other adapters.
            if is_on and not layer.merged:
                layer.merge(safe_merge=True)
            layer = layer.get_base_layer()
        _merge_layers(layer)
        setattr(module, name, layer)
