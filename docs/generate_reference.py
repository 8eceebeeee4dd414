"""Writes the reference pages and the choices for --help from the code. A test fails when they are out of date.

python docs/generate_reference.py
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import textwrap
import typing
from collections import Counter
from pathlib import Path

import trader_jax
from trader_jax.cli.flags import described
from trader_jax.commands.catalogue import COMMANDS, commands_by_group
from trader_jax.config.base import choices_of

GENERATED = "This page is generated from the code by `docs/generate_reference.py`."

FINDINGS = {
    "check": "checks.pipeline:Checked",
    "repair": "repairs.findings:Repaired",
    "audit": "audits.pipeline:Audit",
    "explain": "audits.explain:Explanations",
    "train": "training.pipeline:Training",
    "diagnose": "diagnosis.pipeline:Diagnosed",
    "compare": "repairs.compare:Comparison",
    "demo": "commands.demo:Demo",
    "grid": "papers.trader.tables:GridFindings",
    "study": "papers.overinterpretation.findings:Study",
}
SHARED_KEYS = """The keys of `result.json`, and of a `Result` in Python. Scores are fractions, and a key that does not
apply may be absent. Every result also has `config`, `summary`, `notes`, `resumed` and `run`: the seed, versions,
devices, and fingerprints of the data and models. A set of scores has each of its task's metrics by name, such as
`accuracy` and `macro_f1`."""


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
        parts += [f"## {name}", *signature(name, member), *paragraphs(member)]
    return "\n\n".join(parts) + "\n"


def paragraphs(member):
    """A docstring as Markdown."""
    opening, *sections = re.split(r"\n(Args|Returns|Raises|Attributes|Example):\n", inspect.getdoc(member))
    parts = [opening.strip()]
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title == "Example":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif title in ("Args", "Attributes"):
            parts.append(re.sub(r"(?m)^(\S+): ", r"- `\1`: ", body.strip()))
        else:
            parts.append(f"**{title}.** {body.strip()}")
    return parts


def result_keys():
    titles = {pkgutil.resolve_name(f"trader_jax.{path}"): command for command, path in FINDINGS.items()}
    records = list(titles)
    parts = [f"# Result keys\n\n{GENERATED}\n\n{SHARED_KEYS}"]
    # The list grows by the records that each one holds.
    for record in records:
        keys = []
        for key, inner in keys_of(record):
            for each in inner:
                if each not in titles:
                    titles[each] = each.__name__
                    records.append(each)
            links = " or ".join(f"[{titles[each]}](#{titles[each].lower()})" for each in inner)
            keys.append(f"`{key}` ({links})" if links else f"`{key}`")
        is_documented = not record.__doc__.startswith(f"{record.__name__}(")
        text = [each for each in paragraphs(record) if is_documented and not each.startswith("```")]
        parts += [f"## {titles[record]}", *text, f"Keys: {', '.join(keys)}."]
    return "\n\n".join(parts) + "\n"


def keys_of(record):
    """Each key of a record's JSON, with the records that its value holds."""
    forms = {each.name: each.metadata.get("json") for each in getattr(record, "__dataclass_fields__", {}).values()}
    for name, hint in typing.get_type_hints(record).items():
        if forms.get(name) == "flat":
            for inner in records_in(hint):
                yield from keys_of(inner)
        elif forms.get(name) != "hidden":
            yield name, records_in(hint)


def records_in(hint):
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        return [hint]
    return [record for argument in typing.get_args(hint) for record in records_in(argument)]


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


PAGES = {
    "commands.md": commands,
    "functions.md": functions,
    "result-keys.md": result_keys,
    "../trader_jax/cli/choices.json": choices,
}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (Path(__file__).parent / page).write_text(write(), encoding="utf-8")
