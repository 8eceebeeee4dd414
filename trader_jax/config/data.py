"""Settings for reading and splitting data."""

import dataclasses

from trader_jax.config.base import Options, option


def column_name(key: object) -> str:
    """The name of a DataFrame's column, whose key may be a number, or a tuple with one part for each level."""
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def column_names(keys: object) -> str:
    """One column's name, or those of a list of columns with commas between."""
    return ",".join(map(column_name, keys)) if isinstance(keys, list) else column_name(keys)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How a file becomes a table."""

    encoding: str = option("utf-8", "The encoding of the data's text files.")
    data_format: str | None = option(
        None,
        "The format of the data's files, where their names do not say it.",
        choices="trader_jax.data.readers.formats:FORMATS",
    )
    column_separator: str | None = option(None, "The character between a table's columns, if it cannot be told.")
    header_row: int | None = option(
        None, "The line with the columns' names, from 1, or 0 for none, if it cannot be told.", at_least=0
    )
    parts: str | None = option(None, "The sheets, files or splits to read, with commas, where the data has several.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """What a table's columns mean."""

    text_column: str | None = option(None, "The column of texts, if it cannot be told.", parse=column_names)
    pair_column: str | None = option(None, "The column of second texts, for a model of text pairs.", parse=column_names)
    label_column: str | None = option(None, "The column of labels, if it cannot be told.", parse=column_names)
    label_separator: str | None = option(None, "What stands between several labels in one cell, such as |, or none.")
    group_column: str | None = option(
        None, "Rows with the same value here, such as an author, stay in one split.", parse=column_names
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """Where the labelled rows are, how they are read, and which of them may be scored."""

    data: str = option("", "A file, a folder of split files, or hf:NAME[:CONFIG].", required=True)
    validation_data: str | None = option(None, "A file of validation rows, in place of an automatic split.")
    test_data: str | None = option(None, "A file of test rows, in place of an automatic split.")
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    columns: ColumnOptions = dataclasses.field(default_factory=ColumnOptions)
    allow_seen: bool = option(False, "Keep held-out rows whose text the model was trained on.")
