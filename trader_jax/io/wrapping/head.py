"""Which of a network's outputs is its answer, and whether that holds logits or probabilities."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, brief, quoted
from trader_jax.io.wrapping.adapter import Adapter, output_rows, outputs_of
from trader_jax.io.wrapping.functions import Encode

# They keep the logarithm of a saturated probability finite.
_TINY, _BELOW_ONE = 1e-30, 2.0**-25


@dataclasses.dataclass(frozen=True)
class Head:
    """Output number `output` has `columns` numbers for a text. They are probabilities if `squashed`, else logits."""

    output: int
    columns: int
    labels: tuple[str, ...]
    multi_label: bool
    squashed: bool = False

    @property
    def is_regression(self) -> bool:
        return len(self.labels) == 1 and not self.multi_label

    def logits(self, answer: Float[Any, "rows columns"], xp: Any = np) -> Float[Any, "rows labels"]:
        is_second_class = self.columns < len(self.labels)
        if self.squashed and (self.multi_label or is_second_class):
            answer = xp.log(answer + _TINY) - xp.log(xp.maximum(1 - answer, _BELOW_ONE))
        elif self.squashed:
            answer = xp.log(answer + _TINY)
        return xp.concatenate([xp.zeros_like(answer), answer], axis=1) if is_second_class else answer


def learn_head(
    adapter: Adapter, encode: Encode | None, samples: list[str], labels: tuple[str, ...], multi_label: bool
) -> tuple[Head, list[str]]:
    """Calls the network on sample texts. Returns its head, and notes for the user."""
    try:
        texts, answer = samples, _answer(adapter, adapter.model, samples, encode)
    except UserError:
        texts, answer = samples[:1], _answer(adapter, adapter.model, samples[:1], encode)
    shapes = [tuple(output.shape) for output in outputs_of(answer)]
    widths = [len(labels)] + [1] * (len(labels) == 2 and not multi_label)
    fits = [(place, width) for place, shape in enumerate(shapes) for width in widths if _fits(shape, len(texts), width)]
    if not fits:
        raise UserError(
            f"For {len(texts)} texts {adapter.name} returned the shapes {shapes}, but it must give "
            f"each text a number for each of the labels {quoted(labels)}. Check labels."
        )
    head = Head(*fits[0], labels, multi_label)
    rows = output_rows(answer, head.output, len(texts))
    if head.is_regression or not _in_unit_range(rows):
        return head, []
    if head.columns > 1 and not multi_label and np.allclose(rows.sum(axis=1), 1, atol=0.01):
        return dataclasses.replace(head, squashed=True), []
    # Small logits look like probabilities. With much larger weights they leave the range, and probabilities do not.
    for factor in (8, -8):
        with contextlib.suppress(Exception):  # Not every network can be copied.
            wild = adapter.rebuild({name: factor * array for name, array in adapter.weights().items()})
            if not _in_unit_range(output_rows(_answer(adapter, wild, texts, encode), head.output, len(texts))):
                return head, []
    note = (
        f"{adapter.name} gives each label a probability of its own, and these are scaled to sum to 1. "
        "If a text can have several labels, use wrap(..., multi_label=True)."
    )
    return dataclasses.replace(head, squashed=True), [note] * (head.columns > 1 and not multi_label)


def _answer(adapter: Adapter, model: Any, texts: list[str], encode: Encode | None) -> Any:
    try:
        return adapter.answer_texts(model, texts, encode)
    except Exception as error:  # The user's code may raise anything.
        given = "what encode returned" if encode else "a list of texts. Give wrap an encode that makes its arguments"
        raise UserError(
            f"{adapter.name} could not be called on {given}. {type(error).__name__}: {brief(error)}"
        ) from error


def _fits(shape: tuple[int, ...], texts: int, width: int) -> bool:
    return [size for size in shape if size != 1] == [size for size in (texts, width) if size != 1]


def _in_unit_range(rows: np.ndarray) -> bool:
    return not ((rows < 0) | (rows > 1)).any()
