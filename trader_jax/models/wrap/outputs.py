"""Finds tensors in what a model returns: a tuple, a dict, or an object with attributes."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, quoted
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.layout import as_array

# What `wrap` takes as `output`: a position, a key or attribute, or a function of all that the model returns.
Output = int | str | Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class Selector:
    """Picks a part of a model's answer, by taking each of `steps` in turn."""

    steps: tuple[Output, ...] = ()

    def __call__(self, answer: Any) -> Any:
        for step in self.steps:
            answer = _part(answer, step)
        return answer

    def rows(self, answer: Any, texts: int) -> Float[np.ndarray, "texts columns"]:
        return as_array(self(answer)).astype(np.float32).reshape(texts, -1)


def tensors_in(answer: Any) -> dict[tuple[int | str, ...], Any]:
    """Every tensor in a model's output, keyed by its path. If one is named `logits`, only that is returned."""
    if hasattr(answer, "shape"):
        return {(): answer}
    parts = _parts(answer)
    if "logits" in parts or hasattr(answer, "logits"):
        parts = {"logits": _part(answer, "logits")}
    return {(key, *steps): tensor for key, part in parts.items() for steps, tensor in tensors_in(part).items()}


def _parts(answer: Any) -> dict[Any, Any]:
    if isinstance(answer, Mapping):
        return dict(answer)
    if isinstance(answer, tuple | list):
        return dict(zip(getattr(answer, "_fields", range(len(answer))), answer, strict=True))
    if dataclasses.is_dataclass(answer):
        return {field.name: getattr(answer, field.name) for field in dataclasses.fields(answer)}
    return vars(answer) if isinstance(answer, types.SimpleNamespace) else {}


def _part(answer: Any, step: Output) -> Any:
    if callable(step):
        with user_code("output"):
            return step(answer)
    parts = _parts(answer)
    if step in parts:
        return parts[step]
    if isinstance(step, int) and -len(parts) <= step < len(parts):
        return list(parts.values())[step]
    if isinstance(step, str) and hasattr(answer, step):
        return getattr(answer, step)
    found = f"the outputs {quoted(parts)}" if parts else f"one {type(answer).__name__}"
    raise UserError(f"output={step!r} was not found: the model returns {found}.")
