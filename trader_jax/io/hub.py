"""The files of a Hugging Face model, from a folder or from the hub."""

import json
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError, brief


class NotNative(UserError):
    """A sound model whose family, setting or tokenizer is not implemented here. transformers can still run it."""


def model_file(model: str, name: str) -> Path | None:
    """None if the model has no such file."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder / name if (folder / name).is_file() else None
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        # A mirror answers for a missing file with a bare 404, which the client takes for a lost connection.
        absent = getattr(getattr(error.__cause__, "response", None), "status_code", 0) == 404
        # Offline, the cache is all that there is. transformers reads it in the same way.
        if name != "config.json" and (absent or huggingface_hub.constants.HF_HUB_OFFLINE):
            return None
        advice = "" if name == "config.json" else " To use only what is cached, set HF_HUB_OFFLINE=1."
        raise UserError(
            f"{model} is not a folder, and its {name} could not be fetched from the hub: {brief(error)}{advice}"
        ) from None


def model_json(model: str, name: str) -> Any:
    """Empty if the model has no such file."""
    path = model_file(model, name)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def weight_files(model: str) -> list[Path]:
    """Safetensors if there are any, else PyTorch's files; whole or in shards."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if path := model_file(model, name):
            return [path]
        if index := model_json(model, f"{name}.index.json"):
            shards = {shard: model_file(model, shard) for shard in sorted(set(index["weight_map"].values()))}
            if missing := [shard for shard, path in shards.items() if not path]:
                raise UserError(f"{model} lacks its weight file {missing[0]}.")
            return list(filter(None, shards.values()))
    raise UserError(f"{model} has neither model.safetensors nor pytorch_model.bin.")
