"""The commands. Each is a config class, and the function of the same name in the module of that name here."""

from typing import NamedTuple

from trader_jax import config
from trader_jax.papers.config import GridConfig, ReplayConfig, StudyConfig


class Command(NamedTuple):
    config: type[config.Config]
    purpose: str
    example: str
    # The job's name, where the command's is a Python keyword.
    job: str | None = None


COMMANDS = {
    "demo": Command(
        config.DemoConfig,
        "Watch a planted fault be found, repaired and audited in real movie reviews.",
        "--workdir=runs/demo",
    ),
    "inspect": Command(config.InspectConfig, "Show how your files are read.", "--data=reviews.csv --vectors=glove.txt"),
    "train": Command(
        config.TrainConfig,
        "Train an RNN or a model of code or bug reports, or fine-tune a transformer.",
        "--data=reviews.csv --cell=gru --workdir=runs/gru",
    ),
    "check": Command(
        config.CheckConfig,
        "Find the causes of a model's errors, in its data and in itself.",
        "--data=reviews.csv --model=runs/gru/model --workdir=runs/check",
    ),
    "diagnose": Command(
        config.DiagnoseConfig,
        "Find the state dimensions, words and texts at which a model goes wrong.",
        "--data=reviews.csv --model=runs/gru/model --workdir=runs/diagnosis",
    ),
    "repair": Command(
        config.RepairConfig,
        "Train a better model, and say whether it really is better.",
        "--data=reviews.csv --vectors=glove.txt --workdir=runs/repair",
    ),
    "compare": Command(
        config.CompareConfig,
        "Cross-validate repair methods and their controls.",
        "--data=reviews.csv --vectors=glove.txt --methods=trader,auto --workdir=runs/compare",
    ),
    "audit": Command(
        config.AuditConfig,
        "Find out whether a model is right for the wrong reasons.",
        "--data=reviews.csv --model=runs/repair/model --workdir=runs/audit",
    ),
    "explain": Command(
        config.ExplainConfig,
        "Show the words behind a prediction, for one text or a table.",
        "--model=runs/repair/model --text='Not my kind of film'",
    ),
    "study": Command(
        StudyConfig,
        "Retrain under masking and on subsets, to see how little input a task needs.",
        "--system=codenn --data=snippets.jsonl --workdir=runs/study",
        job="trader_jax.papers.overinterpretation.command:study",
    ),
    "predict": Command(
        config.PredictConfig,
        "Classify texts into a CSV.",
        "--model=runs/repair/model --data=new.csv --out=predicted.csv",
    ),
    "import": Command(
        config.ImportConfig,
        "Turn your PyTorch or Keras RNN into a saved model.",
        "--weights=model.pt --vocab=vocab.txt --labels=negative,positive --workdir=runs/mine",
        job="trader_jax.commands.import_model:import_model",
    ),
    "export": Command(
        config.ExportConfig,
        "Write a model back for its framework, or its table as word vectors.",
        "--model=runs/repair/model --format=torch --out=repaired.pt",
    ),
    "grid": Command(
        GridConfig,
        "Run the TRADER paper's experiment, or any part of it.",
        "--data_root=data --datasets=JIRA --cells=lstm --sizes=64 --workdir=runs/grid",
        job="trader_jax.papers.trader.grid:grid",
    ),
    "replay": Command(
        ReplayConfig,
        "Score the models that TRADER's authors published.",
        "--artifact=trader --out=replay.csv",
        job="trader_jax.papers.trader.replay:replay",
    ),
}
GROUPS = {
    "Everyday": ("demo", "check", "repair", "audit", "explain"),
    "Data and models": ("inspect", "train", "predict", "compare", "import", "export"),
    "The papers' methods and experiments": ("diagnose", "grid", "replay", "study"),
}
