"""Converts dataclasses to JSON values, and JSON values to dataclass fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any

# Field metadata. A flat field's own fields stand beside its siblings, and a hidden one stays out of the JSON.
FLAT = {"json": "flat"}
HIDDEN = {"json": "hidden"}
# This field is written even while it is None.
NULLABLE = {"json": "nullable"}


def to_json(value: Any) -> Any:
    """Dataclasses and named tuples become objects, and arrays lists.

    A field whose default is None is left out while it is None.
    """
    if dataclasses.is_dataclass(value):
        fields: dict[str, Any] = {}
        for field in dataclasses.fields(value):
            content = getattr(value, field.name)
            form = field.metadata.get("json")
            if form == "flat":
                fields |= to_json(content) or {}
            elif form == "nullable" or (form != "hidden" and (content is not None or field.default is not None)):
                fields[field.name] = to_json(content)
        return fields
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): to_json(content) for key, content in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(content) for content in value]
    return value.tolist() if hasattr(value, "tolist") else value


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the lists of a JSON object into tuples, so that it can fill a frozen, hashable dataclass."""

    def convert(value: Any) -> Any:
        return tuple(map(convert, value)) if isinstance(value, list) else value

    return {name: convert(value) for name, value in fields.items()}
