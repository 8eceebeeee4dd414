"""Reading named columns of the user's tables, for the tasks on code and bug reports."""

from collections.abc import Sequence

import numpy as np

from trader_jax.data.columns import checked, named_column
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import SplitTables, Table
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted


def column_cells(table: Table, chosen: str | None, usual_names: Sequence[str], role: str) -> list[str]:
    """The cells of the column `chosen`, which `--ROLE_column` gave, or else of the first with a usual name."""
    if chosen:
        column = table.columns[named_column(table, chosen, role) or chosen]
        return [checked(cell).replace(PAIR_MARK, " ") for cell in column]
    for name in usual_names:
        if found := named_column(table, None, name):
            return column_cells(table, found, (), role)
    advice = f"Name it with --{role}_column." if role in ("text", "pair", "label") else ""
    raise UserError(
        f"{table.name} has no column {quoted(usual_names)}. Its columns are {quoted(table.columns)}. {advice}"
    )


def tables_to_predict(source: SplitTables) -> list[Table]:
    """The tables of the test split if there is one, and otherwise those of the first split."""
    return source.tables.get("test") or next(iter(source.tables.values()))


def prediction_rows(tables: Sequence[Table], texts: Sequence[str]) -> Dataset:
    """The tables' rows with these texts, their locations, and the columns that all the tables have."""
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: [cell for table in tables for cell in table.columns[name]] for name in shared}
    locations = [table.locations.at(row) for table in tables for row in range(len(table))]
    row_ids = np.array([location.row for location in locations], int)
    return Dataset.of(texts, columns=columns, row_ids=row_ids, locations=locations)


def shuffled(rows: Dataset, seed: int) -> Dataset:
    """The rows in random order. In a file sorted by project or date, neighbours would be unfairly hard negatives."""
    return rows.take(np.random.default_rng(seed).permutation(len(rows)))
