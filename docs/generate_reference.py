"""Writes commands.md, functions.md and the choices for --help from the code. A test fails when they are out of date.

python docs/generate_reference.py
"""

import dataclasses
import inspect
import json
import re
import textwrap
from collections import Counter
from pathlib import Path

import trader_jax
from trader_jax.cli.flags import described
from trader_jax.commands.catalogue import COMMANDS, commands_by_group
from trader_jax.config.base import choices_of

GENERATED = "This page is generated from the code by `docs/generate_reference.py`."


def flag_table(rows):
    return "\n".join(["| Flag | Meaning |", "|---|---|", *(f"| `{flag}` | {meaning} |" for flag, meaning in rows)])


def commands():
    names = [name for group in commands_by_group().values() for name in group]
    flags = {name: list(map(described, dataclasses.fields(COMMANDS[name].config))) for name in names}
    shared = [row for row, count in Counter(row for rows in flags.values() for row in rows).items() if count > 2]
    parts = [f"# Commands and flags\n\n{GENERATED} Every command also takes `--config=FILE:VARIANT`."]
    for name in names:
        own = [row for row in flags[name] if row not in shared]
        common = ", ".join(f"`{row[0].partition('=')[0]}`" for row in flags[name] if row in shared)
        parts += [f"## {name}", COMMANDS[name].purpose, f"```bash\ntrader-jax {name} {COMMANDS[name].example}\n```"]
        if own:
            parts.append(flag_table(own))
        parts.append(f"It takes these [shared flags](#shared-flags): {common}.")
    return "\n\n".join([*parts, "## Shared flags", flag_table(sorted(shared))]) + "\n"


def functions():
    parts = [f"# Functions and classes\n\n{GENERATED} All are at the top level of `trader_jax`."]
    for name in trader_jax.__all__:
        member = getattr(trader_jax, name)
        opening, *sections = re.split(r"\n(Args|Returns|Raises|Attributes|Example):\n", inspect.getdoc(member))
        parts += [f"## {name}", *signature(name, member), opening.strip()]
        for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
            if title == "Example":
                parts.append(f"```pycon\n{body.strip()}\n```")
            elif title in ("Args", "Attributes"):
                parts.append(re.sub(r"(?m)^(\S+): ", r"- `\1`: ", body.strip()))
            else:
                parts.append(f"**{title}.** {body.strip()}")
    return "\n\n".join(parts) + "\n"


def signature(name, member):
    """Without annotations, and without defaults that are objects."""
    if inspect.isclass(member) and issubclass(member, Exception):
        return []
    plain = [
        each.replace(annotation=each.empty, default=each.default if is_plain(each.default) else Ellipsis)
        for each in inspect.signature(member.__init__ if inspect.isclass(member) else member).parameters.values()
        if each.name != "self"
    ]
    return [f"`{name}{str(inspect.Signature(plain)).replace('Ellipsis', '...')}`"]


def is_plain(value):
    return value is inspect.Parameter.empty or isinstance(value, str | int | float | tuple | None)


def choices():
    fields = [field for command in COMMANDS.values() for field in dataclasses.fields(command.config)]
    registered = [field for field in fields if isinstance(field.metadata.get("choices"), str)]
    listed = {field.metadata["choices"]: choices_of(field) for field in registered}
    return json.dumps(listed, indent=1, sort_keys=True) + "\n"


PAGES = {"commands.md": commands, "functions.md": functions, "../trader_jax/cli/choices.json": choices}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (Path(__file__).parent / page).write_text(write(), encoding="utf-8")
