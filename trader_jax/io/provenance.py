"""What is needed, beside its config, to repeat a run."""

import hashlib
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import trader_jax
from trader_jax.io.files import checksum
from trader_jax.io.model_files import model_folder
from trader_jax.io.wrapping.scripts import script_in
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.training.memory import content_hash

PROBED_TEXTS = 32
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn")


def environment() -> dict[str, Any]:
    versions = {"trader-jax": trader_jax.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": dict(Counter(device.device_kind for device in jax.devices())),
        "processes": jax.process_count(),
    }


def rows_fingerprint(rows: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(row).encode())
    return digest.hexdigest()[:16]


def file_fingerprint(name: str) -> str:
    """A hash of a file, a model's folder, or `FILE.py:FUNCTION[@FOLDER]`. A name on the hub stands for itself."""
    if (script := script_in(name)) and script.function:
        weights = script.weights and file_fingerprint(script.weights)
        return rows_fingerprint([file_fingerprint(script.file), script.function, weights])
    path = model_folder(name) or Path(name.removeprefix("hf:")).expanduser()
    if not path.exists():
        return name
    files = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("weights/**/*")]
    return rows_fingerprint(checksum(file) for file in sorted(files) if file.is_file())


def model_fingerprint(model: Model, texts: Sequence[str]) -> str:
    """A hash of a model that no file stands for: of its weights where they can be read, else of its first answers."""
    probes = list(texts[:PROBED_TEXTS])
    if isinstance(model, TextModel):
        # A wrapped model's tokenizer is the user's own function, and shows only in the ids that it gives.
        arrays = content_hash((model.classifier, model.tokenizer.corpus(probes).tokens))
        return rows_fingerprint([model.labels, model.thresholds, arrays])
    answers = model.probabilities(probes)
    return rows_fingerprint([model.labels, np.round(answers, 4).tolist()])
