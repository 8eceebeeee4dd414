"""How to find the scores in what a network returns, and to turn them into logits and probabilities."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from trader_jax.errors import UserError, quoted
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.inputs.layout import as_array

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


# They keep the logarithm of a saturated probability finite.
_TINY = 1e-30
_BELOW_ONE = 2.0**-25


@dataclasses.dataclass(frozen=True)
class OutputLabels:
    """What a network's outputs mean.

    Attributes:
        labels: The names of the classes. A single one means regression, unless `multi_label`.
        multi_label: Whether each label has a probability of its own.
        order: For each label, the number of the network's own output. Empty where they are in the same order.
    """

    labels: tuple[str, ...]
    multi_label: bool
    order: tuple[int, ...] = ()

    @property
    def is_regression(self) -> bool:
        return len(self.labels) == 1 and not self.multi_label

    @property
    def thresholds(self) -> tuple[float, ...]:
        return (0.5,) * len(self.labels) if self.multi_label else ()

    def ordered(self, columns: Float[Any, "rows labels"]) -> Float[Any, "rows labels"]:
        """From the order of the network's outputs to that of the labels."""
        return columns[:, np.array(self.order)] if self.order else columns

    def in_output_order(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """From a value for each label to a value for each of the network's outputs."""
        return tuple(values[index] for index in np.argsort(self.order)) if self.order and values else values


@dataclasses.dataclass(frozen=True)
class Head:
    """How to read a network's output.
    Attributes:
        output: Selects the scores.
        columns: How many scores a text has. One score for two classes is that of the second.
        classes: What the scores mean.
        is_probability: Whether the scores are probabilities, and not logits.
    """

    output: Selector
    columns: int
    classes: OutputLabels
    is_probability: bool = False

    def logits(self, answer: Float[Any, "rows columns"], xp: Any = np) -> Float[Any, "rows labels"]:
        is_second_class = self.columns < len(self.classes.labels)
        if self.is_probability and (self.classes.multi_label or is_second_class):
            answer = xp.log(answer + _TINY) - xp.log(xp.maximum(1 - answer, _BELOW_ONE))
        elif self.is_probability:
            answer = xp.log(answer + _TINY)
        if is_second_class:
            answer = xp.concatenate([xp.zeros_like(answer), answer], axis=1)
        return self.classes.ordered(answer)

    def probabilities(self, answer: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows labels"]:
        """A regressor gives its values instead."""
        logits = self.logits(answer.astype(np.float64))
        if self.classes.is_regression:
            return logits
        return expit(logits) if self.classes.multi_label else softmax(logits, axis=1)
