"""Finds the columns of a system's logged answers in the user's tables, and the rows that have an answer."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.config.base import nearest
from trader_jax.data.columns import has_column, named_column
from trader_jax.data.dataset import UNSPLIT, Dataset
from trader_jax.data.nested import with_fields
from trader_jax.data.splits import HELD_OUT
from trader_jax.data.table import SplitTables, Table, column_key
from trader_jax.errors import UserError, counted, quoted

# `predict` writes its answer under the first name, and a class's probability under the second and the class's name.
PREDICTION = "prediction"
PROBABILITY_PREFIX = "p_"
# In a table without splits, the rows without an answer are the training rows if they are this share of it. Fewer are
# gaps in the log.
MIN_TRAINING_SHARE = 0.2
_PREDICTION_NAME = re.compile(r"(.*_)?(prediction|predicted|pred)(_label|_class)?")


def with_logged_columns(source: SplitTables, wanted: Mapping[str, str]) -> tuple[SplitTables, dict[str, str]]:
    """Gives the logged columns one spelling in all tables, and keeps them from being taken for texts or labels.

    Args:
        source: The tables. The training rows need not have the columns.
        wanted: The columns that the user named, by flag. One may be a field of a nested column.

    Returns:
        The tables, and each flag's column as they spell it.
    """
    expanded = [with_fields(table) for table in itertools.chain(*source.tables.values())]
    names = {}
    for flag, name in wanted.items():
        found = [named_column(table, name, flag) for table in expanded if has_column(table, name)]
        if not found:
            columns = dict.fromkeys(column for table in expanded for column in table.columns)
            raise UserError(
                f"The data has no column {name!r} for --{flag}, only {quoted(columns, 20)}.{nearest(name, columns)}"
            )
        names[flag] = found[0] or name
    tables = {split: [_reserving(table, names.values()) for table in own] for split, own in source.tables.items()}
    return dataclasses.replace(source, tables=tables), names


def _reserving(table: Table, names: Iterable[str]) -> Table:
    expanded = with_fields(table)
    columns = dict(table.columns)
    reserved = {name for name in columns if name.startswith(PROBABILITY_PREFIX)}
    for name in names:
        if has_column(expanded, name) and (own := named_column(expanded, name, name)):
            if own != name:
                columns.pop(own, None)
            columns[name] = expanded.columns[own]
            reserved.add(name)
    return dataclasses.replace(table, columns=columns, reserved=frozenset(reserved))


def has_answer(data: Dataset, column: str) -> Bool[np.ndarray, " rows"]:
    """Which rows have a logged answer. With several labels, an empty cell means none, unless its whole split has it."""
    filled = np.fromiter((bool(cell.strip()) for cell in data.columns[column]), bool, len(data))
    if not data.multi_label:
        return filled
    return np.isin(data.splits, data.splits[filled])


def with_answered_held_out(data: Dataset, columns: Sequence[str]) -> Dataset:
    """The rows, such that every one outside the training split has an answer in each of the columns."""
    answered = np.all([has_answer(data, column) for column in columns], axis=0)
    if not answered.any():
        raise UserError(f"No labelled row has an answer in {quoted(columns)}.")
    splits = data.splits.copy()
    notes = []
    is_unsplit = splits == UNSPLIT
    if is_unsplit.all() and 1 - answered.mean() >= MIN_TRAINING_SHARE:
        splits[answered] = "test"
        splits[~answered] = "train"
        notes.append(
            "The "
            f"{counted((~answered).sum(), 'row without a logged answer is', 'rows without a logged answer are')} "
            "taken as the training rows."
        )
    is_held_out = np.isin(splits, HELD_OUT)
    if is_held_out.any() and not (is_held_out & answered).any():
        raise UserError(
            f"Only training rows have an answer in {quoted(columns)}. A system is judged on rows that it was not "
            "trained on, so log its answers for the held-out rows."
        )
    gaps = ~answered & (is_held_out | (not is_held_out.any()))
    if gaps.any():
        first = data.location(int(gaps.argmax()))
        notes.append(f"Rows left out because they have no logged answer: {gaps.sum():,}. The first is {first}.")
    return dataclasses.replace(data, splits=splits).take(~gaps).with_notes(*notes)


def prediction_columns(columns: Iterable[str]) -> list[str]:
    """The columns that are named like a system's answers, such as `prediction` and `bert_pred`."""
    return [name for name in columns if _PREDICTION_NAME.fullmatch(column_key(name))]


def output_columns(columns: Collection[str]) -> set[str]:
    """`prediction_columns`, with the confidences and probabilities that stand beside them."""
    predictions = prediction_columns(columns)
    stems = {match[1] or "" for match in map(_PREDICTION_NAME.fullmatch, map(column_key, predictions)) if match}
    scores = {stem + word for stem in stems for word in ("confidence", "probability", "prob", "score")}
    beside = [name for name in columns if column_key(name) in scores or name.startswith(PROBABILITY_PREFIX)]
    return {*predictions, *beside}
