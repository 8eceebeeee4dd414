"""A model's folder: JSON files and an Orbax checkpoint of its arrays. Nothing is pickled."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trader_jax.data.record import SplitRecord
from trader_jax.data.tokenizer import Tokenizer
from trader_jax.errors import UserError, brief
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.saved_kinds import NETWORK_BUILDERS, TOKENIZERS, tokenizer_kind
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.files import replacing
from trader_jax.runtime.sharding import is_main_process, wait_for_all
from trader_jax.serial import with_tuples
from trader_jax.storage.arrays import load_arrays, save_arrays
from trader_jax.storage.model_files import check_replaceable, verified_manifest, write_manifest

WRAPPED = "wrapped"
_ARRAYS = "weights/state"
# Builds a wrapped model from the folder of its weights and the content of `model.json`.
WrappedReader = Callable[[Path, dict[str, Any]], TextModel]


def _build_classifier(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> TableModel:
    """Builds the manifest's model with blank weights, and fills it by name."""
    blank = NETWORK_BUILDERS[manifest["kind"]](manifest, arrays.keys())
    shapes = {name: array.shape for name, array in _arrays_by_name(blank).items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        raise ValueError("its weights do not match its architecture")
    return jax.tree.unflatten(jax.tree.structure(blank), [jnp.asarray(arrays[name]) for name in shapes])


def save_model(model: Model, folder: str | Path) -> None:
    """Saves a model as a folder that `load_model` opens.

    An earlier model there is replaced, once the new one is complete. A folder that holds anything else is refused.

    Args:
        model: A model that was trained, repaired, imported or loaded here.
        folder: Where to save it.

    Example:
        >>> import tempfile, pandas as pd, trader_jax as tj
        >>> frame = pd.DataFrame({"text": [f"{word} film {n}" for n in range(30) for word in ("good", "bad")]})
        >>> model = tj.train(frame.assign(label=["pos", "neg"] * 30), hidden=4, steps=10).model
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tj.save_model(model, folder)
        ...     tj.load_model(folder).labels == model.labels
        True
    """
    folder = Path(folder).expanduser()
    if is_main_process():
        check_replaceable(folder)
        with replacing(folder) as new:
            write_model(model, new)
    wait_for_all()


def write_model(model: Model, folder: Path) -> None:
    """Makes the folder, with the model's files."""
    if not model.can(Ability.VECTORS):
        raise UserError("Only a model with weights that trader-jax can read can be saved, and this is a function.")
    model = model.require_network(Ability.VECTORS)
    rows = {name: [f"{row:016x}" for row in sorted(rows)] for name, rows in vars(model.record).items()}
    files = {"rows.json": rows, "origin.json": model.origin}
    arrays = {} if model.first_table is None else {"first_table": model.first_table}
    folder.mkdir()
    if model.can(Ability.FRAMEWORK_WEIGHTS):
        model.write_weights(folder / WRAPPED)
    else:
        files["tokenizer.json"] = _tokenizer_settings(model.tokenizer)
        arrays |= {name: np.asarray(array) for name, array in _arrays_by_name(model.classifier).items()}
    if arrays:
        save_arrays(arrays, folder / _ARRAYS)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    thresholds = list(map(float, model.thresholds))
    write_manifest(folder, {**model.classifier.describe(), "labels": model.labels, "thresholds": thresholds})
    if isinstance(model.classifier, Transformer | RNNClassifier | Ensemble):
        _check_saved(model, folder)


def _check_saved(model: TextModel, folder: Path) -> None:
    """Reads the model back and compares its architecture, weights and tokenizer. That needs no compilation."""
    saved = read_model(folder)
    weights = _arrays_by_name(saved.classifier)
    if (
        json.dumps(saved.describe()) != json.dumps(model.describe())
        or _tokenizer_settings(saved.tokenizer) != _tokenizer_settings(model.tokenizer)
        or not all(
            np.array_equal(weights[name], own, equal_nan=True)
            for name, own in _arrays_by_name(model.classifier).items()
        )
    ):
        raise UserError("The model was not saved: read back from its files, it is another model.")


def _tokenizer_settings(tokenizer: Tokenizer) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(tokenizer) if field.name != "focus"]
    return {"kind": tokenizer_kind(tokenizer), **{name: getattr(tokenizer, name) for name in names}}


def read_model(folder: Path, read_wrapped: WrappedReader | None = None) -> TextModel:
    """Opens a saved model after verifying its checksums. `read_wrapped` rebuilds a wrapped model from its weights."""
    try:
        return _read(folder.resolve(), read_wrapped)
    except UserError:
        raise
    except Exception as error:  # Orbax reports damage with errors of many classes, plain Exception among them.
        raise UserError(f"The model in {folder} is damaged: {type(error).__name__}: {brief(error)}") from None


def _read(folder: Path, read_wrapped: WrappedReader | None) -> TextModel:
    manifest = verified_manifest(folder)
    is_wrapped = manifest["kind"] == WRAPPED
    arrays = {} if is_wrapped and not (folder / _ARRAYS).exists() else load_arrays(folder / _ARRAYS)
    first_table = arrays.pop("first_table", None)
    labels = tuple(manifest["labels"])
    if not is_wrapped:
        settings = with_tuples(json.loads((folder / "tokenizer.json").read_bytes()))
        model = TextModel(_build_classifier(manifest, arrays), TOKENIZERS[settings.pop("kind")](**settings), labels)
    elif read_wrapped:
        model = read_wrapped(folder / WRAPPED, manifest)
    else:
        raise UserError(f"{folder} holds the weights of a wrapped model, which only its own code can run.")
    rows, origin = (json.loads((folder / name).read_bytes()) for name in ("rows.json", "origin.json"))
    record = SplitRecord(**{name: frozenset(int(row, 16) for row in hashes) for name, hashes in rows.items()})
    thresholds = tuple(manifest.get("thresholds", ()))
    return dataclasses.replace(
        model, labels=labels, record=record, first_table=first_table, origin=origin, thresholds=thresholds
    )


def _arrays_by_name(classifier: TableModel) -> dict[str, jax.Array]:
    """Arrays under names such as `network-directions-0-kernel`. A path's last key is Flax's own, and is left out."""
    paths = jax.tree.leaves_with_path(classifier)
    return {jax.tree_util.keystr(path[:-1], simple=True, separator="-"): array for path, array in paths}
