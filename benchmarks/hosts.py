"""The peak memory of each of two processes that share a job, beside that of one process that does it alone.

python benchmarks/hosts.py --data=$TRADER_DATA/imdb

Both run on this machine, and talk over loopback. `check` and `repair` get the model that one process has trained.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import app, flags

LAUNCH = Path(__file__).resolve().parents[1] / "launch" / "distributed.py"
# Each command's flags, and where its result has the accuracies that must agree.
COMMANDS = {
    "train": (["--hidden=16", "--max_length=64"], [("test", "accuracy")]),
    "check": (["--encoder=none"], [("held_out", "accuracy"), ("reference", "accuracy")]),
    "repair": (["--encoder=none"], [("after", "accuracy"), ("best", "accuracy")]),
}

DATA = flags.DEFINE_string("data", None, "Labelled texts.", required=True)
CHOSEN = flags.DEFINE_list("commands", list(COMMANDS), "The commands to measure.")
STEPS = flags.DEFINE_integer("steps", 300, "Steps of training.")
OUT = flags.DEFINE_string("out", None, "A folder that keeps the jobs and the figures. The same command goes on there.")


def peaks(arguments, processes):
    """Each process's peak resident memory in MiB."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    environment |= {"TRADER_JAX_CACHE": "off", "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_PLATFORMS": "cpu"}
    starts = [["-m", "trader_jax"]]
    if processes > 1:
        cluster = [LAUNCH, f"--coordinator={address}", f"--processes={processes}"]
        starts = [[*cluster, f"--process={number}"] for number in range(processes)]
    jobs = [
        subprocess.Popen([sys.executable, *each, *arguments], env=environment, stdout=sys.stderr) for each in starts
    ]
    ended = [os.wait4(job.pid, 0) for job in jobs]
    if any(status for _, status, _ in ended):
        sys.exit(f"{arguments[0]} failed.")
    return [usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)) for _, _, usage in ended]


def measured(command, processes, folder):
    workdir = folder / f"{command}_{processes}"
    figures = workdir.with_suffix(".json")
    own_flags, keys = COMMANDS[command]
    if not figures.exists():
        arguments = [command, f"--data={DATA.value}", f"--workdir={workdir}", *own_flags]
        if command != "check":
            arguments.append(f"--steps={STEPS.value}")
        if command != "train":
            arguments.append(f"--model={folder / 'train_1'}")
        figures.write_text(json.dumps(peaks(arguments, processes)))
    result = json.loads((workdir / "result.json").read_text())
    memory = " and ".join(f"{peak:,.0f}" for peak in json.loads(figures.read_text()))
    scores = ", ".join(f"{part} {result[part][key]:.2%}" for part, key in keys)
    causes = f"; causes {[cause['kind'] for cause in result['causes']]}" if command == "check" else ""
    return f"{memory} MiB ({scores}{causes})"


def main(_):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(OUT.value or scratch)
        measured("train", 1, folder)
        for command in CHOSEN.value:
            print(f"{command}, one process: {measured(command, 1, folder)}", flush=True)
            print(f"{command}, two processes: {measured(command, 2, folder)}", flush=True)


if __name__ == "__main__":
    app.run(main)
