"""Named tensors from a weight file. A pickle is read for its tensors only, and never run."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import safetensors

from trader_jax.errors import UserError, brief, quoted


def read_tensors(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, np.ndarray]:
    """Reads `.safetensors`, or a PyTorch state dict, as float32."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    if path.suffix != ".safetensors":
        return {name: tensor for name, tensor in _read_state_dict(path).items() if wanted(name)}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in filter(wanted, file.keys())}
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or is not safetensors: {error}") from None


def _read_state_dict(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch. Run: pip install torch") from None
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle fails in many ways.
        cause = (
            "it holds Python objects, and loading them could run code" if "GLOBAL" in str(error) else brief(error, 80)
        )
        raise UserError(
            f"{path} was refused: {cause}. Save the weights alone: torch.save(model.state_dict(), path)."
        ) from None

    def is_state(value: object) -> bool:
        return isinstance(value, Mapping) and bool(value) and all(map(torch.is_tensor, value.values()))

    # A training checkpoint has the weights under one key, beside its optimiser and epoch.
    states = {"": loaded} if is_state(loaded) or not isinstance(loaded, Mapping) else loaded
    states = {key: value for key, value in states.items() if is_state(value)}
    if len(states) != 1:
        raise UserError(f"{path} should hold one state dict, and it holds {quoted(states) or 'none'}.")
    return {name: tensor.detach().float().numpy() for name, tensor in states.popitem()[1].items()}
