"""Defines absl flags from a config dataclass, and builds a config from the parsed flags and a config file."""

import dataclasses
import json
import runpy
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from trader_jax.config.base import Config, Settings, choices_of, nearest, select
from trader_jax.errors import UserError

# The names in each registry of choices. Importing those loads JAX, for which `--help` should not wait.
CHOICES_FILE = Path(__file__).with_name("choices.json")

_DEFINE: dict[type, Callable] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    tuple: flags.DEFINE_list,
}


def _kind(field: dataclasses.Field) -> typing.Any:
    """A field's type, without its `| None`."""
    return typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type


def define_flags(settings: type[Config], values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config", None, "A config file, as FILE or FILE:VARIANT. Flags override it.", flag_values=values
    )
    for field in dataclasses.fields(settings):
        kind = _kind(field)
        _DEFINE[typing.get_origin(kind) or kind](field.name, None, field.metadata["help"], flag_values=values)


def parse(values: flags.FlagValues, argv: Sequence[str]) -> None:
    try:
        extra = values(argv)[1:]
    except flags.UnrecognizedFlagError as error:
        raise UserError(f"There is no flag --{error.flagname}.{nearest(error.flagname, values)}") from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if extra:
        raise UserError(f"{extra[0]!r} belongs to no flag. Write flags as --name=value.")


def given_flags(settings: type[Config], values: flags.FlagValues) -> dict[str, typing.Any]:
    """The flags on the command line, not yet checked."""
    names = ["config", *(field.name for field in dataclasses.fields(settings))]
    return {name: values[name].value for name in names if values[name].value is not None}


def read_config(settings: type[Settings], values: flags.FlagValues) -> Settings:
    """The config from the `--config` file, if there is one, overridden by the flags that were given."""
    given: dict[str, typing.Any] = {}
    for field in dataclasses.fields(settings):
        if (value := values[field.name].value) is not None:
            given[field.name] = _items(field, value) if isinstance(value, list) else value
    return select(_from_file(values.config), settings, **given) if values.config else settings(**given)


def _items(field: dataclasses.Field, texts: list[str]) -> tuple:
    item = typing.get_args(_kind(field))[0]
    try:
        return tuple(item(text) for text in texts)
    except ValueError:
        raise UserError(f"--{field.name} is a list of {item.__name__} values, not {','.join(texts)!r}.") from None


def _from_file(name: str) -> Config:
    """Runs a config file, named as `FILE` or `FILE:VARIANT`, and returns its `get_config(variant)`."""
    stem, found, variant = name.rpartition(".py:")
    path = Path(stem + ".py" if found else name)
    if not path.is_file():
        raise UserError(f"The config file {path} does not exist.")
    try:
        settings = runpy.run_path(str(path))["get_config"](variant if found else "")
    except UserError:
        raise
    except Exception as error:  # The file is the user's own program, and may fail in any way.
        raise UserError(f"get_config(variant) of {name} failed: {type(error).__name__}: {error}") from None
    if not isinstance(settings, Config):
        raise UserError(f"get_config(variant) of {path} has to return one of the classes in trader_jax.config.")
    return settings


def described(
    field: dataclasses.Field, list_choices: Callable[[dataclasses.Field], list[str]] = choices_of
) -> tuple[str, str]:
    """A flag with its default, and what it means."""
    flag = f"--{field.name}"
    default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    if default is not None and default is not False and default != "":
        flag += f"={default}"
    meaning = field.metadata["help"]
    if choices := list_choices(field):
        meaning += f" One of: {', '.join(choices)}."
    if field.metadata.get("required"):
        meaning += " Required."
    return flag, meaning


def flag_help(settings: type[Config]) -> str:
    fields = sorted(dataclasses.fields(settings), key=lambda field: not field.metadata.get("required"))
    listed = json.loads(CHOICES_FILE.read_bytes())

    def list_choices(field: dataclasses.Field) -> list[str]:
        registry = field.metadata.get("choices")
        return listed[registry] if isinstance(registry, str) and registry in listed else choices_of(field)

    rows = [
        *(described(field, list_choices) for field in fields),
        ("--config", "A config file, as FILE or FILE:VARIANT. Flags override it."),
    ]
    return "\n".join(f"  {flag:<26} {meaning}" for flag, meaning in rows)
