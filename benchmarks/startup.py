"""How long the commands take to answer, and a first `train` to take its first steps with an empty and a filled cache.

python benchmarks/startup.py --data=$TRADER_DATA/jira
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from absl import app, flags

DATA = flags.DEFINE_string("data", None, "A small table of texts and labels.", required=True)
REPEATS = flags.DEFINE_integer("repeats", 5, "Runs of each quick command.")


def start(scratch, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment["TRADER_JAX_CACHE"] = f"{scratch}/cache"
    command = [sys.executable, "-m", "trader_jax", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def train(scratch, name):
    return "train", f"--data={DATA.value}", f"--workdir={scratch}/{name}"


def first_step(scratch, name):
    began = time.perf_counter()
    with start(scratch, *train(scratch, name)) as job:
        times = [time.perf_counter() - began for line in job.stderr if line.startswith("Training")]
    return times[0], time.perf_counter() - began


def seconds(scratch, arguments):
    """The command's time on the clock, and that of the processor."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    began = time.perf_counter()
    with start(scratch, *arguments) as job:
        errors = job.communicate()[1]
    if job.returncode:
        raise SystemExit(errors)
    now = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime


def main(_):
    with tempfile.TemporaryDirectory() as scratch:
        cold, cold_end = first_step(scratch, "first")
        warm, warm_end = first_step(scratch, "second")
        print(f"First steps: {cold:.1f} s, then {warm:.1f} s, a ratio of {warm / cold:.2f}.")
        print(f"The whole command: {cold_end:.1f} s, then {warm_end:.1f} s.")
        quick = {
            "--help": ["--help"],
            "check --help": ["check", "--help"],
            "inspect": ["inspect", f"--data={DATA.value}"],
            "A finished train": train(scratch, "first"),
        }
        for name, arguments in quick.items():
            clock, processor = zip(*(seconds(scratch, arguments) for _ in range(REPEATS.value)), strict=True)
            spread = f"{min(processor):.2f} to {max(processor):.2f}"
            print(f"{name}: {statistics.median(clock):.2f} s, CPU {statistics.median(processor):.2f} s ({spread}).")


if __name__ == "__main__":
    app.run(main)
