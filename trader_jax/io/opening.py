"""What `--model` can name: a saved model, a Hugging Face name or folder, or a function in a file."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.saved_models import model_folder, read_model
from trader_jax.io.wrapping import wrap
from trader_jax.io.wrapping.scripts import names_script, run_script
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel


def check_reachable(name: str) -> None:
    """Keeps a mistyped path from being looked up on the hub."""
    path = Path(name).expanduser()
    if path.is_file():
        raise UserError(f"{name} is not a saved model but a file. For PyTorch or Keras weights, use trader-jax import.")
    if not path.exists() and (not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or Path(path.parts[0]).exists()):
        raise UserError(f"The model {name} does not exist.")


def load_model(name: str | Path) -> TextModel:
    """Opens a saved model, its work folder, or a fine-tuned Hugging Face model, on any number of devices."""
    if folder := model_folder(name):
        return read_model(folder)
    name = str(name).removeprefix("hf:")
    check_reachable(name)
    return load_transformer(name)


def open_model(source: Any) -> Model:
    """Opens whatever `model` can be.

    Args:
        source: A model, an earlier result, a folder, a hub name, `FILE.py:FUNCTION`, or an object that `wrap` takes
            with no more said, such as a scikit-learn pipeline.
    """
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not names_script(name):
            return load_model(name)
        source = run_script(name)
        if source is None:
            raise UserError(f"{name} returned nothing. It must return tj.wrap(...).")
    held = getattr(source, "model", None)
    return held if isinstance(held, Model) else wrap(source)


def open_pretrained(name: str, labels: Sequence[str], seed: int, multi_label: bool = False) -> TextModel:
    """Opens a Hugging Face encoder with a new head for these labels, to be fine-tuned. One label means regression."""
    name = name.removeprefix("hf:")
    check_reachable(name)
    model = load_transformer(name, labels=labels, seed=seed)
    return dataclasses.replace(model, thresholds=(0.5,) * len(labels) * multi_label)
