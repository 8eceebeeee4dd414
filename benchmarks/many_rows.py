"""Time and peak memory of `train`, `check` and `predict` at some number of rows, and at ten times as many.

python benchmarks/many_rows.py --data=$TRADER_DATA/glue_sst2/train.jsonl.gz --rows=100000

Each row joins two of the file's texts of one class, drawn at random, so hardly any two rows are equal.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from absl import app, flags

DATA = flags.DEFINE_string("data", None, "A JSON Lines file with `sentence` and `label` columns.", required=True)
ROWS = flags.DEFINE_integer("rows", 100_000, "The smaller number of rows.")


def write_rows(path, count):
    table = pd.read_json(DATA.value, lines=True)
    first, second = (
        table.groupby("label").sample(frac=count / len(table), replace=True, random_state=n) for n in (0, 1)
    )
    joined = pd.DataFrame({"text": first.sentence.array + " " + second.sentence.array, "label": first.label.array})
    joined.sample(frac=1, random_state=0).to_csv(path, index=False)


def measured(*arguments):
    """Seconds and peak MiB. Nothing that was compiled is kept, so that both sizes start alike."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    command = [sys.executable, "-m", "trader_jax", *arguments]
    start = time.perf_counter()
    job = subprocess.Popen(command, env=environment | {"TRADER_JAX_CACHE": "off"}, stdout=sys.stderr)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def main(_):
    found = {"train": [], "check": [], "predict": []}
    for count in (ROWS.value, 10 * ROWS.value):
        with tempfile.TemporaryDirectory() as scratch:
            write_rows(Path(scratch) / "rows.csv", count)
            data = f"--data={scratch}/rows.csv"
            model = f"--model={scratch}/train"
            found["train"].append(measured("train", data, f"--workdir={scratch}/train"))
            found["check"].append(measured("check", data, model, f"--workdir={scratch}/check"))
            found["predict"].append(measured("predict", data, model, f"--out={scratch}/predicted.csv"))
    for name, ((time_1, memory_1), (time_10, memory_10)) in found.items():
        print(f"{name}: {time_1:.0f} s to {time_10:.0f} s ({time_10 / time_1:.1f}), ", end="")
        print(f"{memory_1:,.0f} MiB to {memory_10:,.0f} MiB ({memory_10 / memory_1:.1f})")


if __name__ == "__main__":
    app.run(main)
