"""Settings for reading and splitting data."""

import dataclasses

from trader_jax.config.base import Config, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ColumnNames(Config):
    """Takes a column's name as a DataFrame has it, such as the number 0, or several in a list."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name.endswith(("_column", "_columns")) and value is not None:
                names = value if isinstance(value, list) else [value]
                object.__setattr__(self, field.name, ",".join(map(column_name, names)))
        super().__post_init__()


def column_name(key: object) -> str:
    """The name of a DataFrame's column, whose key may be a number, or a tuple with one part for each level."""
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Config):
    """How a file becomes a table."""

    encoding: str = option("utf-8", "The encoding of the data's text files.")
    data_format: str | None = option(
        None,
        "The format of the data's files, where their names do not say it.",
        choices=("csv", "tsv", "lines", "fasttext", "json", "xlsx", "parquet"),
    )
    column_separator: str | None = option(None, "The character between a table's columns, if it cannot be told.")
    header_row: int | None = option(
        None, "The line with the columns' names, from 1, or 0 for none, if it cannot be told.", at_least=0
    )
    parts: str | None = option(None, "The sheets, files or splits to read, with commas, where the data has several.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnOptions(_ColumnNames):
    """What a table's columns mean."""

    text_column: str | None = option(None, "The column of texts, if it cannot be told.")
    pair_column: str | None = option(None, "The column of second texts, for a model of text pairs.")
    label_column: str | None = option(None, "The column of labels, if it cannot be told.")
    label_separator: str | None = option(None, "What stands between several labels in one cell, such as |, or none.")
    group_column: str | None = option(None, "Rows with the same value here, such as an author, stay in one split.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitOptions(Config):
    """Which rows may be scored."""

    allow_seen: bool = option(False, "Keep held-out rows whose text the model was trained on.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions(ReadOptions, _ColumnNames):
    data: str = option("", "A file, a folder of split files, or hf:NAME[:CONFIG].", required=True)
    text_column: str | None = option(None, "The column of texts, if it cannot be told.")
    pair_column: str | None = option(None, "The column of second texts, for a model of text pairs.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(TableOptions, ColumnOptions, SplitOptions):
    validation_data: str | None = option(None, "A file of validation rows, in place of an automatic split.")
    test_data: str | None = option(None, "A file of test rows, in place of an automatic split.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectConfig(DataOptions):
    vectors: str | None = option(
        None, "A file, hf:MODEL or 'adversarial'. By default vectors are learned from the text."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingOptions(Config):
    beam: int = option(1, "The width of a summarizer's beam search. 1 is greedy.", at_least=1, at_most=64)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictConfig(TableOptions, DecodingOptions):
    model: str = option("", "A saved model, or a Hugging Face name or folder.", required=True)
    out: str = option("", "The file to write: .csv, .tsv, .xlsx, .jsonl, .json or .parquet.", required=True)
    keep_columns: str | None = option(
        None, "Columns of the data to copy into the file: names with commas, or all. Also row, file and line."
    )
