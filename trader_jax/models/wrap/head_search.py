"""Finds which output of a user's network holds the class scores, and whether they are logits or probabilities."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_softmax, softmax

from trader_jax.errors import UserError, counted, quoted
from trader_jax.models.wrap.adapter import Adapter
from trader_jax.models.wrap.failures import CannotAdapt, UserCodeFailed
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, Output, OutputLabels, Selector, tensors_in
from trader_jax.models.wrap.inputs.layout import as_array


def infer_head(
    adapter: Adapter, encode: Encode | None, samples: list[str], classes: OutputLabels, output: Output | None
) -> tuple[Head, list[str]]:
    """Calls the network on sample texts. Returns how to read its output, and notes for the user."""
    texts, answer = _first_answer(adapter, encode, samples)
    selector = _selector(adapter, answer, len(texts), classes, output)
    rows = selector.rows(answer, len(texts))
    head = Head(selector, rows.shape[1], classes)
    if classes.is_regression or not _in_unit_range(rows):
        return head, []
    is_multi_class = head.columns > 1 and not classes.multi_label
    if is_multi_class and np.allclose(rows.sum(axis=1), 1, atol=0.01):
        return dataclasses.replace(head, is_probability=True), []
    # Small logits look like probabilities. With much larger weights they leave the range, and probabilities do not.
    for factor in (8, -8):
        with contextlib.suppress(CannotAdapt):  # Not every network can be copied.
            scaled = adapter.rebuild({name: factor * array for name, array in adapter.weights().items()})
            if not _in_unit_range(selector.rows(adapter.answer_texts(scaled, texts, encode), len(texts))):
                return head, []
    note = (
        f"{adapter.name} gives each label a probability of its own, and these are scaled to sum to 1. "
        "If a text can have several labels, use wrap(..., multi_label=True)."
    )
    notes = [note] if is_multi_class else []
    return dataclasses.replace(head, is_probability=True), notes


def _first_answer(adapter: Adapter, encode: Encode | None, samples: list[str]) -> tuple[list[str], Any]:
    with contextlib.suppress(UserCodeFailed):  # It may take one text only.
        return samples, adapter.answer_texts(adapter.model, samples, encode)
    try:
        return samples[:1], adapter.answer_texts(adapter.model, samples[:1], encode)
    except UserCodeFailed as failure:
        given = "what encode returned" if encode else "a list of texts. Give wrap an encode that makes its arguments"
        raise UserError(f"{adapter.name} could not be called on {given}: {failure}") from failure.__cause__


def _selector(adapter: Adapter, answer: Any, texts: int, classes: OutputLabels, output: Output | None) -> Selector:
    """The one output that has a number for each label. Logits are preferred to their probabilities."""
    if output in adapter.output_names:
        output = adapter.output_names.index(output)
    given = () if output is None else (output,)
    try:
        tensors = tensors_in(Selector(given)(answer))
    except UserCodeFailed as failure:
        raise UserError(f"For what {adapter.name} returned, {failure}") from failure.__cause__
    widths = [len(classes.labels)]
    if len(classes.labels) == 2 and not classes.multi_label:
        widths.append(1)
    candidates = {
        steps: as_array(tensor).reshape(texts, -1)
        for steps, tensor in tensors.items()
        if any(_fits(tuple(tensor.shape), texts, width) for width in widths)
    }
    if not candidates:
        raise UserError(
            f"For {counted(texts, 'text')} {adapter.name} returned the shapes "
            f"{[tuple(each.shape) for each in tensors.values()]}, "
            f"but it must give each text a number for each of the labels {quoted(classes.labels)}. "
            "Check labels, or say what to read with wrap(..., output=)."
        )
    # Integers beside scores are lengths or predicted classes.
    scores = {steps: rows for steps, rows in candidates.items() if rows.dtype.kind not in "iub"} or candidates
    for steps, rows in scores.items():
        if all(_is_function_of(other, rows) for other in scores.values()):
            return Selector((*given, *steps))
    choices = ", ".join(_as_argument(steps) for steps in scores)
    raise UserError(
        f"{adapter.name} has several outputs that fit the labels {quoted(classes.labels)}: {choices}. "
        "Choose one with wrap(..., output=), which takes a position, a name or a function."
    )


def _is_function_of(other: Float[np.ndarray, "rows columns"], logits: Float[np.ndarray, "rows columns"]) -> bool:
    """Whether `other` is these logits, or their softmax, log-softmax or sigmoid."""
    if other.shape != logits.shape:
        return False
    logits = logits.astype(np.float64)
    forms = (logits, softmax(logits, axis=1), log_softmax(logits, axis=1), expit(logits))
    # Two heads with small outputs are close too, so only rounding is allowed for.
    return any(np.allclose(other.astype(np.float64), form, rtol=1e-4, atol=1e-6, equal_nan=True) for form in forms)


def _as_argument(steps: tuple[int | str, ...]) -> str:
    return repr(steps[0]) if len(steps) == 1 else "lambda out: out" + "".join(f"[{step!r}]" for step in steps)


def _fits(shape: tuple[int, ...], texts: int, width: int) -> bool:
    """Whether a shape is `[texts, width]`, apart from axes of size one."""
    return [size for size in shape if size != 1] == [size for size in (texts, width) if size != 1]


def _in_unit_range(rows: np.ndarray) -> bool:
    return not ((rows < 0) | (rows > 1)).any()
