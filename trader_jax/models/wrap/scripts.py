"""`--model=FILE.py:FUNCTION`: a function in the user's own file that returns their model."""

import hashlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from trader_jax.errors import UserError, brief, quoted


class Script(NamedTuple):
    """`FILE.py:FUNCTION`, optionally followed by `@FOLDER`, a saved model to take the weights from."""

    file: str
    function: str | None
    weights: str | None


def script_in(name: str) -> Script | None:
    match = re.fullmatch(r"(.+?\.py)(?::([^@/\\]*)(?:@(.+))?)?", name)
    return Script(*match.groups()) if match else None


def run_script(file: str, function_name: str | None) -> Any:
    """Imports the file, and gives what its function returns. The file may import its neighbours."""
    name = f"{file}:{function_name}"
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"The file {file} of --model does not exist.")
    if not function_name:
        raise UserError(f"Name the function that returns the model, as in --model={file}:load.")
    # As for `python FILE.py`. The folder stays on the path, since the model may import more when it is called.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        function = getattr(module, function_name, None)
        if not callable(function):
            defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
            raise UserError(f"{file} has no function {function_name}. It defines {quoted(defined) or 'none'}.")
        return function()
    except UserError:
        raise
    except (Exception, SystemExit) as error:  # The user's code may raise anything, or parse our flags and exit.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise UserError(
            f"{name} raised {type(error).__name__}{place}: {brief(error)}. "  # type: ignore[arg-type]
            "The function must take no arguments and return tj.wrap(...)."
        ) from error
