"""Seconds from starting `train` to the end of its first steps, with an empty cache of programs and with a filled one.

python benchmarks/startup.py --data=$TRADER_DATA/jira
"""

import os
import subprocess
import sys
import tempfile
import time

from absl import app, flags

DATA = flags.DEFINE_string("data", None, "A small table of texts and labels.", required=True)


def first_step(scratch, run):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-m", "trader_jax", "train", f"--data={DATA.value}", f"--workdir={scratch}/{run}"]
    environment["TRADER_JAX_CACHE"], start = f"{scratch}/cache", time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as job:
        times = [time.perf_counter() - start for line in job.stderr if line.startswith("Training")]
    return times[0], time.perf_counter() - start


def main(_):
    with tempfile.TemporaryDirectory() as scratch:
        (cold, cold_end), (warm, warm_end) = first_step(scratch, "first"), first_step(scratch, "second")
    print(f"First steps: {cold:.1f} s, then {warm:.1f} s, a ratio of {warm / cold:.2f}.")
    print(f"The whole command: {cold_end:.1f} s, then {warm_end:.1f} s.")


if __name__ == "__main__":
    app.run(main)
