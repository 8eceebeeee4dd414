"""How settings are declared and checked.

Each step of the work declares a small group of `Options`. A command's `Config` is flat: `with_flags` gives it the
fields of several groups, and `select` takes one group out of it again.
"""

import dataclasses
import difflib
import inspect
import math
import os
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from trader_jax.errors import UserError, quoted

_BOUNDS = {"at_least": float.__ge__, "above": float.__gt__, "at_most": float.__le__, "below": float.__lt__}


def option(default: Any, help: str, **rules: Any) -> Any:
    """Declares a field with its help text and rules.

    Args:
        default: The value where none is given.
        help: What `--help` says of it.
        **rules: `required`; the bounds `at_least`, `above`, `at_most` and `below`; `parse`, a function that tidies a
            given value; and `choices`. Those may be named as "module:NAME", and are then imported only when needed.
    """
    return dataclasses.field(default=default, metadata={"help": help, **rules})


def seed_option() -> Any:
    """The field `seed`, for any group that draws random numbers."""
    return option(0, "Fixes the splits and all randomness.", at_least=0, below=2**31)


def choices_of(field: dataclasses.Field) -> list[str]:
    """The values that a field takes. Empty if it takes any."""
    choices = field.metadata.get("choices", ())
    return list(pkgutil.resolve_name(choices) if isinstance(choices, str) else choices)


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint for a misspelt name."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A group of settings, whose rules are checked when it is made. A field may hold another group."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None or value is field.default or not field.metadata:
                continue
            if "parse" in field.metadata:
                value = field.metadata["parse"](value)
                object.__setattr__(self, field.name, value)
            for item in value if isinstance(value, tuple | list) else [value]:
                _check(field, item)


def _check(field: dataclasses.Field, value: Any) -> None:
    rules = field.metadata
    if "choices" in rules and value != field.default and value not in (choices := choices_of(field)):
        raise UserError(f"--{field.name} is one of {quoted(choices, 20)}, not {value!r}.{nearest(str(value), choices)}")
    for rule, holds in _BOUNDS.items():
        if rule in rules and not (math.isfinite(value) and holds(float(value), float(rules[rule]))):
            raise UserError(f"--{field.name} must be {rule.replace('_', ' ')} {rules[rule]}, not {value}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The flags of one command."""

    groups: ClassVar[tuple[type[Options], ...]] = ()
    seed: int = seed_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        # A group may have rules that span several of its fields.
        for group in self.groups:
            select(self, group)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A type checker cannot see the fields that `with_flags` adds."""


Group = TypeVar("Group", bound=Options)
Settings = TypeVar("Settings", bound=Config)


def with_flags(*groups: type[Options]) -> Callable[[type[Settings]], type[Settings]]:
    """Makes a class a frozen dataclass with the fields of these groups, followed by its own, which take precedence."""

    def decorate(config: type[Settings]) -> type[Settings]:
        own = inspect.get_annotations(config)
        shared = {field.name: field for group in groups for field in _flat_fields(group) if field.name not in own}
        for name, field in shared.items():
            setattr(config, name, dataclasses.field(default=field.default, metadata=field.metadata))
        config.__annotations__ = {name: field.type for name, field in shared.items()} | own
        config.groups = groups
        return dataclasses.dataclass(frozen=True, kw_only=True)(config)

    return decorate


def _is_group(field: dataclasses.Field) -> bool:
    return isinstance(field.type, type) and issubclass(field.type, Options)


def _flat_fields(group: type[Options]) -> Iterator[dataclasses.Field]:
    for field in dataclasses.fields(group):
        yield from _flat_fields(field.type) if _is_group(field) else [field]  # type: ignore[arg-type]


def select(source: Options, group: type[Group], **changes: Any) -> Group:
    """Fills a group, and any groups inside it, from the fields of the same names. The rest keep their defaults."""
    available = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)} | changes
    values = {}
    for field in dataclasses.fields(group):
        if _is_group(field):
            values[field.name] = select(source, field.type, **changes)  # type: ignore[arg-type]
        elif field.name in available:
            values[field.name] = available[field.name]
    return group(**values)


def require(config: Config, optional: Collection[str] = ()) -> None:
    """Refuses a config that lacks a required field. A config file may leave those to the flags."""
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        is_missing = value is None or (isinstance(value, str | tuple) and len(value) == 0)
        if is_missing and field.metadata.get("required") and field.name not in optional:
            raise UserError(f"--{field.name} is needed: {field.metadata['help']}")


def from_keywords(
    kind: type[Settings], keywords: Mapping[str, Any], command: str, defaults: Config | None = None
) -> Settings:
    """A config from a function's keywords, which may hold paths, and lists where a flag has commas."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    values = {}
    for name, value in keywords.items():
        if name not in fields:
            raise UserError(f"{command} has no flag {name!r}.{nearest(name, fields)}")
        if isinstance(fields[name].default, tuple):
            value = _as_tuple(value)
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif value is None and fields[name].default == "":
            value = ""
        values[name] = value
    return select(defaults or Config(), kind, **values)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value.split(",") if isinstance(value, str) else value)


def is_object(value: object) -> bool:
    """Whether a flag that takes data or a model was given the thing itself, rather than its name."""
    return not isinstance(value, str | None)
