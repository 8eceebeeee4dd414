"""What `--model` can name: a saved model, or a Hugging Face name or folder."""

import re
from pathlib import Path

from trader_jax.errors import UserError
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.saved_models import model_folder, read_model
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
