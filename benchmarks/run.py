"""Times each job here and in PyTorch, in turns, and checks that both reach the same result.

TRADER_DATA=... python benchmarks/run.py --out=benchmark.json

Each side has a process of its own, and all of the machine's cores. Both use a GPU if there is one. The result is
written after every turn, and the same command goes on from there. At the end it prints a table in Markdown.
"""

import functools
import importlib
import importlib.util
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import agreement
import made_up_data
import numpy as np
import workload
from absl import app, flags


class Race(NamedTuple):
    """Two jobs as `MODULE.JOB`. The ratio is the second's time over the first's.

    Attributes:
        agree: Compares what they found.
        inputs: The parts of `workload.PARTS` that they read.
        cold: Whether compiling counts, so that every turn needs new processes.
        packages: What they need beside PyTorch.
    """

    ours: str
    theirs: str
    agree: Callable
    inputs: tuple[str, ...] = ("recurrent",)
    cold: bool = False
    packages: tuple[str, ...] = ()


def _on_transformers(key, agree, *packages):
    inputs = ("sentences", "models")
    return Race(
        f"jax_transformers.{key}", f"pytorch_transformers.{key}", agree, inputs, False, ("transformers", *packages)
    )


RACES = {
    "check_vs_cleanlab": Race(
        "whole_jobs.check",
        "whole_jobs.cleanlab",
        agreement.doubted_labels,
        ("news", "models"),
        cold=True,
        packages=("cleanlab", "sentence_transformers", "datasets"),
    ),
    "repair_vs_finetuning": Race(
        "whole_jobs.repair",
        "whole_jobs.fine_tuning",
        agreement.best_models,
        ("banking", "models"),
        cold=True,
        packages=("transformers",),
    ),
    "transformer_predict": _on_transformers("transformer_predict", agreement.probabilities),
    "transformer_train": _on_transformers("transformer_train", agreement.short_fine_tuning),
    "transformer_audit": _on_transformers("transformer_audit", agreement.small_subsets),
    "explain": _on_transformers("explain", agreement.word_weights, "lime"),
    "repair_vs_tuned": Race("jax_side.repair", "pytorch_side.repair_vs_tuned", agreement.repaired_tables, cold=True),
    "train_lstm": Race("jax_side.train_lstm", "pytorch_side.train_lstm", agreement.losses),
    "train_gru": Race("jax_side.train_gru", "pytorch_side.train_gru", agreement.losses),
    "sis_exact": Race("jax_side.sis_exact", "pytorch_side.sis_exact", agreement.equal_subsets),
    "diagnose": Race("jax_side.diagnose", "pytorch_side.diagnose", agreement.diagnoses, cold=True),
    "repair_vs_paper_style": Race(
        "jax_side.repair", "pytorch_side.repair_vs_paper_style", agreement.repaired_tables, cold=True
    ),
    "sis_fast": Race("jax_side.sis_fast", "pytorch_side.sis_fast", agreement.small_subsets),
    "sis_fast_vs_exact": Race("jax_side.sis_fast", "jax_side.sis_exact_on_reviews", agreement.small_subsets),
    "diagnose_sums_vs_rows": Race(
        "pytorch_side.diagnose", "pytorch_side.diagnose_by_scikit_learn", agreement.diagnoses
    ),
}
CAN_COMPILE = ("train_gru", "transformer_predict", "transformer_train")
NEED_REAL_DATA = ("check_vs_cleanlab", "repair_vs_finetuning")

OUT = flags.DEFINE_string("out", None, "The JSON file to write, or to go on from.", required=True)
ARRAYS = flags.DEFINE_string("arrays", None, "An .npz file of prepared inputs. What it lacks is added.")
SMALL = flags.DEFINE_bool("small", False, "Use made-up texts and random weights, with no data and no download.")
JOBS = flags.DEFINE_list("jobs", list(RACES), "The keys to run, in this order.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Turns for each side. 0 only prepares, and prints the table.", 0)
REPAIR_STEPS = flags.DEFINE_integer("repair_steps", 50, "Steps in each phase, for each candidate.", 1, 5000)
EPOCHS = flags.DEFINE_float("epochs", 3, "Epochs of PyTorch's fine-tuning in repair_vs_finetuning.", 0.001)
COMPILE = flags.DEFINE_list(
    "compile", ["train_gru"], "Keys in which PyTorch also tries torch.compile. Its best counts."
)
flags.register_validator(JOBS, lambda keys: set(keys) <= set(RACES), f"The keys are {', '.join(RACES)}.")
flags.register_validator(COMPILE, lambda keys: set(keys) <= set(CAN_COMPILE), f"Choose of {', '.join(CAN_COMPILE)}.")


@functools.cache
def _inputs(path):
    return dict(np.load(path))


def measure(name, path, turn):
    side, job = name.split(".")
    seconds, found = importlib.import_module(side).JOBS[job](_inputs(path), turn)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {"seconds": seconds, "found": found, "peak_megabytes": peak >> (20 if sys.platform == "darwin" else 10)}


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def take_turn(key, path, turn, our_process, their_process):
    """One measurement of each side, as JSON."""
    race = RACES[key]
    ours = our_process.submit(measure, race.ours, path, turn).result()
    tries = [turn, turn._replace(compiled=True)] if key in COMPILE.value else [turn]
    runs = [their_process.submit(measure, race.theirs, path, each).result() for each in tries]
    theirs = min(runs, key=lambda run: run["seconds"])
    same, figures = race.agree(ours["found"], theirs["found"])
    record = {
        "seconds": {"ours": ours["seconds"], "theirs": theirs["seconds"]},
        "their_seconds_plain_and_compiled": [run["seconds"] for run in runs],
        "our_seconds_with_compiling": ours["found"].get("cold"),
        "peak_megabytes": {"ours": ours["peak_megabytes"], "theirs": theirs["peak_megabytes"]},
        "same_result": bool(same),
        "agreement": figures,
    }
    if flops := ours["found"].get("flops"):
        # The machine's speed drifts, so its rate is measured in every turn. It is that of the quicker library.
        processes = {"jax_side": our_process, "pytorch_side": their_process}
        products = [own.submit(measure, f"{side}.product_rate", path, turn).result() for side, own in processes.items()]
        rates = [product["found"].pop("flops") / product["seconds"] for product in products]
        record["product_gflops"] = {"ours": rates[0] / 1e9, "theirs": rates[1] / 1e9}
        record["share_of_product_rate"] = {side: flops / own / max(rates) for side, own in record["seconds"].items()}
        record["machine"] = products[0]["found"] | products[1]["found"]
    return record


def _over_turns(turns, field, statistic):
    return {name: float(statistic([turn[field][name] for turn in turns])) for name in turns[0].get(field, {})}


def summary(key, turns):
    """The medians over the turns. The figures of agreement are means."""
    ratios = [turn["seconds"]["theirs"] / turn["seconds"]["ours"] for turn in turns]
    figures = _over_turns(turns, "agreement", np.mean)
    same = all(turn["same_result"] for turn in turns)
    if key == "explain":
        # Each turn has other sentences, and all of them are judged together.
        same, _ = agreement.word_weights({"fall": figures["our_fall"]}, {"fall": figures["their_fall"]})
    return {
        "ratio": float(np.median(ratios)),
        "spread": [min(ratios), max(ratios)],
        "same_result": same,
        "agreement": figures,
        "share_of_product_rate": _over_turns(turns, "share_of_product_rate", np.median),
        "turns": turns,
    }


def _with_range(values):
    return f"{np.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def markdown(jobs):
    lines = ["| Key | Turns | Ours, s | Theirs, s | Ratio | Results |", "|---|---|---|---|---|---|"]
    for key in filter(jobs.__contains__, RACES):
        job = jobs[key]
        ours, theirs = (np.array([turn["seconds"][side] for turn in job["turns"]]) for side in ("ours", "theirs"))
        figures = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in job["agreement"].items())
        notes = [f"{'Agree' if job['same_result'] else 'Differ'}: {figures}"]
        if job["agreement"].get("our_accuracy", 1) < job["agreement"].get("their_accuracy", 0):
            notes.append("Our accuracy is lower")
        if share := job["share_of_product_rate"]:
            notes.append(f"Share of the matrix rate: ours {share['ours']:.0%}, theirs {share['theirs']:.0%}")
        cells = [f"`{key}`", str(len(ours)), *map(_with_range, (ours, theirs, theirs / ours)), ". ".join(notes)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def reason_to_skip(key):
    if SMALL.value and key in NEED_REAL_DATA:
        return "It needs real data."
    missing = [name for name in ("torch", *RACES[key].packages) if not importlib.util.find_spec(name)]
    return f"It needs {' and '.join(missing)}." if missing else None


def prepare(path, keys):
    parts = workload.missing_parts(path, {part for key in keys for part in RACES[key].inputs})
    if not parts:
        return
    if not (SMALL.value or os.environ.get("TRADER_DATA")):
        raise app.UsageError("Set TRADER_DATA, name prepared inputs with --arrays, or pass --small.")
    root = path.with_name(f"{path.stem}_data") if SMALL.value else Path(os.environ["TRADER_DATA"])
    with new_process() as process:
        if SMALL.value:
            process.submit(made_up_data.write, root).result()
        process.submit(workload.prepare, root, path, parts).result()


def earlier_result(out):
    settings = {"small": SMALL.value, "repair_steps": REPAIR_STEPS.value, "epochs": EPOCHS.value}
    if not out.exists():
        return {"settings": settings, "machine": {"cores": os.cpu_count()}, "ratios": {}, "jobs": {}}
    result = json.loads(out.read_text())
    if result.get("settings") != settings:
        raise app.UsageError(f"{out} was measured with other settings, {result.get('settings')}. Name another file.")
    return result


def write(result, out):
    unfinished = out.with_name(f"{out.name}.unfinished")
    unfinished.write_text(json.dumps(result, indent=1))
    unfinished.replace(out)


def finish_turns(key, path, result, out):
    """Takes the turns that `result` lacks. Unless compiling counts, each side keeps its process for all of them."""
    turns = result["jobs"].get(key, {}).get("turns", [])
    while len(turns) < REPEATS.value:
        with new_process() as ours, new_process() as theirs:
            for _ in range(1 if RACES[key].cold else REPEATS.value - len(turns)):
                turn = workload.Turn(len(turns), REPAIR_STEPS.value, EPOCHS.value)
                turns.append(take_turn(key, path, turn, ours, theirs))
                result["machine"] |= turns[-1].pop("machine", {})
                result["jobs"][key] = summary(key, turns)
                result["ratios"][key] = result["jobs"][key]["ratio"]
                write(result, out)
                print("{}: {ours:.2f} s against {theirs:.2f} s".format(key, **turns[-1]["seconds"]), flush=True)


def isolate_environment():
    """Nothing that we compiled or encoded is kept between processes, and neither side is held to fewer threads."""
    for name in ("JAX_COMPILATION_CACHE_DIR", "TRADER_JAX_ENCODINGS"):
        os.environ.pop(name, None)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TOKENIZERS_PARALLELISM"):
        os.environ.pop(name, None)
    # PyTorch's process shares the GPU with ours.
    os.environ |= {"TRADER_JAX_CACHE": "off", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def main(_):
    out = Path(OUT.value)
    result = earlier_result(out)
    result["skipped"] = {key: reason for key in JOBS.value if (reason := reason_to_skip(key))}
    keys = [key for key in JOBS.value if key not in result["skipped"]]
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(ARRAYS.value or Path(scratch) / "arrays.npz").resolve()
        prepare(path, keys)
        isolate_environment()
        for key in keys:
            try:
                finish_turns(key, path, result, out)
            except Exception:  # The other keys are still worth their time.
                traceback.print_exc()
                failed.append(key)
    write(result, out)
    print(markdown(result["jobs"]))
    for key, reason in result["skipped"].items():
        print(f"Skipped {key}. {reason}")
    different = [key for key, job in result["jobs"].items() if not job["same_result"]]
    problems = {"These jobs failed": failed, "The two sides' results differ in": different}
    if failed or different:
        sys.exit("\n".join(f"{problem}: {', '.join(keys)}" for problem, keys in problems.items() if keys))


if __name__ == "__main__":
    app.run(main)
