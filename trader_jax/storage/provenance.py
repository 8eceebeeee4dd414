"""Hashes of a job's data, files and models, and the library versions that it ran with."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import trader_jax
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import Tokenizer
from trader_jax.errors import UserError
from trader_jax.models.convert.hub import model_file
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.scripts import script_in
from trader_jax.runtime.checkpointer import content_hash
from trader_jax.runtime.files import checksum
from trader_jax.storage.code_fingerprint import code_fingerprint
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.user_code import imported_files

PROBED_TEXTS = 32
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn")


def environment() -> dict[str, Any]:
    """The versions and devices that are recorded in `result.json`."""
    versions = {"trader-jax": trader_jax.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": dict(Counter(device.device_kind for device in jax.devices())),
        "processes": jax.process_count(),
    }


def rows_fingerprint(rows: Iterable[Any]) -> str:
    """A short hash of the `repr` of each item."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(row).encode())
    return digest.hexdigest()[:16]


def file_fingerprint(name: str) -> str:
    """A hash of a file, a model's folder, or `FILE.py:FUNCTION[@FOLDER]`. For a name on the hub, it is that name."""
    if (script := script_in(name)) and script.function:
        weights = script.weights and file_fingerprint(script.weights)
        return rows_fingerprint([file_fingerprint(script.file), script.function, weights])
    path = model_folder(name) or Path(name.removeprefix("hf:")).expanduser()
    if not path.exists():
        return name
    files = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("weights/**/*")]
    return rows_fingerprint(checksum(file) for file in sorted(files) if file.is_file())


def model_fingerprint(model: Model, texts: Sequence[str]) -> str:
    """A hash of a model in memory: of its weights if they can be read, else of its answers to the first texts."""
    probes = list(texts[:PROBED_TEXTS])
    if model.can(Ability.VECTORS):
        network = model.require_network(Ability.VECTORS)
        # The tokenizer may be a user's own function, so the ids that it gives are hashed in its place.
        arrays = content_hash((network.classifier, network.tokenizer.corpus(probes).tokens))
        return rows_fingerprint([model.labels, model.thresholds, arrays])
    answers = model.probabilities(probes)
    return rows_fingerprint([model.labels, np.round(answers, 4).tolist()])


def data_details(data: Sequence[Dataset], shows_rows: bool) -> str:
    """A hash of what `Dataset.contents` leaves out. With `shows_rows`, it covers extra columns and row locations."""

    def details(part: Dataset) -> Iterator[Any]:
        yield part.classes, part.multi_label, content_hash(part.links)
        # Exactly as typed.
        yield from zip(part.texts, part.labels, strict=True)
        if shows_rows:
            for name, cells in part.columns.items():
                yield name, rows_fingerprint(cells)
            for place in map(part.location, range(len(part))):
                # Without the folder, so that files may move.
                yield place.row, place.file and Path(place.file).name, place.line, place.sheet, place.index

    return rows_fingerprint(detail for part in data for detail in details(part))


def file_details(name: str, on_hub: bool) -> str | None:
    """A hash of what `file_fingerprint` leaves out: a script's imports, a folder's modules, a hub name's revision.

    None if the hub cannot say. `on_hub` tells whether the name may be one of the hub's.
    """
    if script := script_in(name):
        return rows_fingerprint(map(checksum, imported_files(files=[Path(script.file).expanduser().resolve()])))
    name = name.removeprefix("hf:")
    path = Path(name).expanduser()
    if path.exists():
        return rows_fingerprint(checksum(file) for file in sorted(path.glob("[0-9]*_*/*")) if file.is_file())
    try:
        config = model_file(name, "config.json") if on_hub else None
    except UserError:
        return None
    # The hub's cache keeps each revision in a folder of that name.
    return config.parent.name if config else None


def network_details(model: TextModel, texts: Sequence[str]) -> str:
    """A hash of a network's weights, architecture, labels and tokenizer, and of the record of its data splits."""
    record = [sorted(keys) for keys in (model.record.trained, model.record.validation, model.record.test)]
    details = [model.labels, model.thresholds, model.describe(), record, content_hash(model.classifier)]
    if model.can(Ability.FRAMEWORK_WEIGHTS):
        details.append(content_hash(model.tokenizer.corpus(texts).tokens))
        code = code_fingerprint(list(model.user_objects))
        details.append(json.dumps(code.tree))
    else:
        details.append(json.dumps(code_fingerprint(_settings_of(model.tokenizer)).tree))
    return rows_fingerprint(details)


def _settings_of(tokenizer: Tokenizer) -> dict[str, Any]:
    return {field.name: getattr(tokenizer, field.name) for field in dataclasses.fields(tokenizer)}
