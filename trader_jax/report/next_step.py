"""Suggests the next command to run, from the `result.json` of the command that just finished.

A "cause" is a reason for a model's errors that `check` found. Causes are listed with the most important first.
"""

import itertools
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trader_jax.config.check import ENGLISH_TEACHER
from trader_jax.config.commands import DemoConfig, ExplainConfig, InspectConfig, RepairConfig
from trader_jax.report.settings import flags_set

Result = Mapping[str, Any]

# Stands for the table of a user who has only run the demo.
YOUR_ROWS = "YOUR.csv"
# Stands for test rows that the user has yet to supply.
NEW_ROWS = "NEW_ROWS.csv"
# Stands for labelled rows that a model from elsewhere was not trained on. Nothing here can tell them from others.
HELD_OUT_ROWS = "HELD_OUT.csv"
_ONLY_UNSEEN = "Give labelled rows that it was not trained on"
# Stands for the model that the user gets by following a cause's advice.
NEW_MODEL = "NEW_MODEL"
# Stands for the column of that model's logged answers.
NEW_COLUMN = "NEW_COLUMN"
_NAME_THE_CAUSES = "Have the causes of the model's errors named in words"
# What the user does about the causes that `repair` has no remedy for.
_MANUAL_FIXES = {
    "confused_classes": "Review the two classes' labels, add texts of both, and train again",
    "out_of_scope": "Follow the advice for the texts that are out of scope",
}


_UNTRAINABLE = ("function", "reference", "mixture", "declining", "logged")


class Step(NamedTuple):
    """Why to take the next step, and its command line. If the inputs were Python objects, it is a Python call."""

    reason: str
    command: str


def next_step(result: Result) -> Step | None:
    """None after a command that ends the work, such as `predict` or a paper's experiment."""
    command = result.get("command")
    config = result.get("config", {})
    if command == "demo":
        folder = shlex.quote(str(_unused_folder(Path(config.get("workdir") or DemoConfig.workdir), "check")))
        return Step(
            "Now check a table of your own texts and labels", f"trader-jax check --data={YOUR_ROWS} --workdir={folder}"
        )
    if command == "import":
        return _step(
            result, f"Find the causes of its errors. {_ONLY_UNSEEN}", "check", use_output_model=True, data=HELD_OUT_ROWS
        )
    if result.get("page") not in ("train", "check", "diagnose", "repair", "compare", "audit", "explain"):
        return None
    kind = result.get("model", {}).get("kind")
    if command == "train":
        if config.get("system") or kind == "system":
            return _step(result, "See how little of its input it needs", "audit", use_output_model=True)
        return _step(result, "Find the causes of its errors", "check", use_output_model=True)
    if command == "diagnose":
        return _step(result, _NAME_THE_CAUSES, "check")
    if command == "explain":
        return _after_explain(result)
    if command == "check":
        return _after_check(result)
    if command == "compare":
        better = {
            name: each["accuracy"] for name, each in result["methods"].items() if each.get("verdict") == "improved"
        }
        best = max((name for name in better if name in config["methods"]), key=better.__getitem__, default=None)
        return _repair_alike(result, "Keep a model of the best method", method=best) if best else None
    if command == "repair":
        return _after_repair(result)
    return _after_audit(result) if command == "audit" else None


def _after_explain(result: Result) -> Step | None:
    """`explain` takes any rows, and its --data is often the training rows, among which it finds similar texts."""
    config = result["config"]
    if not config.get("data"):
        return None
    if config.get("validation_data") or config.get("test_data"):
        return _step(result, _NAME_THE_CAUSES, "check")
    reason = f"{_NAME_THE_CAUSES}. {_ONLY_UNSEEN}"
    if config.get("text"):
        return _step(result, reason, "check", validation_data=HELD_OUT_ROWS)
    return _step(result, reason, "check", data=HELD_OUT_ROWS)


def _after_check(result: Result) -> Step:
    """The step that addresses the first cause, as far as this kind of model allows."""
    first = result["causes"][0]["kind"] if result["causes"] else None
    use_output_model = _trained_its_own(result["config"])
    kind = result["model"]["kind"]
    # `repair` can train every other kind, and gives even a function a better model of another kind.
    is_function = kind in _UNTRAINABLE and not result["model"].get("can_be_retrained") and first != "weak_model"
    if kind == "logged" and first not in ("leak", "weak_model", "out_of_scope"):
        if first is None:
            return _repair_after_check(result, "See whether a better model can be had", None)
        reason = "Follow the advice for the first cause, log the new answers in a column, and compare the two"
        return _step(result, reason, "check", folder="recheck", other_prediction_column=NEW_COLUMN)
    if first == "leak":
        reason = "Remove the copies from the held-out rows, then check again"
        return _step(result, reason, "check", folder="recheck", use_output_model=use_output_model)
    if first == "out_of_scope" and result["causes"][0].get("threshold") and len(result["causes"][0]["items"]) == 1:
        reason = "Get a model that declines the texts that are out of scope"
        return _repair_after_check(result, reason, out_of_scope=result["causes"][0]["items"][0])
    if first == "out_of_scope":
        new = {"prediction_column": NEW_COLUMN, "confidence_column": None} if kind == "logged" else {"model": NEW_MODEL}
        return _step(result, f"{_MANUAL_FIXES[first]}. Then check again", "check", folder="recheck", **new)
    if first in _MANUAL_FIXES or (first and is_function):
        work = _MANUAL_FIXES.get(first, "Follow the advice for the first cause")
        reason = f"{work}. Then compare the new model with this one"
        return _step(
            result, reason, "check", folder="recheck", use_output_model=use_output_model, other_model=NEW_MODEL
        )
    if is_function:
        return _step(result, "See the words behind single answers", "explain")

    reason = "Try a remedy for each cause" if first else "See whether a better model can be had"
    if first == "weak_model" and kind in _UNTRAINABLE:
        reason = "Get the reference model"
    elif first == "weak_model":
        reason = "Get the reference model, and see how much of the gap your own can close"
    return _repair_after_check(result, reason, out_of_scope=result["config"].get("out_of_scope"))


def _trained_its_own(config: Mapping[str, Any]) -> bool:
    return not (config.get("model") or config.get("prediction_column"))


def _repair_after_check(result: Result, reason: str, out_of_scope: str | None) -> Step:
    config = result["config"]
    use_output_model = _trained_its_own(config)
    flags = {
        "out_of_scope": out_of_scope,
        "encoder": config.get("encoder"),
        "checked": None if use_output_model else config.get("workdir") or "<Result>",
    }
    if result["data"]["splits"]["test"]:
        return _step(result, reason, "repair", use_output_model=use_output_model, **flags)
    return _repair_on_new_rows(result, reason, use_output_model=use_output_model, **flags)


def _after_repair(result: Result) -> Step:
    config = result["config"]
    if "declining" in result or result.get("best", {}).get("model") not in (None, "original", "repaired"):
        best = str(Path(config["workdir"], "best")) if config.get("workdir") else "<best>"
        return _step(
            result, "See whether the best model is right for the right reasons", "audit", model=best, labels=None
        )
    if result["verdict"] == "improved":
        return _step(result, "See whether the new model is right for the right reasons", "audit", use_output_model=True)
    if not config.get("teacher") and result["model"]["kind"] != "transformer":
        reason = "A fine-tuned teacher may add a point or two. This one is for English, and downloads 90 MB"
        # A teacher takes the method auto.
        return _repair_alike(result, reason, folder="taught", teacher=ENGLISH_TEACHER, method=None)
    return _step(result, "See what is still wrong", "check", folder="recheck", use_output_model=True)


def _after_audit(result: Result) -> Step | None:
    if result["sis"].get("meaning") not in ("probability", "answer") or result["model"]["kind"] == "system":
        return None
    # --ignore_words takes no phrases.
    words = ",".join([suspect["word"] for suspect in result["suspects"] if suspect["word"].isalnum()][:5])
    if words and result["model"]["kind"] not in (*_UNTRAINABLE, "estimator", "wrapped"):
        return _repair_on_new_rows(
            result, "If these words are no reason for a class, leave them out", folder="ignoring", ignore_words=words
        )
    return _step(result, "See the words behind single answers", "explain")


def _repair_alike(result: Result, reason: str, **changes: Any) -> Step:
    """Suggests `repair` with this job's network and schedule, so that only the `changes` differ."""
    flags = flags_set(result["config"], RepairConfig)
    same = {name: value for name, value in flags.items() if name not in ("workdir", "test_data", "checked")}
    return _repair_on_new_rows(result, reason, **same | changes)


def _repair_on_new_rows(result: Result, reason: str, **step: Any) -> Step:
    """Suggests `repair` with new test rows. The old ones informed this choice, so their score would be biased."""
    reason += ". The held-out rows led to this step, so judge it on new labelled rows"
    return _step(result, reason, "repair", test_data=NEW_ROWS, **step)


def _step(
    result: Result, reason: str, command: str, *, use_output_model: bool = False, folder: str = "", **more: Any
) -> Step:
    """Suggests `command` on the same data, with the job's input model or, with `use_output_model`, its output model.

    `folder` names the new work folder, and `more` holds further flags.
    """
    config = result["config"]
    workdir = config.get("workdir")
    flags = _data_flags(config, command)
    if use_output_model:
        flags["model"] = workdir or "<Result>"
    else:
        flags["model"] = config.get("model")
        flags["labels"] = config.get("labels")
    if command in ("check", "repair") and not use_output_model:
        flags |= {name: config.get(name) for name in ("prediction_column", "confidence_column")}
    if command == "check":
        flags |= {name: config.get(name) for name in ("encoder", "ordinal", "out_of_scope", "budget")}
    if command in ("check", "repair"):
        flags["corrections"] = config.get("corrections")
    if not flags["model"]:
        flags["vectors"] = config.get("vectors")
    flags = {name: _as_flag(value) for name, value in (flags | more).items() if value}
    if not workdir or any(map(_is_object, flags.values())):
        return Step(reason, _python_call(command, flags, use_output_model))
    target = _unused_folder(Path(workdir), folder or command)
    arguments = [f"--{name}={shlex.quote(str(value))}" for name, value in (flags | {"workdir": target}).items()]
    return Step(reason, " ".join(["trader-jax", command, *arguments]))


def _data_flags(config: Mapping[str, Any], command: str) -> dict[str, Any]:
    """The flags that say how the data is read and split, where they are not at their defaults."""
    flags = flags_set(config, InspectConfig)
    taken = (ExplainConfig if command == "explain" else InspectConfig).__dataclass_fields__
    return {name: value for name, value in flags.items() if name in taken and name != "vectors"}


def _unused_folder(workdir: Path, name: str) -> Path:
    """A folder beside the job's own that does not exist yet. One that holds another job would be refused."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    folders = (workdir.parent / name for name in names)
    return next(folder for folder in folders if folder != workdir and not folder.expanduser().exists())


def _as_flag(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _python_call(command: str, flags: Mapping[str, Any], use_output_model: bool) -> str:
    """An object is written as a variable of its keyword's name."""
    arguments = []
    for name, value in flags.items():
        variable = "result.model" if use_output_model and name == "model" else name
        if value == "<best>" or name == "checked":
            variable = "result.best" if name == "model" else "result"
        if value == NEW_MODEL:
            arguments.append(f"{name}={NEW_MODEL}")
        else:
            arguments.append(f"{name}={variable if _is_object(value) else repr(value)}")
    return f"tj.{command}({', '.join(arguments)})"


def _is_object(value: Any) -> bool:
    """Whether an input was a Python object, which `result.json` records as `<ClassName>`."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")
