"""The table at the end of a report: the flags that were set, the data, and where the job ran."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from trader_jax.config.base import Config

_DATA_FACTS = {
    "rows": "Rows",
    "splits": "Rows by split",
    "classes": "Rows by class",
    "text_column": "Column of the texts",
    "label_column": "Column of the labels",
    "empty_texts": "Rows without a text",
    "empty_labels": "Rows without a label",
    "truncated": "Texts cut to the model's length",
}
_RUN_FACTS = {"job": "Job", "devices": "Devices", "processes": "Processes", "versions": "Versions"}


def flags_set(config: Mapping[str, Any], kind: type[Config]) -> dict[str, Any]:
    """A result's flags that this kind of config has, as far as they are not at its defaults."""
    defaults = json.loads(json.dumps({field.name: field.default for field in dataclasses.fields(kind)}))
    return {name: value for name, value in config.items() if name in defaults and value != defaults[name]}


def settings_table(result: Mapping[str, Any], kind: type[Config] | None) -> list[tuple[str, str]]:
    """Pairs of a name and its value in words. `kind` is the config of the result's command."""
    flags = flags_set(result["config"], kind) if kind else {}
    rows = [(f"--{name}", value) for name, value in flags.items()]
    for facts, names in ((result.get("data", {}), _DATA_FACTS), (result["run"], _RUN_FACTS)):
        rows += [(name, facts[key]) for key, name in names.items() if facts.get(key)]
    return [(name, _in_words(value)) for name, value in rows]


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_in_words(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if type(value) is int else str(value)
