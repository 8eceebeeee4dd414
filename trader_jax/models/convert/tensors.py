"""Named tensors from a weight file. A pickle is read for its tensors only, and never run."""

import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from trader_jax.errors import UserError, brief, quoted

# The usual names of what a loss, an optimiser or a counter keeps beside a model's weights.
TRAINING_ONLY = re.compile(
    r"(^|\.)_*((\w+_)?(loss|criterion|optimi[sz]er|scheduler|scaler)(_\w+)?(\.|$)"
    r"|(class_weights?|pos_weight|num_batches_tracked|(global_)?step|epoch|n_averaged)$)"
)
_MODEL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
# Pickled objects from these modules are usually a training script's settings or metrics, and are skipped.
_SETTINGS_MODULES = ("__main__", "argparse", "datetime", "numpy", "pathlib", "types")


def read_tensors(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, np.ndarray]:
    """Reads `.safetensors`, or a PyTorch state dict, as float32."""
    return read_checkpoint(path, wanted)[0]


def read_checkpoint(
    path: Path, wanted: Callable[[str], bool] = lambda name: True
) -> tuple[dict[str, np.ndarray], list[str]]:
    """As `read_tensors`, with the names of the entries that a training checkpoint holds beside the weights."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    if path.suffix != ".safetensors":
        state, others = _find_state(path)
        return {name: tensor.detach().float().numpy() for name, tensor in state.items() if wanted(name)}, others
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = filter(wanted, file.keys())
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}, []
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or is not safetensors: {error}") from None


class _Skipped:
    """Stands in for an object in a pickle, so that its own class is never imported or called."""

    def __init__(self, *arguments: object):
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _find_state(path: Path) -> tuple[dict[str, Any], list[str]]:
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch. Run: pip install torch") from None
    has_objects = "it holds Python objects, and loading them could run code"
    try:
        # Files from before PyTorch 1.6 are no archives, and cannot be listed.
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        skipped: list[Any] = [(_Skipped, name) for name in classes if name.split(".")[0] in _SETTINGS_MODULES]
        with torch.serialization.safe_globals(skipped):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle fails in many ways.
        raise _refusal(path, has_objects if "GLOBAL" in str(error) else brief(error, 80)) from None

    def tensors_in(value: object) -> dict[str, Any]:
        entries = value.items() if isinstance(value, Mapping) else ()
        return {name: entry for name, entry in entries if isinstance(name, str) and torch.is_tensor(entry)}

    # The weights are at the top, or under one key beside the optimiser and the epoch.
    places = {"": loaded} | (dict(loaded) if isinstance(loaded, Mapping) else {})
    states = {key: tensors_in(value) for key, value in places.items() if not TRAINING_ONLY.search(str(key))}
    states = {key: state for key, state in states.items() if any(tensor.ndim > 1 for tensor in state.values())}
    keys = [key for key in states if key in _MODEL_KEYS] or list(states)
    if not keys and skipped:
        raise _refusal(path, has_objects)
    if len(keys) != 1:
        raise UserError(f"{path} should hold one state dict, and it holds {quoted(keys) or 'none'}.")
    used = [keys[0]] if keys[0] else states[""]
    return states[keys[0]], [str(key) for key in loaded if key not in used]


def _refusal(path: Path, cause: str) -> UserError:
    return UserError(f"{path} was refused: {cause}. Save the weights alone: torch.save(model.state_dict(), path).")
