"""Validates what a user's prediction function returned, and converts it to an array of probabilities."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, counted, quoted

# Half precision, and services that round their answers, miss a sum of one by this much.
TOLERANCE = 0.02


def as_probabilities(
    answer: Any, texts: Sequence[str], labels: tuple[str, ...], multi_label: bool, name: str
) -> Float[np.ndarray, "texts labels"]:
    """Validates the output of the model `name`. With two classes, a single column is the second one's probability."""
    table = _as_table(answer, labels, name)
    shape = table.shape
    expected_shape = (len(texts), len(labels))
    if table.ndim == 1:
        table = table[:, None]
    is_second_class = table.shape == (len(texts), 1) and len(labels) == 2 and not multi_label
    if table.shape != expected_shape and not is_second_class:
        raise UserError(
            f"The model {name} returned the shape {shape} for {counted(len(texts), 'text')}. It must return "
            f"{expected_shape}: "
            f"a row for each text, and a probability for each of the labels {quoted(labels)}."
        )

    def refuse(rows: np.ndarray, advice: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            raise UserError(f"The model {name} returned {table[row, :8].round(4)} for {texts[row][:60]!r}. {advice}")

    refuse(~np.isfinite(table).all(axis=1), "A probability cannot be NaN or infinite.")
    activation = "a sigmoid" if multi_label or is_second_class else "a softmax"
    refuse(
        np.asarray(((table < -1e-6) | (table > 1 + 1e-6)).any(axis=1)),
        f"Probabilities lie between 0 and 1. If these are logits or log-probabilities, apply {activation} to them.",
    )
    table = table.clip(0, 1)
    if is_second_class:
        return np.hstack([1 - table, table])
    if multi_label:
        return table
    sums = table.sum(axis=1, keepdims=True)
    refuse(
        np.abs(sums[:, 0] - 1) > TOLERANCE,
        "A row must sum to 1. If these are logits, apply a softmax to them. If a text can have several labels, "
        "use wrap(..., multi_label=True).",
    )
    return table / sums


def _as_table(answer: Any, labels: tuple[str, ...], name: str) -> np.ndarray:
    """Columns and keys that are named as the labels, in any case, are put in the labels' order."""
    try:
        if len(getattr(answer, "columns", ())) == len(labels):
            order = _label_positions(labels, answer.columns)
            if order:
                return np.asarray(answer, np.float64)[:, order]
        if hasattr(answer, "detach"):
            answer = answer.detach().cpu().double()
        if isinstance(answer, list | tuple) and answer and isinstance(answer[0], Mapping):
            answer = [_in_order(labels, row) for row in answer]
        if answer is not None and np.asarray(answer).dtype.kind not in "US":
            return np.asarray(answer, np.float64)
    except (TypeError, ValueError, KeyError, RuntimeError):
        pass
    raise UserError(
        f"The model {name} returned {str(answer)[:80]} ({type(answer).__name__}). It must return a list with a label's "
        f"name for each text, or numbers: a row for each text, and a probability for each of {quoted(labels)}."
    )


def _label_positions(labels: tuple[str, ...], keys: Iterable[object]) -> list[int]:
    """Where each label stands among the keys. Empty if one is missing."""
    names = list(map(str, keys))
    for spelling in (str, str.casefold):
        positions = {spelling(name): position for position, name in enumerate(names)}
        if len(positions) == len(names) and all(spelling(label) in positions for label in labels):
            return [positions[spelling(label)] for label in labels]
    return []


def _in_order(labels: tuple[str, ...], row: Mapping[Any, Any]) -> list[Any]:
    order = _label_positions(labels, row)
    if not order:
        raise KeyError(labels)
    values = list(row.values())
    return [values[position] for position in order]
