"""A model's folder: JSON files and an Orbax checkpoint of its arrays. Nothing is pickled."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trader_jax.data.record import Record
from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.errors import UserError, brief
from trader_jax.io.files import previous_folder, replacing_together
from trader_jax.models.text_model import TextModel
from trader_jax.networks.cells import Cell
from trader_jax.networks.ensemble import Ensemble
from trader_jax.networks.rnn import Architecture, Network, RNNClassifier, init_network
from trader_jax.networks.table import TableModel
from trader_jax.networks.transformer import Blueprint, Transformer
from trader_jax.papers.overinterpretation.networks.catalogue import build_system
from trader_jax.papers.overinterpretation.networks.system import Design
from trader_jax.papers.overinterpretation.slots import SlotTokenizer, TwinTokenizer
from trader_jax.training.sharding import is_leader

FORMAT_VERSION = 1
MANIFEST = "model.json"
_TOKENIZERS = {"words": WordTokenizer, "subwords": SubwordTokenizer, "slots": SlotTokenizer, "twin": TwinTokenizer}


def _build_classifier(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> TableModel:
    """Builds the manifest's model with blank weights, and fills it by name."""
    plan, words = manifest["architecture"], manifest["words"]
    if manifest["kind"] == "transformer":
        blank = jax.eval_shape(lambda: Transformer(Blueprint(**plan), words, lambda _, shape: jnp.zeros(shape)))
    elif manifest["kind"] == "system":
        design = Design(
            **plan | {"slots": tuple(plan["slots"]), "encoder": plan["encoder"] and Blueprint(**plan["encoder"])}
        )
        blank = build_system(design, words, lambda _, shape: np.zeros(shape, np.float32))
    else:
        hidden = plan["hidden"] if isinstance(plan["hidden"], int) else tuple(plan["hidden"])
        architecture = Architecture(**plan | {"cell": Cell(**plan["cell"]), "hidden": hidden})
        networks = [init_network(architecture, jax.random.key(0)) for _ in range(manifest.get("members", 1))]
        table = jnp.zeros((words, architecture.dim))
        blank = Ensemble(table, networks) if manifest["kind"] == "ensemble" else RNNClassifier(table, networks[0])
        if manifest["kind"] == "rnn":
            _drop_absent_biases(networks[0], arrays)
    shapes = {name: array.shape for name, array in _named(blank).items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        raise ValueError("its weights do not match its architecture")
    return jax.tree.unflatten(jax.tree.structure(blank), [jnp.asarray(arrays[name]) for name in shapes])


def _drop_absent_biases(network: Network, arrays: dict[str, np.ndarray]) -> None:
    """An imported model may have been built without them."""
    owners = {"network": network} | {f"network-directions-{n}": own for n, own in enumerate(network.directions)}
    for (prefix, owner), name in itertools.product(owners.items(), ("bias", "candidate", "head_bias")):
        if hasattr(owner, name) and f"{prefix}-{name}" not in arrays:
            setattr(owner, name, None)


def save_model(model: TextModel, folder: str | Path) -> None:
    """Writes the model's folder. An earlier model there is replaced only once the new one is complete."""
    from orbax.checkpoint import v1 as orbax

    check_replaceable(Path(folder))
    kind = next(name for name, each in _TOKENIZERS.items() if type(model.tokenizer) is each)
    tokenizer = {field.name: getattr(model.tokenizer, field.name) for field in dataclasses.fields(model.tokenizer)}
    del tokenizer["focus"]
    files = {
        "tokenizer.json": {"kind": kind, **tokenizer},
        "rows.json": {name: [f"{row:016x}" for row in sorted(rows)] for name, rows in vars(model.record).items()},
        "origin.json": model.origin,
        MANIFEST: {"format_version": FORMAT_VERSION, "labels": model.labels, **model.classifier.describe()},
    }
    arrays = {name: np.asarray(array) for name, array in _named(model.classifier).items()}
    arrays |= {} if model.first_table is None else {"first_table": model.first_table}
    with replacing_together(Path(folder)) as new:
        try:
            orbax.save(new / "weights", arrays)
        except ValueError as error:  # TensorStore's class for a failed write.
            raise OSError(f"The model could not be saved in {folder}: {brief(error)}") from None
        for name, content in files.items() if is_leader() else ():
            (new / name).write_text(json.dumps(content, indent=2 if name == MANIFEST else None))


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not a trader-jax model, so it will not be replaced. Choose another.")


def model_folder(path: str | Path) -> Path | None:
    """The saved model at `path`, which may also be a work folder."""
    path = Path(path).expanduser().resolve()
    places = (path, path / "model", previous_folder(path), previous_folder(path / "model"))
    return next((folder for folder in places if (folder / MANIFEST).is_file()), None)


def read_model(folder: Path) -> TextModel:
    try:
        return _read(folder)
    except UserError:
        raise
    except Exception as error:  # Orbax reports damage with errors of many classes, plain Exception among them.
        raise UserError(f"The model in {folder} is damaged: {type(error).__name__}: {brief(error)}") from None


def _read(folder: Path) -> TextModel:
    from orbax.checkpoint import v1 as orbax

    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} has format {manifest['format_version']}, which needs a newer trader-jax.")
    settings, rows, origin = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("tokenizer", "rows", "origin")
    )
    settings |= {name: tuple(settings[name]) for name in ("vocabulary", "ignored", "slots") if name in settings}
    tokenizer = _TOKENIZERS[settings.pop("kind")](**settings)
    record = Record(**{name: frozenset(int(row, 16) for row in hashes) for name, hashes in rows.items()})

    arrays = orbax.load(folder / "weights")
    first_table = arrays.pop("first_table", None)
    return TextModel(
        _build_classifier(manifest, arrays), tokenizer, tuple(manifest["labels"]), record, first_table, origin
    )


def _named(classifier: TableModel) -> dict[str, jax.Array]:
    """Arrays under names such as `network-directions-0-kernel`. A path's last key is Flax's own, and is left out."""
    paths = jax.tree.leaves_with_path(classifier)
    return {jax.tree_util.keystr(path[:-1], simple=True, separator="-"): array for path, array in paths}
