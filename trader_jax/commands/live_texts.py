"""Reads the `--unlabelled_data` of a check."""

import dataclasses

from trader_jax.checks.live_texts import LiveTexts
from trader_jax.commands.inputs import Inputs
from trader_jax.config.data import ColumnOptions, ReadOptions
from trader_jax.data.columns import has_column
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import linked_by_sides
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.readers.sources import read_data
from trader_jax.data.tokenizer import fingerprint
from trader_jax.errors import UserError


def read_live_texts(inputs: Inputs, labelled: Dataset) -> LiveTexts | None:
    """The rows that have a text. Its column is that of the `labelled` data, or else is found as for any table."""
    given = inputs.given("unlabelled_data")
    if given is None:
        return None
    columns = inputs.options(ColumnOptions)
    text_column = labelled.reading.text_column
    # `--parts` names files of the labelled data.
    options = dataclasses.replace(inputs.options(ReadOptions), parts=None)
    source = read_data(given, None, None, options, [*filter(None, [text_column, columns.pair_column])])
    has_same_column = all(has_column(table, text_column) for tables in source.tables.values() for table in tables)
    rows = unlabelled_dataset(
        source, dataclasses.replace(columns, text_column=text_column if has_same_column else None, label_column=None)
    )
    rows = rows.take(rows.fingerprints != fingerprint(""))
    if not len(rows):
        raise UserError(f"--unlabelled_data has no text in its column {rows.reading.text_column!r}.")
    names = {"text": text_column, "label": labelled.reading.label_column}
    if columns.pair_column:
        rows = linked_by_sides(rows)
        names["text_pair"] = columns.pair_column
    return LiveTexts(rows, names)
