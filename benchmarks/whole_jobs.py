"""Both sides of the jobs that are timed as a user waits for them: with imports, loading, encoding and compiling."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workload import BANKING_VALIDATION, quick_classifier


def _timed_on_news(arrays, command, table):
    """Runs a Python command in a new folder that has `rows.csv`. Returns its seconds, and the table that it wrote."""
    import pandas as pd

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.csv").write_bytes(arrays["news.csv"].item())
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return seconds, pd.read_csv(folder / table).set_index("row").reindex(range(len(arrays["news.is_wrong"])))


def check(arrays, turn):
    flags = ["--data=rows.csv", "--prediction_column=prediction", f"--encoder={arrays['encoder']}", "--workdir=check"]
    seconds, rows = _timed_on_news(arrays, ["-m", "trader_jax", "check", *flags], "check/labels.csv")
    # A row that was not examined counts as one without doubt.
    found = {"doubt": rows.doubt.fillna(0).to_numpy(), "flagged": rows.flagged.eq(True).to_numpy()}
    return seconds, found | {"is_wrong": arrays["news.is_wrong"]}


def cleanlab(arrays, turn):
    script = str(Path(__file__).resolve().with_name("cleanlab_script.py"))
    seconds, rows = _timed_on_news(arrays, [script, "rows.csv", str(arrays["encoder"]), "issues.csv"], "issues.csv")
    return seconds, {"doubt": 1 - rows.label_score.to_numpy(), "flagged": rows.is_label_issue.to_numpy()}


def _banking(arrays, split, rows=slice(None)):
    return {column: arrays[f"banking.{split}.{column}"][rows].tolist() for column in ("text", "label")}


def repair(arrays, turn):
    """The clock stops only while the user's earlier model is fitted. The repair's own test of its result counts."""
    start = time.perf_counter()
    import trader_jax as tj

    run_repair = tj.repair
    importing = time.perf_counter() - start
    train = _banking(arrays, "train", slice(BANKING_VALIDATION, None))
    validation = _banking(arrays, "train", slice(BANKING_VALIDATION))
    test = _banking(arrays, "test")
    deployed = quick_classifier(train["text"], train["label"])

    start = time.perf_counter()
    model = tj.wrap(lambda texts: deployed.predict_proba(texts), deployed.classes_.tolist())
    options = {"remedies": "none", "encoder": str(arrays["encoder"])}
    best = run_repair(model, train, validation_data=validation, test_data=test, **options).best
    seconds = importing + time.perf_counter() - start
    answers = np.array(best.labels)[best.probabilities(test["text"]).argmax(axis=1)]
    return seconds, {"accuracy": float((answers == test["label"]).mean())}


def fine_tuning(arrays, turn):
    """It keeps its last step, so it trains on the validation rows too. The clock stops before it is tested."""
    start = time.perf_counter()
    from pytorch_transformers import fine_tuned

    train = _banking(arrays, "train")
    classes, labels = np.unique(train["label"], return_inverse=True)
    model = fine_tuned(str(arrays["encoder"]), train["text"], labels, turn.epochs)
    seconds = time.perf_counter() - start
    test = _banking(arrays, "test")
    return seconds, {"accuracy": model.accuracy(test["text"], np.searchsorted(classes, test["label"]))}


JOBS = {"check": check, "cleanlab": cleanlab, "repair": repair, "fine_tuning": fine_tuning}
