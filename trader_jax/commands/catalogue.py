"""The list of commands. It imports none of them, so that `--help` and a mistyped flag need not wait for JAX."""

import pkgutil
from typing import TYPE_CHECKING, Any, NamedTuple

from trader_jax import config as configs
from trader_jax.config.base import Config, from_keywords, nearest
from trader_jax.errors import UserError
from trader_jax.registry import Registry

if TYPE_CHECKING:
    from trader_jax.commands.result import Result

EVERYDAY = "Everyday"
DATA_AND_MODELS = "Data and models"
PAPERS = "The papers' methods and experiments"


class Command(NamedTuple):
    """What the command line and the docs know of a command.

    Attributes:
        config: The class whose fields are its flags.
        function: The function from a `Job` to a `Result`, as "module:name".
        group: The heading that it is listed under.
        purpose: One sentence for `--help`.
        example: Typical flags.
    """

    config: type[Config]
    function: str
    group: str
    purpose: str
    example: str


COMMANDS: Registry[Command] = Registry("trader_jax.papers.catalogue")

COMMANDS.add(
    "demo",
    Command(
        configs.DemoConfig,
        "trader_jax.commands.demo:run_demo",
        EVERYDAY,
        "Watch a model of real movie reviews be checked, repaired and audited.",
        "--workdir=runs/demo",
    ),
)
COMMANDS.add(
    "check",
    Command(
        configs.CheckConfig,
        "trader_jax.commands.check:run_check",
        EVERYDAY,
        "Find the causes of a model's errors, in its data and in itself.",
        "--data=reviews.csv --model=runs/gru/model --workdir=runs/check",
    ),
)
COMMANDS.add(
    "repair",
    Command(
        configs.RepairConfig,
        "trader_jax.commands.repair:run_repair",
        EVERYDAY,
        "Train a better model, and say whether it really is better.",
        "--data=reviews.csv --vectors=glove.txt --workdir=runs/repair",
    ),
)
COMMANDS.add(
    "audit",
    Command(
        configs.AuditConfig,
        "trader_jax.commands.audit:run_audit",
        EVERYDAY,
        "Find out whether a model is right for the wrong reasons.",
        "--data=reviews.csv --model=runs/repair/model --workdir=runs/audit",
    ),
)
COMMANDS.add(
    "explain",
    Command(
        configs.ExplainConfig,
        "trader_jax.commands.explain:run_explain",
        EVERYDAY,
        "Show the words behind a prediction, for one text or a table.",
        "--model=runs/repair/model --text='Not my kind of film'",
    ),
)
COMMANDS.add(
    "inspect",
    Command(
        configs.InspectConfig,
        "trader_jax.commands.inspect:run_inspect",
        DATA_AND_MODELS,
        "Show how your files are read.",
        "--data=reviews.csv --vectors=glove.txt",
    ),
)
COMMANDS.add(
    "train",
    Command(
        configs.TrainConfig,
        "trader_jax.commands.train:run_train",
        DATA_AND_MODELS,
        "Train an RNN or a model of code or bug reports, or fine-tune a transformer.",
        "--data=reviews.csv --cell=gru --workdir=runs/gru",
    ),
)
COMMANDS.add(
    "predict",
    Command(
        configs.PredictConfig,
        "trader_jax.commands.predict:run_predict",
        DATA_AND_MODELS,
        "Classify texts into a CSV.",
        "--model=runs/repair/model --data=new.csv --out=predicted.csv",
    ),
)
COMMANDS.add(
    "compare",
    Command(
        configs.CompareConfig,
        "trader_jax.commands.compare:run_compare",
        DATA_AND_MODELS,
        "Cross-validate repair methods and their controls.",
        "--data=reviews.csv --vectors=glove.txt --methods=trader,auto --workdir=runs/compare",
    ),
)
COMMANDS.add(
    "import",
    Command(
        configs.ImportConfig,
        "trader_jax.commands.import_model:run_import",
        DATA_AND_MODELS,
        "Turn your PyTorch or Keras RNN into a saved model.",
        "--weights=model.pt --vocab=vocab.txt --labels=negative,positive --workdir=runs/mine",
    ),
)
COMMANDS.add(
    "export",
    Command(
        configs.ExportConfig,
        "trader_jax.commands.export:run_export",
        DATA_AND_MODELS,
        "Write a model back for its framework, or its table as word vectors.",
        "--model=runs/repair/model --format=torch --out=repaired.pt",
    ),
)
COMMANDS.add(
    "diagnose",
    Command(
        configs.DiagnoseConfig,
        "trader_jax.commands.diagnose:run_diagnose",
        PAPERS,
        "Find the state dimensions, words and texts at which a model goes wrong.",
        "--data=reviews.csv --model=runs/gru/model --workdir=runs/diagnosis",
    ),
)


def commands_by_group() -> dict[str, list[str]]:
    """The commands' names under each heading."""
    groups = (EVERYDAY, DATA_AND_MODELS, PAPERS)
    return {group: [name for name in COMMANDS.in_order_added() if COMMANDS[name].group == group] for group in groups}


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
    entry = COMMANDS[command]
    settings = from_keywords(entry.config, flags, command, defaults=config)
    from trader_jax.commands.job import execute

    return execute(command, pkgutil.resolve_name(entry.function), settings)
