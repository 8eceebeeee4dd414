"""What is needed, beside its config, to repeat a run."""

import hashlib
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

import trader_jax
from trader_jax.io.saved_models import model_folder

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
    """A hash of a file or of a model's folder. A name on the hub stands for itself."""
    path = model_folder(name) or Path(name.removeprefix("hf:")).expanduser()
    if not path.exists():
        return name

    def digest(file: Path) -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    files = [path] if path.is_file() else [*path.glob("[!.]*"), *path.glob("weights/**/*")]
    return rows_fingerprint(digest(file) for file in sorted(files) if file.is_file())
