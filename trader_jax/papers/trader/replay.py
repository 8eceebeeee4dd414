"""`replay`: scores and diagnoses the models that TRADER's authors published, with this package's RNN cells.

The diagnosis fits two linear models of the RNN's output: the "oracle" on correctly classified texts, and the "buggy" on
misclassified ones.
"""

from pathlib import Path

import jax

from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.errors import UserError, counted
from trader_jax.models.inference import predictions
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.papers.config import ReplayConfig
from trader_jax.papers.trader import artifact
from trader_jax.stats.scores import scores
from trader_jax.storage.tables import check_format, write_table
from trader_jax.storage.workdir import check_output

COLUMNS = ("dataset", "cell", "hidden", "embedding", "original", "rs", "trader", "r2_oracle", "r2_buggy")


def run_replay(job: Job[ReplayConfig]) -> Result:
    """Writes a row for each configuration found: test accuracy in percent, as published, and the diagnosis's R²."""
    root = Path(job.config.artifact)
    out = check_output(job.config.out, job.config.artifact)
    check_format(out)
    names = sorted({path.stem.rpartition("_")[0] for path in root.glob("models/*_*_*_*_*.safetensors")})
    if not names:
        raise UserError(f"{root} has no models/DATASET_CELL_HIDDEN_EMBEDDING_VARIANT.safetensors.")
    advance = job.progress("Replaying", len(names))
    rows = []
    for name in names:
        rows.append(_replay_one(root, name))
        advance(1)
    write_table(out, {column: [row.get(column, "") for row in rows] for column in COLUMNS})
    summary = [f"Wrote {counted(len(rows), 'row')} to {job.config.out}"]
    return Result({"command": "replay", "summary": summary, "rows": len(rows), "out": job.config.out})


def _replay_one(root: Path, name: str) -> dict[str, str]:
    dataset, cell, hidden, embedding = name.rsplit("_", 3)
    row = {"dataset": dataset, "cell": cell, "hidden": hidden, "embedding": embedding}
    test, validation = (artifact.read_split(root / dataset, split) for split in ("test", "val"))
    # The authors diagnosed the variant `tra`, and report the test accuracy of the others.
    for variant in ("original", "rs", "trader", "tra"):
        path = root / "models" / f"{name}_{variant}.safetensors"
        if not path.exists():
            continue
        table = artifact.read_embedding(
            root / dataset, f"{cell}_{hidden}_{embedding}" if variant == "trader" else embedding
        )
        model = RNNClassifier(table, artifact.read_network(path, cell))
        if variant != "tra":
            row[variant] = f"{100 * scores(test.labels, predictions(model, test))['accuracy']:.2f}"
        elif machines := diagnose(model, validation, jax.random.key(0), resamples=0).machines:
            row |= {"r2_oracle": f"{machines.oracle.r2:.5f}", "r2_buggy": f"{machines.buggy.r2:.5f}"}
    return row
