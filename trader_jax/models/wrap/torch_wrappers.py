"""`DataParallel` and `torch.compile` change how a module runs, and not what it computes. It is run without them."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn


class Wrappers(NamedTuple):
    """`prefix` begins the module's keys in the outer `state_dict`. `apply` puts the wrappers around another module."""

    prefix: str = ""
    apply: Callable[[nn.Module], nn.Module] = lambda module: module


def without_wrappers(module: nn.Module) -> tuple[nn.Module, Wrappers]:
    """The module inside any number of wrappers."""
    if isinstance(module, nn.DataParallel):
        settings = (module.device_ids or None, getattr(module, "output_device", None), getattr(module, "dim", 0))
        return _inside(module, "module", lambda inner: nn.DataParallel(inner, *settings))
    if isinstance(module, nn.parallel.DistributedDataParallel):
        # A new one would wait for the other processes of its group.
        return without_wrappers(module.module)
    if "_orig_mod" in module._modules:
        kind: Any = type(module)
        context = module.dynamo_ctx
        return _inside(module, "_orig_mod", lambda inner: kind(inner, context))
    return module, Wrappers()


def _inside(outer: nn.Module, name: str, rewrap: Callable[[nn.Module], nn.Module]) -> tuple[nn.Module, Wrappers]:
    module, inner = without_wrappers(outer.get_submodule(name))
    return module, Wrappers(f"{name}.{inner.prefix}", lambda new: rewrap(inner.apply(new)).eval())


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Runs a module's compiled parts eagerly, as they would compile again for every shape and swapped table."""
    # Importing the compiler takes seconds, and nothing is compiled without it.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()
