"""`predict`: a model's answer for each row."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.data.row_table import LOCATION_COLUMNS, RowTable, row_table
from trader_jax.data.table import column_key
from trader_jax.errors import UserError, quoted
from trader_jax.models.model import Model
from trader_jax.training.results import count_truncated, unknown_word_warnings
from trader_jax.training.tasks.task import Predictions


@dataclasses.dataclass(frozen=True)
class Predicted:
    """How many rows were answered, and how many of those had no text, or more than the model reads."""

    rows: int
    empty_texts: int
    truncated: int
    out: str
    notes: Sequence[str]


def describe_predictions(model: Model, predictions: Predictions, out: str) -> Predicted:
    rows = predictions.rows
    truncated = count_truncated(model, rows)
    empty = sum(not str(text).strip() for text in predictions.columns["text"])
    notes = [*model.origin.get("notes", ()), *rows.reading.notes, *unknown_word_warnings(model, given=rows)]
    if empty:
        notes.append(f"{empty} texts are empty. Their rows hold what the model says without input.")
    if truncated:
        notes.append(f"{truncated} texts were cut to the length that the model reads.")
    return Predicted(len(rows), empty, truncated, out, notes)


def prediction_table(predictions: Predictions, wanted: Sequence[str]) -> RowTable:
    """The answers, followed by the columns that are `wanted`: the user's, `all` of those, or a row's location.

    The location is also given where the answers cannot be matched with the user's rows by position: where empty rows
    were skipped, or several files joined.
    """
    rows = predictions.rows
    by_key = {column_key(name): name for name in rows.columns}
    # The text is among the answers in any case.
    keys = [key for key in map(column_key, wanted) if key not in ("", column_key(rows.reading.text_column))]
    if keys == ["all"] and "all" not in by_key:
        keys = list(by_key)
    if missing := [name for name in wanted if column_key(name) in set(keys) - {*by_key, *LOCATION_COLUMNS}]:
        available = quoted(dict.fromkeys([*rows.columns, "row", "file", "line"]), 20)
        raise UserError(f"--keep_columns: there is no other column {quoted(missing)}, only {available}.")
    is_aligned = np.array_equal(rows.row_ids, np.arange(len(rows)))
    location = [key for key in keys if key not in by_key] if is_aligned else LOCATION_COLUMNS
    kept = dataclasses.replace(rows, columns={by_key[key]: rows.columns[by_key[key]] for key in keys if key in by_key})
    return row_table(kept, predictions.columns, first=list(predictions.columns), location=location, prefix="input_")
