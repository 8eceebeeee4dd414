"""Finds the rule for declining that a repair chose for its repaired model, which does not hold it."""

from typing import Any

from trader_jax.commands.result import Result
from trader_jax.models.declining import DeclineRule
from trader_jax.models.wrap.scripts import script_in
from trader_jax.runtime.files import read_object
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.workdir import RESULT


def rule_from_repair(source: Any) -> DeclineRule | None:
    """The rule, if `source`, the value of `--model`, is the result or the work folder of such a repair."""
    if isinstance(source, str):
        script = script_in(source)
        name = script.weights if script else source
        folder = model_folder(name) if name else None
        declining = read_object(folder.parent / RESULT).get("declining") if folder and folder.name == "model" else None
    else:
        declining = source.get("declining") if isinstance(source, Result) else None
    if not declining or not declining.get("repaired_threshold"):
        return None
    return DeclineRule(declining["label"], declining["repaired_threshold"])
