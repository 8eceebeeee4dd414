"""What all settings share: help texts, rules, and the way from a command's config to one step's options."""

import dataclasses
import difflib
import math
from collections.abc import Collection
from typing import Any, TypeVar

from trader_jax.errors import UserError, quoted


def option(default: Any, help: str, **rules: Any) -> Any:
    """A field with its help text and rules: `required`, `choices`, `at_least`, `above`, `at_most` and `below`."""
    return dataclasses.field(default=default, metadata={"help": help, **rules})


def nearest(name: str, known: Any) -> str:
    """A hint for a misspelt name."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


_BOUNDS = {"at_least": float.__ge__, "above": float.__gt__, "at_most": float.__le__, "below": float.__lt__}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Checks its fields' rules when it is made."""

    seed: int = option(0, "Fixes the splits and all randomness.", at_least=0, below=2**31)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            for item in value if isinstance(value, tuple | list) else [value]:
                if item is not None and not (item == "" and field.metadata.get("required")):
                    _check(field, item)


def _check(field: dataclasses.Field, value: Any) -> None:
    rules = field.metadata
    if "choices" in rules and value not in rules["choices"]:
        choices = [str(choice) for choice in rules["choices"]]
        raise UserError(f"--{field.name} is one of {quoted(choices, 20)}, not {value!r}.{nearest(str(value), choices)}")
    for rule, holds in _BOUNDS.items():
        if rule in rules and not (math.isfinite(value) and holds(float(value), float(rules[rule]))):
            raise UserError(f"--{field.name} must be {rule.replace('_', ' ')} {rules[rule]}, not {value}.")


def require(settings: Config, optional: Collection[str] = ()) -> None:
    """Refuses a config that lacks a required field. A config file may leave those to the flags."""
    for field in dataclasses.fields(settings):
        if field.metadata.get("required") and field.name not in optional and not getattr(settings, field.name):
            raise UserError(f"--{field.name} is needed: {field.metadata['help']}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkOptions(Config):
    workdir: str = option("", "The folder for the results.", required=True)


Settings = TypeVar("Settings", bound=Config)


def convert(source: Config, target: type[Settings], **changes: Any) -> Settings:
    """A config of another class, with the fields that the two share."""
    shared = {field.name for field in dataclasses.fields(source)} & {field.name for field in dataclasses.fields(target)}
    return target(**{name: getattr(source, name) for name in shared} | changes)
