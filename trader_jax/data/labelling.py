"""Tables as a `Dataset`: which cells are the texts, and which the labels."""

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data import columns as choosing
from trader_jax.data.dataset import Dataset, Reading
from trader_jax.data.labels import class_names, label_key
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import fingerprint
from trader_jax.errors import UserError


def labelled_dataset(source: Source, columns: ColumnOptions, *, numbers: bool = False) -> Dataset:
    """The rows that have both a text and a label. With `numbers`, labels are values and there are no classes."""
    rows, chosen, notes = [], None, list(source.notes)
    for split, tables in source.tables.items():
        for table in tables:
            text = choosing.text_column(table, columns.text_column)
            lacks = split == "test" and chosen and not choosing.may_have_labels(table, columns.label_column)
            label = "" if lacks else choosing.label_column(table, columns.label_column, text)
            chosen = chosen or (text, label)
            group = choosing.named_column(table, columns.group_column, "group") if columns.group_column else None
            for row, cell in enumerate(choosing.texts_of(table, text, columns.pair_column)):
                links = [fingerprint("group " + table.columns[group][row])] if group else []
                rows.append(
                    (split, row, choosing.checked(str(cell)), table.columns[label][row] if label else "", links)
                )
    known = {label_key(row[3]) for row in rows if row[0] != "test"}
    tested = {label_key(row[3]) for row in rows if row[0] == "test"}
    if known and tested and tested <= {"", *({"-1"} - known)}:
        rows = [row for row in rows if row[0] != "test"]
        notes.append("The test split is unlabelled, so it is not scored. The validation split is scored instead.")
    empty_texts = sum(not row[2].strip() for row in rows)
    kept = [row for row in rows if row[2].strip() and label_key(row[3])]
    empty_labels = len(rows) - len(kept) - empty_texts
    if not kept or not chosen:
        raise UserError("No row has both a text and a label.")
    if empty_texts or empty_labels:
        notes.append(f"Rows left out: {empty_texts} with an empty text, {empty_labels} with an empty label.")
    names = {label_key(name): name for name in class_names(row[3] for row in kept)}
    names |= {label_key(name): name for name in class_names(row[3] for row in kept if row[0] != "test")}
    splits, row_ids, texts, labels, links = zip(*kept, strict=True)
    return Dataset.of(
        texts,
        [names[label_key(label)] for label in labels],
        splits=splits,
        links=links,
        row_ids=np.array(row_ids),
        classes=() if numbers else class_names(names.values()),
        reading=Reading(*chosen, empty_texts, empty_labels, tuple(notes)),
    )


def unlabelled_dataset(source: Source, columns: ColumnOptions) -> Dataset:
    """Every row in order, empty ones too. Of several splits, the test split."""
    if len(source.tables) > 1 and "test" not in source.tables:
        raise UserError("The data has several splits and no test split. Name one file with --data.")
    tables = source.tables.get("test") or next(iter(source.tables.values()))
    texts = [
        choosing.checked(str(text))
        for table in tables
        for text in choosing.texts_of(table, choosing.text_column(table, columns.text_column), columns.pair_column)
    ]
    return Dataset.of(texts, reading=Reading(notes=source.notes))
