"""`predict`: a table with one row for each input row."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.commands.decline_rules import rule_from_repair
from trader_jax.commands.inputs import applied_to
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import PredictConfig
from trader_jax.config.data import ColumnOptions
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.row_table import LOCATION_COLUMNS, RowTable, row_table
from trader_jax.data.table import column_key
from trader_jax.errors import UserError, counted, quoted
from trader_jax.models.declining import DecliningModel
from trader_jax.models.model import Model
from trader_jax.report.summaries.base import shown_on
from trader_jax.storage.tables import check_format, write_table
from trader_jax.storage.workdir import check_output
from trader_jax.training.results import CommandOutput, count_truncated, unknown_word_warnings
from trader_jax.training.tasks.task import Predictions, task_of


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
        notes.append(
            f"{counted(empty, 'text is', 'texts are')} empty. Such a row holds what the model says without input."
        )
    if truncated:
        notes.append(f"{counted(truncated, 'text was', 'texts were')} cut to the length that the model reads.")
    if isinstance(model, DecliningModel):
        declined = list(predictions.columns["prediction"]).count(model.rule.label)
        notes.append(f"Declined as {model.rule.label!r}: {declined:,} of {len(rows):,}.")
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


def run_predict(job: Job[PredictConfig]) -> Result:
    config = job.config
    out = check_output(config.out, *job.file_names("data", "model")) if config.out else None
    if out:
        check_format(out)
    model = job.model()
    task = task_of(model)
    source = job.source(task)
    advance = job.progress("Predicting", 1)
    columns = job.options(ColumnOptions)
    if task.classifies_texts:
        model = applied_to(model, source, unlabelled_dataset(source, columns))
    predictions = task.io.predict(model, source, columns, config.beam)
    table = prediction_table(predictions, config.keep_columns.split(",") if config.keep_columns else ())
    if out:
        write_table(out, table.columns)
    advance(1)
    found = describe_predictions(model, predictions, config.out)
    if rule_from_repair(job.given("model")):
        note = "This is the repaired model, which applies no threshold. To decline texts, use that repair's best model."
        found = dataclasses.replace(found, notes=[*found.notes, note])
    content = job.content(CommandOutput(found))
    return Result(content, model, {"predictions.csv": table})


@shown_on("base")
def _summary(found: Predicted) -> list[str]:
    return [
        f"Wrote {counted(found.rows, 'row')} to {found.out}" if found.out else f"Answered {counted(found.rows, 'row')}."
    ]
