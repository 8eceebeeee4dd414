"""Time and peak memory of `train`, `check`, `repair` and `predict` at several numbers of rows.

python benchmarks/many_rows.py --data=$TRADER_DATA/glue_sst2/train.jsonl.gz

Trainings are short and of one length, so that the time is that of the work on the rows. There is no encoder.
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
ROWS = flags.DEFINE_list("rows", ["10000", "100000", "1000000"], "The numbers of rows.")
STEPS = flags.DEFINE_integer("steps", 300, "Steps of each training.")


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
    for count in map(int, ROWS.value):
        with tempfile.TemporaryDirectory() as scratch:
            write_rows(Path(scratch) / "rows.csv", count)
            model = f"--model={scratch}/train"
            steps = f"--steps={STEPS.value}"
            commands = {
                "train": [steps, f"--workdir={scratch}/train"],
                "check": [model, "--encoder=none", f"--workdir={scratch}/check"],
                "repair": [model, steps, "--encoder=none", f"--workdir={scratch}/repair"],
                "predict": [model, f"--out={scratch}/predicted.csv"],
            }
            for name, arguments in commands.items():
                seconds, memory = measured(name, f"--data={scratch}/rows.csv", *arguments)
                print(f"{name}, {count:,} rows: {seconds:.0f} s, {memory:,.0f} MiB", flush=True)


if __name__ == "__main__":
    app.run(main)
