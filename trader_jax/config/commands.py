"""The flags of each command, as groups of options and a few of its own."""

from typing import Any

from trader_jax.config.audit import ExplainOptions, ProbeOptions
from trader_jax.config.base import Config, option, with_flags
from trader_jax.config.check import GateOptions, LabelOptions, LogOptions, corrections_option, encoder_option
from trader_jax.config.data import ColumnOptions, DataOptions, ReadOptions, column_name, column_names
from trader_jax.config.repair import METHODS, DiagnosisOptions, MethodOptions, TeacherOptions
from trader_jax.config.training import (
    DecodingOptions,
    RobustnessOptions,
    SampleOptions,
    ShapeOptions,
    SystemOptions,
    TrainingOptions,
    VectorOptions,
)

# In Python, these flags take a DataFrame or a model in place of a name.
OBJECT_FLAGS = (
    "data",
    "validation_data",
    "test_data",
    "unlabelled_data",
    "corrections",
    "model",
    "other_model",
    "checked",
)


def _kept_columns(names: object) -> str:
    return column_names(list(names) if isinstance(names, tuple) else names)


def workdir_option() -> Any:
    return option("", "The folder for the results.", required=True)


def _labels_option() -> Any:
    return option((), "Your names for the model's classes, in order, if its own do not match.")


def _model_option() -> Any:
    return option("", "A saved model, a Hugging Face name or folder, or FILE.py:FUNCTION.", required=True)


@with_flags(DataOptions, VectorOptions)
class InspectConfig(Config):
    """The flags of `inspect`."""


@with_flags(DataOptions, VectorOptions, ShapeOptions, TrainingOptions, RobustnessOptions, SystemOptions, SampleOptions)
class TrainConfig(Config):
    """The flags of `train`."""

    model: str | None = option(None, "A Hugging Face transformer to fine-tune, in place of a new RNN.")
    corrections: str | None = corrections_option()
    workdir: str = workdir_option()


@with_flags(
    DataOptions, VectorOptions, ShapeOptions, TrainingOptions, RobustnessOptions, GateOptions, LabelOptions, LogOptions
)
class CheckConfig(Config):
    """The flags of `check`."""

    model: str | None = option(None, "The model to check. By default an RNN is trained first.")
    labels: tuple[str, ...] = _labels_option()
    other_model: str | None = option(None, "A second model, to see what it fixes and breaks on the same rows.")
    other_prediction_column: str | None = option(
        None, "The column of a second system's logged answers, in place of --other_model.", parse=column_name
    )
    budget: int | None = option(None, "The most texts to send to a function. None is then sent twice.", at_least=1)
    corrections: str | None = corrections_option()
    unlabelled_data: str | None = option(None, "Live texts, to measure their drift and choose some to label.")
    teacher: str | None = option(None, "The encoder to use where --encoder is not given.")
    encoder: str | None = encoder_option()
    workdir: str = workdir_option()


@with_flags(DataOptions, DiagnosisOptions)
class DiagnoseConfig(Config):
    """The flags of `diagnose`."""

    model: str = option("", "A saved model's folder.", required=True)
    labels: tuple[str, ...] = _labels_option()
    workdir: str = workdir_option()


@with_flags(DataOptions, VectorOptions, ShapeOptions, MethodOptions, TeacherOptions, LogOptions)
class RepairConfig(Config):
    """The flags of `repair`."""

    model: str | None = option(
        None, "A saved model, a Hugging Face classifier, or FILE.py:FUNCTION. By default one is trained first."
    )
    labels: tuple[str, ...] = _labels_option()
    method: str = option("auto", "The repair method.", choices=METHODS)
    ignore_words: tuple[str, ...] = option((), "Words that the repaired model must not rely on, with commas between.")
    out_of_scope: str | None = option(None, "The label of texts that belong to no class, which best then declines.")
    decline_rate: float | None = option(
        None,
        "The share of texts with a class to decline. By default the most accurate, or 0.05 if no row has that label.",
        above=0,
        below=1,
    )
    corrections: str | None = corrections_option()
    checked: str | None = option(None, "The work folder of a check, whose work is reused. By default that of --model.")
    workdir: str = workdir_option()


@with_flags(DataOptions, VectorOptions, ShapeOptions, MethodOptions, TeacherOptions)
class CompareConfig(Config):
    """The flags of `compare`."""

    model: str | None = option(None, "A saved model to start from. Its own splits then replace the folds.")
    labels: tuple[str, ...] = _labels_option()
    methods: tuple[str, ...] = option(
        ("trader", "regularized", "auto"), "Methods to set beside 'original'.", choices=METHODS
    )
    folds: int = option(5, "Folds over all rows. 1 uses the splits of repair.", at_least=1, at_most=100)
    seeds: int = option(1, "How many times to repeat all folds, each time with a new shuffling.", at_least=1)
    workdir: str = workdir_option()


@with_flags(MethodOptions, TeacherOptions)
class DemoConfig(Config):
    """The flags of `demo`."""

    workdir: str = option("runs/demo", "The folder for the results.")


@with_flags(DataOptions, ProbeOptions)
class AuditConfig(Config):
    """The flags of `audit`."""

    model: str = _model_option()
    labels: tuple[str, ...] = _labels_option()
    other_model: str | None = option(None, "A second model, to compare subsets with.")
    workdir: str = workdir_option()


@with_flags(ReadOptions, ColumnOptions, ExplainOptions)
class ExplainConfig(Config):
    """The flags of `explain`."""

    model: str = _model_option()
    text: str | None = option(None, "One text to explain.")
    text_pair: str | None = option(None, "Its second text, for a model of text pairs.")
    data: str | None = option(None, "A table of texts to explain. Beside --text, it only gives the training texts.")
    validation_data: str | None = option(None, "A table to explain. --data then gives the training texts.")
    test_data: str | None = option(None, "The same. Of the two, this one is explained.")
    labels: tuple[str, ...] = _labels_option()
    workdir: str = option("", "A folder for the result and the report. Without it, nothing is written.")


@with_flags(ReadOptions, DecodingOptions)
class PredictConfig(Config):
    """The flags of `predict`."""

    data: str = option("", "A file, a folder of split files, or hf:NAME[:CONFIG].", required=True)
    text_column: str | None = option(None, "The column of texts, if it cannot be told.", parse=column_names)
    pair_column: str | None = option(None, "The column of second texts, for a model of text pairs.", parse=column_names)
    model: str = option("", "A saved model, or a Hugging Face name or folder.", required=True)
    out: str = option("", "The file to write: .csv, .tsv, .xlsx, .jsonl, .json or .parquet.", required=True)
    keep_columns: str | None = option(
        None,
        "Columns of the data to copy into the file: names with commas, or all. Also row, file and line.",
        parse=_kept_columns,
    )


@with_flags()
class ImportConfig(Config):
    """The flags of `import`."""

    weights: str = option("", "A .safetensors, .pt or .keras file.", required=True)
    labels: tuple[str, ...] = option((), "The classes, in the order of the model's outputs.", required=True)
    vocab: str | None = option(None, "The tokens by id: one a line, or JSON. Not needed with a tokenizer.json.")
    tokenizer: str = option("whitespace", "'whitespace', 'builtin', or the path of a tokenizer.json.")
    lowercase: bool = option(False, "Lower-case texts before the whitespace tokenizer.")
    unknown: str | None = option(None, "The token for unknown words, or 'skip'. By default <unk> or the like.")
    max_length: int | None = option(None, "Tokens kept from the start of a text.", at_least=1)
    padding: str | None = option(
        None, "Where a model that reads its padding has it.", choices=("left", "right", "none")
    )
    pooling: str | None = option(None, "What the head reads. By default 'last'.", choices=("last", "mean", "max"))
    activation: str = option("tanh", "A PyTorch nn.RNN's nonlinearity.", choices=("tanh", "relu"))
    table_name: str | None = option(None, "The embedding's tensor, if shapes cannot tell.")
    verify: str | None = option(None, "A table of texts with your own model's predictions, to check the import.")
    encoding: str = option("utf-8", "The encoding of --vocab and --verify.")
    workdir: str = workdir_option()


@with_flags()
class ExportConfig(Config):
    """The flags of `export`."""

    model: str = option("", "A saved model's folder.", required=True)
    format: str = option(
        "", "What to write.", required=True, choices=("torch", "keras", "transformers", "word2vec", "glove")
    )
    out: str = option("", "The file to write. For transformers, a new folder.", required=True)
