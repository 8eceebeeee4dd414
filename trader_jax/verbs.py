"""The commands as functions, for programs and notebooks. Their keywords are the commands' flags."""

import dataclasses
import os
import pkgutil
import re
from typing import TYPE_CHECKING, Any

from trader_jax.commands.commands import COMMANDS
from trader_jax.config.base import Config, nearest, require, select
from trader_jax.errors import UserError

if TYPE_CHECKING:
    from trader_jax.commands.result import Result

# These take an object in place of a file's name.
_OBJECT_FLAGS = ("data", "validation_data", "test_data", "unlabelled_data", "model", "other_model")
_NAMES_DATA = re.compile(r"hf:\S+|\S+\.(csv|tsv|txt|jsonl?|parquet|xlsx|gz|zip)")


def run(command: str, config: Config | None = None, **flags: Any) -> "Result":
    """Runs any command. Without `workdir` or `out`, nothing is written.

    Args:
        command: Its name, as in `trader-jax --help`.
        config: One of the classes in `trader_jax.config`, which `flags` override.
        **flags: The command's flags. Data may be a path, a DataFrame, a `datasets` object or a dict of columns. A model
            may be a folder, a hub name, a model or an earlier result.

    Returns:
        A `Result`, which reads like the command's `result.json`.

    Example:
        >>> import trader_jax as tj
        >>> tj.run("inspect", data={"text": ["good", "fine", "dull"], "label": ["pos", "pos", "neg"]})["classes"]
        {'neg': 1, 'pos': 2}
    """
    if command not in COMMANDS:
        raise UserError(f"There is no command {command!r}.{nearest(command, COMMANDS)}")
    kind = COMMANDS[command].config
    known, objects = {field.name: field for field in dataclasses.fields(kind)}, {}
    for name, value in flags.items():
        if name not in known:
            raise UserError(f"{command} has no flag {name!r}.{nearest(name, known)}")
        if isinstance(known[name].default, tuple):
            flags[name] = tuple(value.split(",") if isinstance(value, str) else value or ())
        elif name == "keep_columns" and isinstance(value, list | tuple):
            flags[name] = ",".join(map(str, value))
        elif isinstance(value, os.PathLike):
            flags[name] = os.fspath(value)
        elif name in _OBJECT_FLAGS and not isinstance(value, str | None):
            objects[name], flags[name] = value, f"<{type(value).__name__}>"
    settings = select(config or Config(), kind, **flags)
    require(settings, optional=("workdir", "out") if command == "predict" else ("workdir",))
    # These import JAX, which --help and a mistyped flag should not wait for.
    from trader_jax.commands.job import Job
    from trader_jax.commands.progress import progress_bars

    function = pkgutil.resolve_name(COMMANDS[command].job or f"trader_jax.commands.{command}:{command}")
    with progress_bars() as progress:
        job = Job(settings, objects, command, progress)
        return function(job)


def train(data: Any = None, **flags: Any) -> "Result":
    """Trains a classifier: an RNN, or with `model` a fine-tuned transformer.

    Args:
        data: Labelled texts, as a DataFrame, a `datasets` object, a dict of columns or a path.
        **flags: Any flag of `trader-jax train`, such as `validation_data`, `test_data`, `vectors` or `workdir`.

    Returns:
        A `Result` with the scores on the test split, and the new model as `.model`.

    Example:
        >>> import trader_jax as tj
        >>> texts = [f"{word} film number {number}" for number in range(40) for word in ("good", "dull")]
        >>> trained = tj.train({"text": texts, "label": ["pos", "neg"] * 40}, hidden=8, steps=200, learning_rate=0.01)
        >>> trained["test"]["accuracy"], trained.model.probabilities("good film").shape
        (1.0, (1, 2))
    """
    return run("train", data=data, **flags)


def check(model: Any = None, data: Any = None, **flags: Any) -> "Result":
    """Finds the causes of a model's errors, and says what to do about each.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name. Without one, an RNN is trained first.
        data: Labelled texts.
        **flags: Any flag of `trader-jax check`, such as `validation_data`, `test_data`, `teacher` or `workdir`.

    Returns:
        A `Result` with the `causes`, worst first, and the tables `errors` and `labels`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])
        >>> texts = [f"{word} film number {number}" for number in range(20) for word in ("good", "fine", "dull")]
        >>> checked = tj.check(model, {"text": texts, "label": ["pos", "pos", "neg"] * 20})
        >>> checked["errors"], checked["texts"]
        (20, 60)
    """
    return run("check", model=model, data=data, **flags)


def repair(model: Any = None, data: Any = None, **flags: Any) -> "Result":
    """Makes a better model, and says on the test split whether it is better.

    Args:
        model: The model to repair: a wrapped model, an earlier result, a folder or a hub name. It is not changed.
            Without one, an RNN is trained first.
        data: The labelled texts to train on.
        **flags: Any flag of `trader-jax repair`, such as `validation_data`, `test_data`, `method` or `workdir`.

    Returns:
        A `Result` with the `verdict`, the scores `before` and `after`, and the repaired model as `.model`.

    Example:
        >>> import trader_jax as tj
        >>> texts = [f"{word} film number {number}" for number in range(40) for word in ("good", "dull")]
        >>> data = {"text": texts, "label": ["pos", "neg"] * 40}
        >>> repaired = tj.repair(data=data, hidden=8, steps=200, learning_rate=0.01, method="original")
        >>> repaired["verdict"], repaired["gain"]["accuracy"]
        ('inconclusive', 0.0)
    """
    return run("repair", model=model, data=data, **flags)


def audit(model: Any = None, data: Any = None, **flags: Any) -> "Result":
    """Finds out whether a model is right for the wrong reasons.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name.
        data: Labelled texts. Rows that the model was trained on are not scored.
        **flags: Any flag of `trader-jax audit`, such as `threshold`, `limit` or `workdir`.

    Returns:
        A `Result` with the `verdict`, the `masking` curve, the sufficient subsets and the `suspects`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.5 + 0.45 * (("good" in t) - ("dull" in t)) for t in texts], ["neg", "pos"])
        >>> audited = tj.audit(model, {"text": ["a good film", "a dull film"], "label": ["pos", "neg"]})
        >>> [subsets[0]["words"] for subsets in audited.table("subsets")["subsets"]]
        [['good'], ['dull']]
    """
    return run("audit", model=model, data=data, **flags)


def explain(model: Any = None, data: Any = None, **flags: Any) -> "Result":
    """Shows why a model gave its answers: each word's weight, the words that suffice, and those that flip an answer.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name.
        data: A list of texts, or a table with or without labels. A lone string is one text, unless it names a file.
        **flags: Any flag of `trader-jax explain`, such as `text`, `limit`, `budget` or `workdir`.

    Returns:
        A `Result` whose `explanations` each have the `text`, the `prediction`, the `words`, a `subset` and a `flip`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ["neg", "pos"])
        >>> (explanation,) = tj.explain(model, "a good film")["explanations"]
        >>> explanation["prediction"], explanation["flip"], round(explanation["words"][1]["weight"], 2)
        ('pos', ['good'], 3.58)
    """
    # Unlike `Path.exists`, this takes a text that is too long for a file's name.
    is_text = isinstance(data, str) and not (_NAMES_DATA.fullmatch(data) or os.path.exists(data))  # noqa: PTH110
    if is_text and "text" not in flags:
        return run("explain", model=model, text=data, **flags)
    return run("explain", model=model, data=data, **flags)
