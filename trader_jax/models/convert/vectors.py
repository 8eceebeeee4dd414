"""What `--vectors` can name: a file, or a Hugging Face model."""

import functools
from pathlib import Path

from trader_jax.config.training import ADVERSARIAL
from trader_jax.data.readers.vector_files import read_vectors
from trader_jax.data.vectors import VectorSource
from trader_jax.models.convert.hub_vectors import read_hub_vectors


def open_vectors(name: str | None) -> VectorSource | None:
    """None where the vectors are to be learned from the training rows."""
    if not name or name == ADVERSARIAL:
        return None
    if name.startswith("hf:"):
        return VectorSource(name, functools.partial(read_hub_vectors, name.removeprefix("hf:")))
    return VectorSource(name, functools.partial(read_vectors, Path(name).expanduser()))
