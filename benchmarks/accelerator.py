"""Confirms that trader-jax works on this machine's GPU or TPU, and runs the benchmark there. It downloads nothing.

python benchmarks/accelerator.py --out=runs/accelerator

The texts are made up, and the weights random. It needs torch and transformers. With --small it suits a CPU.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

HERE = Path(__file__).resolve().parent
# The most seconds for each step, after which it fails. With the first look at the device, that is under ten minutes.
LIMITS = {"parity": 60, "wrapped": 40, "reference": 40, "repair": 120, "audit": 50, "benchmark": 260}
BENCHMARK_JOBS = ["train_lstm", "train_gru", "diagnose", "sis_exact", "repair_vs_tuned"]
BENCHMARK_JOBS += ["transformer_predict", "transformer_train", "transformer_audit"]

STEPS = flags.DEFINE_multi_enum("step", list(LIMITS), list(LIMITS), "Run only this step. It may be given repeatedly.")
SMALL = flags.DEFINE_boolean("small", False, "Few rows, narrow models and one job of the benchmark.")
OUT = flags.DEFINE_string("out", None, "A folder that keeps each step's log, and the benchmark's figures.")
TIME_FACTOR = flags.DEFINE_float("time_factor", 1.0, "Multiplies each step's time limit.")

_DEVICE = "import jax; print(jax.device_count(), 'x', jax.devices()[0].device_kind, 'with JAX', jax.__version__)"
_DEVICE += "; print(jax.default_backend())"


def environment():
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}


def run(arguments, log, seconds):
    """Runs Python in a process of its own, which alone holds the device. Returns why it failed, or None."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments], env=environment(), stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"It was stopped after {seconds:.0f} s."
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return f"It exited with status {status}." if status else None


def run_step(name, folder):
    """Prints the step's line, and says whether it passed."""
    log = folder / f"{name}.log"
    figures = folder / "benchmark.json"
    arguments = [HERE / "accelerator_steps.py", "small" if SMALL.value else "full", name]
    if name == "benchmark":
        # The benchmark would go on from an earlier run's figures.
        figures.unlink(missing_ok=True)
        jobs = ",".join(BENCHMARK_JOBS[:1] if SMALL.value else BENCHMARK_JOBS)
        arguments = [HERE / "run.py", "--small", "--repeats=1", f"--jobs={jobs}", f"--out={figures}"]
    start = time.perf_counter()
    failure = run(arguments, log, TIME_FACTOR.value * LIMITS[name])
    lines = log.read_text(errors="replace").splitlines()
    found = " ".join(line.removeprefix("Found: ") for line in lines if line.startswith("Found: "))
    if name == "benchmark" and figures.exists():
        measured = json.loads(figures.read_text())
        found = ", ".join(f"{key} {ratio:.2f}" for key, ratio in measured["ratios"].items())
        if measured.get("skipped"):
            failure = failure or f"It skipped {', '.join(measured['skipped'])}."
    verdict = "FAIL" if failure else "pass"
    print(f"{verdict} {name:<9} {time.perf_counter() - start:4.0f} s  {found} {failure or ''}".rstrip(), flush=True)
    if failure:
        print(*(f"    {line}" for line in lines[-15:]), sep="\n", flush=True)
    return not failure


def main(_):
    asked = subprocess.run([sys.executable, "-c", _DEVICE], stdout=subprocess.PIPE, text=True, check=True)
    device, backend = asked.stdout.splitlines()[-2:]
    print(f"Device: {device}", flush=True)
    if backend == "cpu" and not SMALL.value:
        sys.exit("JAX finds no accelerator. To try the steps on a CPU, give --small.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(OUT.value or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["TRADER_JAX_CACHE"] = f"{scratch}/cache"
        passed = [run_step(name, folder) for name in STEPS.value]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    app.run(main)
