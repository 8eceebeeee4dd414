"""How a sentence encoder turns its tokens' states into one vector, from the files of sentence-transformers."""

from typing import NamedTuple

from trader_jax.errors import quoted
from trader_jax.io.hub import NotNative, model_json

# Each pooling under its older and its newer name in those files.
_MODES = {
    "mean_tokens": "mean",
    "mean": "mean",
    "cls_token": "first",
    "cls": "first",
    "max_tokens": "max",
    "max": "max",
    "lasttoken": "last",
}


class Pooling(NamedTuple):
    """`mode` is `mean`, `max`, `first` or `last`. `other_modules` names what else follows the encoder."""

    mode: str
    unit_length: bool = False
    max_length: int | None = None
    lowercase: bool = False
    other_modules: tuple[str, ...] = ()


def sentence_pooling(model: str) -> Pooling | None:
    """The pooling of a hub name or folder, or None if it is no sentence encoder."""
    folders = {module["type"].rpartition(".")[2]: module["path"] for module in model_json(model, "modules.json")}
    if "Pooling" not in folders:
        return None
    settings = model_json(model, f"{folders['Pooling']}/config.json")
    modes = settings.get("pooling_mode") or [
        name.removeprefix("pooling_mode_") for name, used in settings.items() if "pooling_mode_" in name and used
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in _MODES:
        raise NotNative(f"{model} pools its tokens by {quoted(modes) or 'nothing'}, which is not supported.")
    reading = model_json(model, "sentence_bert_config.json")
    return Pooling(
        _MODES[modes[0]],
        "Normalize" in folders,
        reading.get("max_seq_length"),
        bool(reading.get("do_lower_case")),
        tuple(kind for kind in folders if kind not in ("Transformer", "Pooling", "Normalize")),
    )
