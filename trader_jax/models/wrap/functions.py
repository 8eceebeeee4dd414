"""Wraps a plain function, and validates the `labels` that `wrap` is given."""

from collections.abc import Callable, Sequence
from typing import Any

from trader_jax.errors import UserError, quoted
from trader_jax.models.function_model import FunctionModel

Encode = Callable[[list[str]], Any]


def checked_labels(labels: Sequence[object] | None) -> tuple[str, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str | set | frozenset | dict) or not hasattr(labels, "__len__"):
        raise UserError("labels is a list of names in the order of the model's outputs, such as ['neg', 'pos'].")
    names = tuple(map(str, labels))
    if len(set(names)) < len(names) or not names:
        raise UserError(f"labels must name each of the model's outputs once, but it is [{quoted(names)}].")
    return names


def function_model(
    function: Callable[[list[str]], Any],
    labels: tuple[str, ...] | None,
    multi_label: bool,
    framework: str = "function",
    source: Any = None,
    notes: Sequence[str] = (),
) -> FunctionModel:
    if not labels or (len(labels) < 2 and not multi_label):
        raise UserError("Name the model's classes in the order of its outputs: wrap(model, labels=['neg', 'pos']).")
    origin = {"framework": framework, "notes": list(notes)}
    thresholds = (0.5,) * len(labels) if multi_label else ()
    return FunctionModel(function, labels, origin=origin, thresholds=thresholds, source=source)
