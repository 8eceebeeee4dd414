"""Times each job here and in PyTorch, in turns, and checks that both reach the same result.

TRADER_DATA=... python benchmarks/run.py --out=benchmark.json

Every measurement has a process of its own, and all of the machine's cores. Both sides use a GPU if there is one.
--arrays keeps the prepared inputs, and with such a file no data is needed. The job `explain` needs the package lime.
"""

import functools
import importlib
import json
import multiprocessing
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import workload
from absl import app, flags


class Race(NamedTuple):
    """Two jobs as `MODULE.JOB`. The ratio is the second's time over the first's."""

    ours: str
    theirs: str
    target: float | None = None
    can_compile: bool = False


RACES = {
    "repair_vs_paper_style": Race("jax_side.repair", "pytorch_side.repair_vs_paper_style"),
    "repair_vs_tuned": Race("jax_side.repair", "pytorch_side.repair_vs_tuned", 3),
    "train_lstm": Race("jax_side.train_lstm", "pytorch_side.train_lstm", 1.5),
    "train_gru": Race("jax_side.train_gru", "pytorch_side.train_gru", 3, can_compile=True),
    "diagnose": Race("jax_side.diagnose", "pytorch_side.diagnose", 2),
    "diagnose_sums_vs_rows": Race("pytorch_side.diagnose", "pytorch_side.diagnose_by_scikit_learn"),
    "sis_exact": Race("jax_side.sis_exact", "pytorch_side.sis_exact", 4),
    "sis_fast": Race("jax_side.sis_fast", "pytorch_side.sis_fast"),
    "sis_fast_vs_exact": Race("jax_side.sis_fast", "jax_side.sis_exact_on_reviews"),
    **{
        key: Race(f"jax_transformers.{key}", f"pytorch_transformers.{key}", target, can_compile)
        for key, target, can_compile in [
            ("transformer_predict", 1.2, True),
            ("transformer_train", 1.3, True),
            ("transformer_audit", 10, False),
            ("explain", 10, False),
        ]
    },
}

OUT = flags.DEFINE_string("out", None, "The JSON file to write.", required=True)
ARRAYS = flags.DEFINE_string("arrays", None, "An .npz file of prepared inputs. It is made if it does not exist.")
JOBS = flags.DEFINE_list("jobs", list(RACES), "The jobs to run.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Turns for each side.", lower_bound=1)
REPAIR_STEPS = flags.DEFINE_integer("repair_steps", 50, "Steps in each phase, for each candidate.", 1, 5000)
AUDITED = flags.DEFINE_integer("audited", 20, "Sentences in transformer_audit. PyTorch takes seconds for each.", 1, 400)
COMPILE = flags.DEFINE_list(
    "compile", ["train_gru"], "Jobs in which PyTorch also tries torch.compile. Its best counts."
)


def measure(name, path, size, options):
    side, job = name.split(".")
    seconds, found = importlib.import_module(side).JOBS[job](dict(np.load(path)), size, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    return {"seconds": seconds, "found": found, "peak_megabytes": peak}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def agreement(key, ours, theirs):
    """Whether the two sides found the same, and the figures that say so."""
    if key.startswith("repair"):
        # The noise differs, so the tables cannot be equal. They have to move as far, and the same way. The retrained
        # loss is only reported: between two seeds of that noise, PyTorch's own differs by 10%.
        loss, moved = (ours[name] / theirs[name][ours["chosen"]] for name in ("loss", "moved"))
        own, other = ours["direction"], theirs["direction"][ours["chosen"]]
        cosine = float(np.vdot(own, other) / np.linalg.norm(own) / np.linalg.norm(other))
        return cosine > 0.95 and abs(moved - 1) < 0.05, {"cosine": cosine, "movement_ratio": moved, "loss_ratio": loss}
    cold = {"our_seconds_with_compiling": ours.get("cold")}
    if key == "transformer_predict":
        gap = float(np.abs(ours["probabilities"] - theirs["probabilities"]).max())
        return gap < 1e-4, {"largest_gap": gap, **cold}
    if key == "transformer_train":
        # Heads, batches and dropout are drawn apart. Five points are about two standard errors on these sentences.
        return ours["accuracy"] > theirs["accuracy"] - 0.05, {"accuracies": [ours["accuracy"], theirs["accuracy"]]}
    if key == "explain":
        return ours["fall"] > theirs["fall"] - 0.01, {"falls": [ours["fall"], theirs["fall"]], **cold}
    if key.startswith("train"):
        return abs(ours["loss"] - theirs["loss"]) < 0.001, {"losses": [ours["loss"], theirs["loss"]]}
    if key.startswith("diagnose"):
        shared = len(set(ours["faulty"]) & set(theirs["faulty"])) / len(theirs["faulty"])
        return shared >= 0.9 and abs(ours["r2"] - theirs["r2"]) < 1e-3, {"shared_faulty": shared}
    pairs = list(zip(ours["subsets"], theirs["subsets"], strict=True))
    equal, size = np.mean([a == b for a, b in pairs]), sum(len(a) for a, _ in pairs) / sum(len(b) for _, b in pairs)
    same = equal >= 0.98 if key == "sis_exact" else size <= 1.15 and all(bool(a) == bool(b) for a, b in pairs)
    return same, {"texts": len(pairs), "equal": equal, "size_ratio": size, **cold}


def summary(key, ours, theirs):
    ratios = [other["seconds"] / own["seconds"] for own, other in zip(ours, theirs, strict=True)]
    checks = [agreement(key, own["found"], other["found"]) for own, other in zip(ours, theirs, strict=True)]
    sides = {"ours": ours, "theirs": theirs}
    return {
        "ratio": float(np.median(ratios)),
        "spread": [min(ratios), max(ratios)],
        "target": RACES[key].target,
        "same_result": all(same for same, _ in checks),
        "agreement": checks[0][1],
        "seconds": {side: [run["seconds"] for run in runs] for side, runs in sides.items()},
        "their_other_seconds": [run["other_seconds"] for run in theirs],
        "peak_megabytes": {side: max(run["peak_megabytes"] for run in runs) for side, runs in sides.items()},
    }


def benchmark(path):
    if not path.exists():
        if not os.environ.get("TRADER_DATA"):
            raise app.UsageError("Set TRADER_DATA, or name prepared inputs with --arrays.")
        apart(workload.prepare, Path(os.environ["TRADER_DATA"]), path)
    rate = apart(measure, "jax_side.product_rate", path, 0, {})
    flops = rate["found"].pop("flops") / rate["seconds"]
    result = {"machine": rate["found"] | {"cores": os.cpu_count(), "product_gflops": flops / 1e9}}
    result |= {"repair_steps": REPAIR_STEPS.value}
    runs = {key: ([], []) for key in JOBS.value}
    for _ in range(REPEATS.value):
        once = functools.cache(lambda name, size, **options: apart(measure, name, path, size, options))
        for key, (own, other) in runs.items():
            race, size = RACES[key], AUDITED.value if key == "transformer_audit" else REPAIR_STEPS.value
            own.append(once(race.ours, size))
            tries = [{}, *[{"compiled": True}] * (race.can_compile and key in COMPILE.value)]
            best, *rest = sorted((once(race.theirs, size, **each) for each in tries), key=lambda run: run["seconds"])
            other.append(best | {"other_seconds": [run["seconds"] for run in rest]})
            print(f"{key}: {own[-1]['seconds']:.2f} s against {best['seconds']:.2f} s", flush=True)
            jobs = {name: summary(name, *sides) for name, sides in runs.items() if sides[1]}
            for name in {"train_lstm", "train_gru"} & set(jobs):
                work = runs[name][0][0]["found"]["flops"] / np.median(jobs[name]["seconds"]["ours"])
                jobs[name]["share_of_product_rate"] = work / flops
            result |= {"ratios": {name: found["ratio"] for name, found in jobs.items()}, "jobs": jobs}
            Path(OUT.value).write_text(json.dumps(result, indent=1))
    return result


def main(_):
    with tempfile.TemporaryDirectory() as scratch:
        result = benchmark(Path(ARRAYS.value or Path(scratch) / "arrays.npz"))
    print(json.dumps(result["ratios"], indent=1))
    if different := [key for key, job in result["jobs"].items() if not job["same_result"]]:
        sys.exit(f"The two sides' results differ in: {', '.join(different)}")


if __name__ == "__main__":
    app.run(main)
