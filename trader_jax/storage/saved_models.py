"""Saves and loads a model as a folder of JSON files and an Orbax checkpoint. Nothing is pickled.

`model.json` (the manifest) describes the architecture, and `rows.json` holds hashes of the rows in each split. A
"wrapped" model is a user's PyTorch, Keras or Flax network, whose weights are saved in its framework's format.
"""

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
from trader_jax.errors import CannotSave, UserError, brief
from trader_jax.models.declining import DECLINING, DeclineBelow, DecliningModel
from trader_jax.models.function_model import ESTIMATOR
from trader_jax.models.mixture import MIXTURE, Mixture
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.saved_kinds import NETWORK_BUILDERS, TOKENIZERS, tokenizer_kind
from trader_jax.models.text_model import TextModel
from trader_jax.reference.classifier import REFERENCE, ReferenceClassifier
from trader_jax.runtime.files import replacing
from trader_jax.runtime.processes import is_main_process, wait_for_all
from trader_jax.serial import with_tuples
from trader_jax.storage.arrays import load_arrays, save_arrays
from trader_jax.storage.model_files import check_replaceable, verified_manifest, write_manifest
from trader_jax.storage.reference_files import flatten_reference, rebuild_reference

WRAPPED = "wrapped"
_ARRAYS = "weights/state"
# The subfolders of a reference model, a declining model and a mixture, which hold saved models themselves.
_ENCODER = "encoder"
_INNER = "inner"
_MEMBER = "member_"
# Builds a wrapped model from the folder of its weights and the content of `model.json`.
WrappedReader = Callable[[Path, dict[str, Any]], TextModel]


def _build_classifier(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> TableModel:
    """Builds the manifest's architecture, and loads the saved arrays into it by name."""
    blank = NETWORK_BUILDERS[manifest["kind"]](manifest, arrays.keys())
    shapes = {name: array.shape for name, array in _arrays_by_name(blank).items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        raise ValueError("its weights do not match its architecture")
    return jax.tree.unflatten(jax.tree.structure(blank), [jnp.asarray(arrays[name]) for name in shapes])


def save_model(model: Model, folder: str | Path) -> None:
    """Saves a model as a folder that `load_model` opens.

    An earlier model there is replaced, once the new one is complete. A folder that holds anything else is refused.

    Args:
        model: A network, a scikit-learn model, or the `best` of a repair. A plain function cannot be saved.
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
    """Makes the folder, with the model's files. Raises `CannotSave` for a model that is the user's code."""
    folder.mkdir()
    description = model.describe()
    arrays: dict[str, np.ndarray] = {}
    if isinstance(model, TextModel):
        arrays = _write_network(model, folder)
    elif isinstance(model, ReferenceClassifier):
        settings, arrays = flatten_reference(model.function)
        description |= settings
        if encoder := model.function.vectorizer.encoder:
            write_model(encoder.load(), folder / _ENCODER)
    elif isinstance(model, Mixture):
        for number, member in enumerate(model.members):
            write_model(member, folder / f"{_MEMBER}{number}")
    elif isinstance(model, DecliningModel):
        write_model(model.function.inner, folder / _INNER)
    elif description["kind"] == ESTIMATOR:
        from trader_jax.storage.estimator_files import write_estimator

        description |= write_estimator(model, folder)  # type: ignore[arg-type]
    else:
        raise CannotSave("Only a model with weights that trader-jax can read can be saved, and this is a function.")
    if arrays:
        save_arrays(arrays, folder / _ARRAYS)
    rows = {name: [f"{row:016x}" for row in sorted(rows)] for name, rows in vars(model.record).items()}
    (folder / "rows.json").write_text(json.dumps(rows))
    (folder / "origin.json").write_text(json.dumps(model.origin))
    write_manifest(folder, {**description, "labels": model.labels, "thresholds": list(map(float, model.thresholds))})
    if isinstance(model, TextModel) and isinstance(model.classifier, Transformer | RNNClassifier | Ensemble):
        _check_saved(model, folder)


def _write_network(model: TextModel, folder: Path) -> dict[str, np.ndarray]:
    """Writes all but the arrays for the checkpoint, which it returns."""
    arrays = {} if model.first_table is None else {"first_table": model.first_table}
    if model.can(Ability.FRAMEWORK_WEIGHTS):
        model.write_weights(folder / WRAPPED)
        return arrays
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer_settings(model.tokenizer)))
    return arrays | {name: np.asarray(array) for name, array in _arrays_by_name(model.classifier).items()}


def _check_saved(model: TextModel, folder: Path) -> None:
    """Reads the model back and compares its architecture, weights and tokenizer. That needs no compilation."""
    saved = read_model(folder).require_network(Ability.VECTORS)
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


def read_model(folder: Path, read_wrapped: WrappedReader | None = None, own: Model | None = None) -> Model:
    """Opens a saved model after verifying its checksums.

    Args:
        folder: The model's folder.
        read_wrapped: Rebuilds a wrapped network from its weights.
        own: The user's model from their own code, for a scikit-learn model that has steps of theirs.
    """
    try:
        return _read(folder.resolve(), read_wrapped, own)
    except UserError:
        raise
    except Exception as error:  # Orbax reports damage with errors of many classes, plain Exception among them.
        raise UserError(f"The model in {folder} is damaged: {type(error).__name__}: {brief(error)}") from None


def _read(folder: Path, read_wrapped: WrappedReader | None, own: Model | None) -> Model:
    manifest = verified_manifest(folder)
    labels = tuple(manifest["labels"])
    model: Model
    if manifest["kind"] == REFERENCE:
        encoder = read_model(folder / _ENCODER).require_network() if manifest["encoder"] else None
        model = ReferenceClassifier(rebuild_reference(manifest, load_arrays(folder / _ARRAYS), encoder), labels)
    elif manifest["kind"] == MIXTURE:
        model = Mixture.of([read_model(folder / f"{_MEMBER}{number}") for number in range(len(manifest["members"]))])
    elif manifest["kind"] == DECLINING:
        inner = read_model(folder / _INNER, read_wrapped, own)
        model = DecliningModel(DeclineBelow(inner, manifest["threshold"], manifest.get("own_class")), labels)
    elif manifest["kind"] == ESTIMATOR:
        from trader_jax.storage.estimator_files import read_estimator

        model = read_estimator(folder, manifest, own)
    else:
        model = _read_network(folder, manifest, read_wrapped)
    rows, origin = (json.loads((folder / name).read_bytes()) for name in ("rows.json", "origin.json"))
    record = SplitRecord(**{name: frozenset(int(row, 16) for row in hashes) for name, hashes in rows.items()})
    thresholds = tuple(manifest.get("thresholds", ()))
    return dataclasses.replace(model, labels=labels, record=record, origin=origin, thresholds=thresholds)


def _read_network(folder: Path, manifest: dict[str, Any], read_wrapped: WrappedReader | None) -> TextModel:
    is_wrapped = manifest["kind"] == WRAPPED
    arrays = {} if is_wrapped and not (folder / _ARRAYS).exists() else load_arrays(folder / _ARRAYS)
    first_table = arrays.pop("first_table", None)
    if not is_wrapped:
        settings = with_tuples(json.loads((folder / "tokenizer.json").read_bytes()))
        tokenizer = TOKENIZERS[settings.pop("kind")](**settings)
        model = TextModel(_build_classifier(manifest, arrays), tokenizer, tuple(manifest["labels"]))
    elif read_wrapped:
        model = read_wrapped(folder / WRAPPED, manifest)
    else:
        raise UserError(f"{folder} holds the weights of a wrapped model, which only its own code can run.")
    return dataclasses.replace(model, first_table=first_table)


def _arrays_by_name(classifier: TableModel) -> dict[str, jax.Array]:
    """Arrays under names such as `network-directions-0-kernel`. A path's last key is Flax's own, and is left out."""
    paths = jax.tree.leaves_with_path(classifier)
    return {jax.tree_util.keystr(path[:-1], simple=True, separator="-"): array for path, array in paths}
