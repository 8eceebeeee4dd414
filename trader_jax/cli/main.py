"""The `trader-jax` command, and the entry point of the scripts in `launch/`."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags, logging

from trader_jax import __version__
from trader_jax.cli.cache import keep_compiled_programs, keeping_encodings
from trader_jax.cli.flags import define_flags, flag_help, given_flags, parse, read_config
from trader_jax.commands.catalogue import COMMANDS, commands_by_group, run
from trader_jax.config.base import nearest, require
from trader_jax.errors import UserError, printable
from trader_jax.report.explanations import terminal_lines
from trader_jax.report.next_step import next_step
from trader_jax.runtime.cache_folder import cache_folder
from trader_jax.runtime.gpu_memory import share_gpu_memory
from trader_jax.runtime.processes import is_main_process, process_count
from trader_jax.storage.finished_jobs import FinishedJob


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = arguments[0] if arguments else "--help"
    with _exit_on_error():
        if name == "--version":
            print(__version__)
        elif name in ("--help", "-h", "help"):
            print(f"Usage: trader-jax COMMAND [flags]\n\n{_listing()}\n\nSee trader-jax COMMAND --help.")
        elif name not in COMMANDS:
            raise UserError(f"There is no command {name!r}.{nearest(name, COMMANDS)} See trader-jax --help.")
        elif {"--help", "-h"} & set(arguments):
            command = COMMANDS[name]
            print(f"{command.purpose}\n\n  trader-jax {name} {command.example}\n\n{flag_help(command.config)}")
        else:
            values = flags.FlagValues()
            define_flags(COMMANDS[name].config, values)
            parse(values, arguments)
            _run_and_print(name, values)


def _listing() -> str:
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<10}{COMMANDS[name].purpose}" for name in names)])
        for title, names in commands_by_group().items()
    )


def launch(name: str) -> None:
    """Runs a command as an absl program, beside any flags that the script has defined."""
    settings = COMMANDS[name].config
    define_flags(settings, flags.FLAGS)
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    flags.adopt_module_key_flags(sys.modules[define_flags.__module__])
    with _exit_on_error():
        app.run(
            lambda _: _run_and_print(name, flags.FLAGS),
            flags_parser=lambda argv: parse(flags.FLAGS, argv),
        )


def _run_and_print(name: str, values: flags.FlagValues) -> None:
    settings = COMMANDS[name].config
    given = given_flags(settings, values)
    cache = cache_folder() if given.get("workdir") and process_count() == 1 else None
    finished = FinishedJob(cache, name, given) if cache else None
    if finished and (stored := finished.stored_result()):
        _print(name, stored, list(map(printable, stored["summary"])), given["workdir"])
        return
    config = read_config(settings, values)
    require(config)
    if name == "inspect":
        from trader_jax.commands.inspect import inspect_data

        _print(name, inspect_data(config))
        return
    share_gpu_memory()
    keep_compiled_programs()
    with keeping_encodings():
        result = run(name, config)
    if finished:
        finished.record(result)
    _print(name, result, result.summary, getattr(config, "workdir", None))


def _print(name: str, result: Mapping[str, Any], summary: Sequence[str] = (), workdir: str | None = None) -> None:
    if not is_main_process():
        return
    for note in result.get("notes", ()):
        print(f"Note: {printable(note)}", file=sys.stderr)
    if name == "inspect":
        print(json.dumps(result, indent=2))
        return
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    lines = list(terminal_lines(dict(result), colour) if name == "explain" else summary)
    if workdir:
        lines.append(printable(f"Report: {Path(workdir).expanduser() / 'report.html'}"))
    if step := next_step(result):
        lines += map(printable, [f"Next. {step.reason}:", f"  {step.command}"])
    print("\n".join(lines).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    # Gates are the pass-or-fail conditions that a user sets for CI. Status 2 means that one could not be tested.
    if result.get("failed_gates"):
        sys.exit(2 if result.get("untested_gates") else 1)


@contextlib.contextmanager
def _exit_on_error() -> Iterator[None]:
    """Turns a user's error or an interrupt into one line on stderr and an exit status, without a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        message = str(error) if isinstance(error, UserError) else printable(str(error))
        if full:
            message += ". The disk is full, and nothing was lost. Make room, and run the same command again."
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped, and nothing was lost. The same command goes on from the last checkpoint.", file=sys.stderr)
        sys.exit(130)
