"""`import`: a PyTorch or Keras RNN classifier as a saved model."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import ImportConfig
from trader_jax.data.columns import text_column
from trader_jax.data.labels import label_key
from trader_jax.data.readers.formats import read_table
from trader_jax.errors import UserError, counted, quoted
from trader_jax.models.convert.keras import from_keras
from trader_jax.models.convert.padding import settle_padding
from trader_jax.models.convert.pytorch import from_pytorch
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.convert.tensors import read_checkpoint
from trader_jax.models.convert.vocabulary import import_tokenizer
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.text_model import TextModel
from trader_jax.report.summaries.base import shown_on
from trader_jax.training.results import CommandOutput


@dataclasses.dataclass(frozen=True)
class Verified:
    """The import agrees with the user's own predictions on so many texts."""

    texts: int
    largest_difference: float | None


@dataclasses.dataclass(frozen=True)
class Imported:
    model: Mapping[str, Any]
    labels: tuple[str, ...]
    verified: Verified | None
    notes: Sequence[str]


# Loose enough for probabilities that were rounded to three decimals.
TOLERANCE = 1e-3
# bfloat16 has eight bits of precision.
HALF_PRECISION_TOLERANCE = 2e-2


def run_import(job: Job[ImportConfig]) -> Result:
    imported = _import(job.config)
    return job.run(lambda memory: imported, makes_model=True)


def _import(config: ImportConfig) -> CommandOutput[Imported]:
    if len({label_key(label) for label in config.labels} - {""}) != max(len(config.labels), 2):
        raise UserError("--labels takes two or more different names, in the order of the model's outputs.")
    classifier, origin = _read_weights(config)
    length = config.max_length or origin.get("input_length")
    padding = settle_padding(classifier.architecture, origin, config.padding, length, verified=bool(config.verify))
    classifier.network.architecture = dataclasses.replace(
        classifier.architecture, padded_to=padding.padded_to, unmasked_padding=padding.unmasked
    )
    tokenizer, notes = import_tokenizer(config, length, classifier.words)
    tokenizer = dataclasses.replace(tokenizer, padding=padding.side)
    if origin.get("mask_zero") and tokenizer.unknown == 0:
        tokenizer = dataclasses.replace(tokenizer, unknown=None)

    if origin.get("unused"):
        notes.append(f"Left out, as they play no part in prediction: {quoted(origin['unused'])}.")
    if origin.get("half_precision"):
        notes.append("The model has 16-bit layers. It runs in float32 here, so probabilities differ by that rounding.")
    model = TextModel(classifier, tokenizer, tuple(config.labels), origin=origin)
    verified = _verify(model, config) if config.verify else None
    if not verified:
        notes.append(
            "Weights cannot tell the tokenizer, pooling or padding. Check them with --verify and your own predictions."
        )
    return CommandOutput(Imported(classifier.describe(), model.labels, verified, notes), model)


def _read_weights(config: ImportConfig) -> tuple[RNNClassifier, dict[str, Any]]:
    path = Path(config.weights).expanduser()
    classes = len(config.labels)
    if path.suffix in (".h5", ".hdf5"):
        raise needs_wrap(f"{path} is in Keras's older format. Save the model with Keras 3 as a .keras file.")
    if path.suffix != ".keras":
        tensors, other_entries = read_checkpoint(path)
        classifier, origin = from_pytorch(
            tensors,
            classes,
            pooling=config.pooling or "last",
            activation=config.activation,
            table_name=config.table_name,
            verified=bool(config.verify),
        )
        origin["unused"] = other_entries + origin.get("unused", [])
    else:
        classifier, origin = from_keras(path)
        shape = classifier.architecture
        if config.pooling not in (None, shape.pooling):
            raise UserError(f"--pooling={config.pooling}, but the Keras model's own pooling is {shape.pooling!r}.")
        if max(shape.outputs, 2) != classes:
            raise UserError(f"The model has {counted(shape.outputs, 'output')}, and --labels names {classes} classes.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(classifier)):
        raise UserError(f"{path} holds weights that are NaN or infinite.")
    return classifier, origin


def _verify(model: TextModel, config: ImportConfig) -> Verified:
    """Compares with the user's own predictions: `p_<label>` columns, a `prediction` column, or both."""
    tolerance = HALF_PRECISION_TOLERANCE if model.origin.get("half_precision") else TOLERANCE
    table = read_table(Path(str(config.verify)).expanduser(), config.encoding)
    texts = table.columns[text_column(table, None)]
    ours = model.probabilities(texts)
    columns = {label_key(name): cells for name, cells in table.columns.items()}
    given = {
        number: columns[key] for number, label in enumerate(model.labels) if (key := label_key(f"p_{label}")) in columns
    }
    if not given and "prediction" not in columns:
        raise UserError(
            f"{table.name} needs a 'prediction' column, or any of {quoted(f'p_{label}' for label in model.labels)}."
        )
    try:
        gaps = np.abs(np.array(list(given.values()), float).T - ours[:, list(given)]).max(axis=1) if given else None
    except ValueError as error:
        raise UserError(f"{table.name} has a probability that is not a number: {error}") from None
    differs = np.zeros(len(texts), bool) if gaps is None else ~(gaps <= tolerance)
    if "prediction" in columns:
        theirs = ours[np.arange(len(texts)), model.classes(columns["prediction"])]
        differs |= theirs < ours.max(axis=1) - tolerance
    if differs.any():
        raise needs_wrap(
            f"The import differs from {table.name} on {differs.sum()} of {len(texts)} texts, first on "
            f"{quoted([texts[int(differs.argmax())]])}. Check --pooling, --activation, --tokenizer, --lowercase, "
            "--max_length, --padding and the order of --labels."
        )
    return Verified(len(texts), None if gaps is None else float(gaps.max()))


@shown_on("import")
def _summary(found: Imported) -> list[str]:
    shape = found.model["architecture"]
    directions = "both directions" if shape["bidirectional"] else "one direction"
    lines = [
        f"Imported: {shape['cell']['kind'].upper()}, layers {shape['layers']}, units {shape['hidden']}, "
        f"{directions}, {shape['pooling']} pooling, {found.model['words']} words."
    ]
    if found.verified:
        lines.append(f"It agrees with your predictions on all {found.verified.texts:,} of the texts.")
    return lines
