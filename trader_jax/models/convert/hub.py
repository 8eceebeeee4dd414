"""The files of a Hugging Face model, from a folder or from the hub."""

import contextlib
import json
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError, brief


class NotNative(UserError):
    """A valid model whose family, setting or tokenizer has no JAX implementation here. transformers can run it."""


def model_file(model: str, name: str) -> Path | None:
    """The path of one of a model's files, which huggingface_hub downloads if needed. None if it has no such file."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder / name if (folder / name).is_file() else None
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except huggingface_hub.errors.RepositoryNotFoundError as error:
        raise UserError(f"{model} is not a folder, and could not be fetched from the hub: {brief(error)}") from None
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        # A mirror answers for a missing file with a bare 404, which the client takes for a lost connection.
        absent = getattr(getattr(error.__cause__, "response", None), "status_code", 0) == 404
        if absent:
            _record_absence(model, name)
        # Offline, the cache is all that there is. transformers reads it in the same way.
        if name != "config.json" and (absent or huggingface_hub.constants.HF_HUB_OFFLINE or _is_absent(model, name)):
            return None
        advice = "" if name == "config.json" else " To use only what is cached, set HF_HUB_OFFLINE=1."
        raise UserError(
            f"{model} is not a folder, and its {name} could not be fetched from the hub: {brief(error)}{advice}"
        ) from None


def is_unknown_offline(model: str, name: str) -> bool:
    """Whether the hub may not be asked, and the cache has neither this file nor a record that the model lacks it."""
    if Path(model).expanduser().is_dir():
        return False
    import huggingface_hub

    return huggingface_hub.constants.HF_HUB_OFFLINE and huggingface_hub.try_to_load_from_cache(model, name) is None


def _is_absent(model: str, name: str) -> bool:
    import huggingface_hub

    return huggingface_hub.try_to_load_from_cache(model, name) is huggingface_hub._CACHED_NO_EXIST


def _record_absence(model: str, name: str) -> None:
    """Leaves the mark in the cache that the client leaves when the hub itself says that a file is missing."""
    import huggingface_hub

    if isinstance(config := huggingface_hub.try_to_load_from_cache(model, "config.json"), str):
        snapshot = Path(config).parent
        mark = snapshot.parents[1] / ".no_exist" / snapshot.name / name
        # The cache may be read-only.
        with contextlib.suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def model_json(model: str, name: str) -> Any:
    """The content of one of a model's JSON files. Empty if it has no such file."""
    path = model_file(model, name)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def weight_files(model: str, prefix: str = "") -> list[Path]:
    """Safetensors if there are any, else PyTorch's files; whole or in shards. `prefix` names a subfolder."""
    for name in (f"{prefix}model.safetensors", f"{prefix}pytorch_model.bin"):
        if path := model_file(model, name):
            return [path]
        if index := model_json(model, f"{name}.index.json"):
            paths = []
            for shard in sorted(set(index["weight_map"].values())):
                path = model_file(model, prefix + shard)
                if not path:
                    raise UserError(f"{model} lacks its weight file {shard}.")
                paths.append(path)
            return paths
    raise UserError(f"{model} has neither {prefix}model.safetensors nor {prefix}pytorch_model.bin.")
