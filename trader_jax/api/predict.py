"""`predict`: a model's answer for each row."""

import dataclasses
from collections.abc import Mapping, Sequence

from trader_jax.api.results import count_truncated, unknown_word_warnings
from trader_jax.data.table import column_key
from trader_jax.errors import UserError, quoted
from trader_jax.models.model import Model
from trader_jax.tasks.task import Predictions


@dataclasses.dataclass(frozen=True)
class Predicted:
    """How many rows were answered, and how many of those had no text, or more than the model reads."""

    rows: int
    empty_texts: int
    truncated: int
    out: str
    notes: Sequence[str]


def describe_predictions(model: Model, predictions: Predictions, out: str) -> Predicted:
    rows, truncated = predictions.rows, count_truncated(model, predictions.rows)
    empty = sum(not str(text).strip() for text in predictions.columns["text"])
    notes = [*model.origin.get("notes", ()), *rows.reading.notes, *unknown_word_warnings(model, given=rows)]
    notes += [f"{empty} texts are empty. Their rows hold what the model says without input."] * bool(empty)
    notes += [f"{truncated} texts were cut to the length that the model reads."] * bool(truncated)
    return Predicted(len(rows), empty, truncated, out, notes)


def with_own_columns(predictions: Predictions, wanted: Sequence[str]) -> Mapping[str, Sequence[str | float]]:
    """The answers, followed by those of the user's columns that are named, or by `all` of them."""
    columns, available = dict(predictions.columns), predictions.rows.columns
    by_key = {column_key(name): name for name in available}
    # The text is among the answers in any case.
    wanted = [name for name in wanted if column_key(name) not in ("", column_key(predictions.rows.reading.text_column))]
    everything = list(wanted) == ["all"] and "all" not in by_key
    if not everything and (missing := [name for name in wanted if column_key(name) not in by_key]):
        raise UserError(
            f"--keep_columns: there is no other column {quoted(missing)}, only {quoted(available) or 'none'}."
        )
    for name in available if everything else [by_key[column_key(name)] for name in wanted]:
        free_name = name
        while free_name in columns:
            free_name = f"input_{free_name}"
        columns[free_name] = available[name]
    return columns
