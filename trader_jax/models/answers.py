"""What a user's function returned, as a table of probabilities, or a message that says what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, quoted

# Half precision, and services that round their answers, miss a sum of one by this much.
TOLERANCE = 0.02


def as_probabilities(
    answer: Any, texts: Sequence[str], labels: tuple[str, ...], multi_label: bool, name: str
) -> Float[np.ndarray, "texts labels"]:
    """Checks the answer of the model `name` for these texts. A lone column is the second of two classes."""
    table = _as_table(answer, labels, name)
    shape, wanted = table.shape, (len(texts), len(labels))
    table = table[:, None] if table.ndim == 1 else table
    is_second_class = table.shape == (len(texts), 1) and len(labels) == 2 and not multi_label
    if table.shape != wanted and not is_second_class:
        raise UserError(
            f"The model {name} returned the shape {shape} for {len(texts)} texts. It must return {wanted}: a row for "
            f"each text, and a probability for each of the labels {quoted(labels)}."
        )

    def refuse(rows: np.ndarray, fault: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            raise UserError(f"The model {name} returned {table[row, :8].round(4)} for {texts[row][:60]!r}. {fault}")

    refuse(~np.isfinite(table).all(axis=1), "A probability cannot be NaN or infinite.")
    squash = "a sigmoid" if multi_label or is_second_class else "a softmax"
    refuse(
        np.asarray(((table < -1e-6) | (table > 1 + 1e-6)).any(axis=1)),
        f"Probabilities lie between 0 and 1. If these are logits or log-probabilities, apply {squash} to them.",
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
    """Columns and keys that are named as the labels are put in the labels' order."""
    try:
        if hasattr(answer, "columns") and sorted(map(str, answer.columns)) == sorted(labels):
            return np.asarray(answer, np.float64)[:, [list(map(str, answer.columns)).index(label) for label in labels]]
        if hasattr(answer, "detach"):
            answer = answer.detach().cpu().double()
        if isinstance(answer, list | tuple) and answer and isinstance(answer[0], Mapping):
            named = [{str(label): value for label, value in row.items()} for row in answer]
            answer = [[row[label] for label in labels] for row in named]
        if answer is not None and np.asarray(answer).dtype.kind not in "US":
            return np.asarray(answer, np.float64)
    except (TypeError, ValueError, KeyError, RuntimeError):
        pass
    raise UserError(
        f"The model {name} returned {str(answer)[:80]} ({type(answer).__name__}). It must return numbers: a row for "
        f"each text, and a probability for each of the labels {quoted(labels)}."
    )
