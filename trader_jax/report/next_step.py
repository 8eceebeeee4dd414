"""What to do after a command, from its result."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trader_jax.config.check import ENGLISH_TEACHER
from trader_jax.config.commands import ExplainConfig, InspectConfig

Result = Mapping[str, Any]

# Stands for test rows that the user has yet to supply.
NEW_ROWS = "NEW_ROWS.csv"


class Step(NamedTuple):
    """A sentence, and a command line or, where the inputs were objects, a line of Python."""

    reason: str
    command: str


def next_step(result: Result) -> Step | None:
    """None after a command that ends the work, such as `predict` or a paper's experiment."""
    command = result.get("command")
    config = result.get("config", {})
    if command == "demo":
        return Step(
            "Now check a table of your own texts and labels", "trader-jax check --data=YOUR.csv --workdir=runs/check"
        )
    if command == "import":
        return _step(result, "Find the causes of its errors", "check", made=True, data="YOUR.csv")
    if result.get("page") not in ("train", "check", "diagnose", "repair", "compare", "audit", "explain"):
        return None
    kind = result.get("model", {}).get("kind")
    if command == "train":
        if config.get("system") or kind == "system":
            return _step(result, "See how little of its input it needs", "audit", made=True)
        return _step(result, "Find the causes of its errors", "check", made=True)
    if command == "diagnose" or (command == "explain" and config.get("data")):
        return _step(result, "Have the causes of the model's errors named in words", "check")
    if command == "check" and kind == "function":
        return _step(result, "Follow the advice for each cause. To see the words behind single answers", "explain")
    if command == "check":
        reason = "Try a remedy for each cause" if result["causes"] else "See whether a better model can be had"
        if result["data"]["splits"]["test"]:
            return _step(result, reason, "repair", made=not config.get("model"))
        return _repair_on_new_rows(result, reason, made=not config.get("model"))
    if command == "compare":
        better = {
            name: each["accuracy"] for name, each in result["methods"].items() if each.get("verdict") == "improved"
        }
        best = max((name for name in better if name in config["methods"]), key=better.__getitem__, default=None)
        return _repair_on_new_rows(result, "Keep a model of the best method", method=best) if best else None
    if command == "repair":
        return _after_repair(result)
    return _after_audit(result) if command == "audit" else None


def _after_repair(result: Result) -> Step:
    config = result["config"]
    if result["verdict"] == "improved":
        return _step(result, "See whether the new model is right for the right reasons", "audit", made=True)
    if not config.get("teacher") and result["model"]["kind"] != "transformer":
        reason = "A pre-trained teacher often adds a few points. This one is for English, and downloads 90 MB"
        return _repair_on_new_rows(result, reason, folder="taught", teacher=ENGLISH_TEACHER)
    return _step(result, "See what is still wrong", "check", folder="recheck", made=True)


def _after_audit(result: Result) -> Step | None:
    if result["sis"].get("meaning") != "probability" or result["model"]["kind"] == "system":
        return None
    # --ignore_words takes no phrases.
    words = ",".join([suspect["word"] for suspect in result["suspects"] if suspect["word"].isalnum()][:5])
    if words and result["model"]["kind"] not in ("function", "wrapped"):
        return _repair_on_new_rows(
            result, "If these words are no reason for a class, leave them out", folder="ignoring", ignore_words=words
        )
    return _step(result, "See the words behind single answers", "explain")


def _repair_on_new_rows(result: Result, reason: str, **step: Any) -> Step:
    """A repair that was chosen by looking at the test rows would be flattered by them."""
    reason += ". The held-out rows led to this step, so judge it on new labelled rows"
    return _step(result, reason, "repair", test_data=NEW_ROWS, **step)


def _step(result: Result, reason: str, command: str, *, made: bool = False, folder: str = "", **more: Any) -> Step:
    """`command` on the same data, with the model that was given or, with `made`, the one that this job made."""
    config = result["config"]
    workdir = config.get("workdir")
    flags = _data_flags(config, command)
    if made:
        flags["model"] = workdir or "<Result>"
    else:
        flags["model"] = config.get("model")
        flags["labels"] = config.get("labels")
    if not flags["model"]:
        flags["vectors"] = config.get("vectors")
    flags = {name: _as_flag(value) for name, value in (flags | more).items() if value}
    if not workdir or any(map(_is_object, flags.values())):
        return Step(reason, _python_call(command, flags, made))
    target = Path(workdir).parent / (folder or command)
    if target == Path(workdir):
        target = target.with_name(f"{target.name}_2")
    arguments = [f"--{name}={shlex.quote(str(value))}" for name, value in (flags | {"workdir": target}).items()]
    return Step(reason, " ".join(["trader-jax", command, *arguments]))


def _data_flags(config: Mapping[str, Any], command: str) -> dict[str, Any]:
    """The flags that say how the data is read and split, where they are not at their defaults."""
    fields = [field for field in dataclasses.fields(InspectConfig) if field.name != "vectors"]
    if command == "explain":
        fields = [field for field in fields if field.name in ExplainConfig.__dataclass_fields__]
    return {field.name: config.get(field.name) for field in fields if config.get(field.name) != field.default}


def _as_flag(value: Any) -> Any:
    return ",".join(value) if isinstance(value, list) else value


def _python_call(command: str, flags: Mapping[str, Any], made: bool) -> str:
    """An object is written as a variable of its keyword's name."""
    arguments = []
    for name, value in flags.items():
        variable = "result.model" if made and name == "model" else name
        arguments.append(f"{name}={variable if _is_object(value) else repr(value)}")
    return f"tj.{command}({', '.join(arguments)})"


def _is_object(value: Any) -> bool:
    """`result.json` names an object by its class."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")
