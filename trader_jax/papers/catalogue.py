"""The commands that run the papers' experiments."""

from trader_jax.commands.catalogue import COMMANDS, PAPERS, Command
from trader_jax.papers.config import GridConfig, ReplayConfig, StudyConfig

COMMANDS.add(
    "grid",
    Command(
        GridConfig,
        "trader_jax.papers.trader.grid:run_grid",
        PAPERS,
        "Run the TRADER paper's experiment, or any part of it.",
        "--data_root=data --datasets=JIRA --cells=lstm --sizes=64 --workdir=runs/grid",
    ),
)
COMMANDS.add(
    "replay",
    Command(
        ReplayConfig,
        "trader_jax.papers.trader.replay:run_replay",
        PAPERS,
        "Score the models that TRADER's authors published.",
        "--artifact=trader --out=replay.csv",
    ),
)
COMMANDS.add(
    "study",
    Command(
        StudyConfig,
        "trader_jax.papers.overinterpretation.command:run_study",
        PAPERS,
        "Retrain under masking and on subsets, to see how little input a task needs.",
        "--system=codenn --data=snippets.jsonl --workdir=runs/study",
    ),
)
