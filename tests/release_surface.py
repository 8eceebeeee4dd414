"""What a release offers, as lines of text: its names, parameters, flags and result keys.

Run as a program with a release on the path, it records that release in a new folder under samples/:

    PYTHONPATH=RELEASE python tests/release_surface.py tests/samples/release_0.1.0
"""

import contextlib
import csv
import dataclasses
import importlib
import inspect
import itertools
import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from absl import flags
from helpers import BAD, FILLER, GOOD, reviews, write_csv

import trader_jax
from trader_jax import config
from trader_jax.cli.flags import define_flags, parse, read_config
from trader_jax.commands.commands import COMMANDS

RNN = "--data=reviews.csv --hidden=4 --steps=200 --learning_rate=0.02"
SYSTEM = "--data=code.csv --dim=4 --hidden=4 --max_length=8 --steps=50 --learning_rate=0.02"
SEARCH = "--regulation_steps=20 --candidates=2"
# Each job's work folder has the job's name. Later jobs read the models of the first two.
JOBS = {
    "train": f"train {RNN}",
    "system": f"train --system=codenn {SYSTEM}",
    "repair": f"repair {RNN} {SEARCH} --model=train --method=trader",
    "audit": "audit --data=reviews.csv --model=train --limit=30 --threshold=0.6",
    "audit_two": "audit --data=reviews.csv --model=train --other_model=repair --limit=30 --threshold=0.6",
    "audit_system": "audit --data=code.csv --model=system --limit=4 --threshold=0.95",
    "diagnose": "diagnose --data=reviews.csv --model=train",
    "repair_auto": f"repair {RNN} --ignore_words=table",
    "repair_system": "repair --data=code.csv --model=system --steps=20 --regulation_steps=20",
    "compare": f"compare {RNN} {SEARCH} --methods=trader --folds=2",
    "study": f"study --system=codenn {SYSTEM} --mask_rates=0.4 --noby_word --ensemble=2 --max_train=60 --max_test=20",
    "import": "import --weights=weights.safetensors --vocab=vocab.txt --labels=neg,pos",
    "inspect": "inspect --data=reviews.csv --vectors=vectors.txt",
    "predict": "predict --data=reviews.csv --model=train --out=predicted.csv",
    "export": "export --model=train --format=glove --out=exported.txt",
}
KEPT_FOLDERS = ("train", "system", "repair", "audit")
STEP_NAMES = ("Optimizer", "TrainState", "init_state", "loss_and_gradients", "apply_gradients")


def job_config(job, workdir=None, *more):
    """The job's command and config, as the command line reads them."""
    command, *arguments = shlex.split(JOBS[job])
    kind, values = COMMANDS[command].config, flags.FlagValues()
    define_flags(kind, values)
    parse(values, [command, *arguments, *more, *[f"--workdir={workdir or job}"] * ("workdir" in values)])
    return command, read_config(kind, values)


def key_paths(value, path=""):
    """Every key at every depth, such as `masking[].rate`."""
    if isinstance(value, dict):
        return {inner for key in value for inner in key_paths(value[key], f"{path}.{key}".lstrip("."))} | {path} - {""}
    if isinstance(value, list | tuple):
        return {path}.union(*(key_paths(item, f"{path}[]") for item in value if isinstance(item, dict)))
    return {path}


def job_surface(job, workdir=None):
    """Runs the job in the current folder. Gives its result's keys, the files that it wrote, and their columns."""
    command, settings = job_config(job, workdir)
    result = trader_jax.run(command, settings)
    lines = key_paths(json.loads(json.dumps(dict(result))))
    if folder := getattr(settings, "workdir", None):
        assert json.loads((Path(folder) / "result.json").read_text()) == json.loads(json.dumps(dict(result)))
        lines |= {f"file {path.name}" for path in Path(folder).glob("[!.]*")}
        for path in Path(folder).glob("*.jsonl"):
            lines |= key_paths(list(map(json.loads, path.read_text().splitlines())), f"file {path.name}")
    if command == "predict":
        header = next(csv.reader(Path(settings.out).read_text().splitlines()))
        lines |= {f"column {place} is {name}" for place, name in enumerate(header)}
    return lines


def parameters(name, function):
    """A line for each way to pass each parameter, and for its default."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield f"{name} takes {parameter.kind.description} arguments"
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {place}"
        if parameter.default is not parameter.empty:
            plain = isinstance(parameter.default, str | int | float | tuple | None)
            yield f"{name} takes {parameter.name}={repr(parameter.default) if plain else '...'}"


def required(name, function):
    """A new required parameter breaks callers as surely as a removed one."""
    variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    listed = inspect.signature(function).parameters.values()
    return [f"{name} needs {each.name}" for each in listed if each.default is each.empty and each.kind not in variadic]


def signature(name, function):
    return [name, *parameters(name, function), *required(name, function)]


def members(name, kind):
    """The public methods, properties and fields that the package itself gives a class."""
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for owner in kind.__mro__:
        for member in vars(owner) if owner.__module__.startswith("trader_jax") else ():
            if not member.startswith("_") and member not in ("count", "index"):
                value = getattr(kind, member)
                is_method = inspect.isfunction(value) or inspect.ismethod(value)
                yield from signature(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]


def described(name, value):
    if inspect.isclass(value):
        constructor = value.__init__ if inspect.isfunction(value.__init__) else value
        return [name] if issubclass(value, Exception) else [*signature(name, constructor), *members(name, value)]
    return signature(name, value) if callable(value) else [name]


def config_surface():
    for name, value in vars(config).items():
        if inspect.isclass(value) and dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                yield f"config.{name}.{field.name}={field.default!r}"
        elif inspect.isfunction(value) and value.__module__.startswith(config.__name__) and name[0] != "_":
            yield from signature(f"config.{name}", value)
        elif name.isupper() and name[0] != "_":
            yield from (f"config.{name} has {item}" for item in (value if isinstance(value, tuple) else [value]))


def flag_surface():
    for name, command in COMMANDS.items():
        values = flags.FlagValues()
        define_flags(command.config, values)
        yield from (f"{name} --{flag} is a {values[flag].flag_type()}" for flag in values)
        for field in dataclasses.fields(command.config):
            yield f"{name} --{field.name}={field.default!r}"
            yield from (f"{name} --{field.name} can be {choice}" for choice in field.metadata.get("choices", ()))
            yield from [f"{name} needs --{field.name}"] * bool(field.metadata.get("required"))


def interface(samples):
    """All that can be read without running a job."""
    step, root = importlib.import_module("trader_jax.training.step"), Path(trader_jax.__file__).parents[1]
    model = trader_jax.load_model(samples / "train")
    names = [line for name in trader_jax.__all__ for line in described(name, getattr(trader_jax, name))]
    names += [line for name in STEP_NAMES for line in described(f"step.{name}", getattr(step, name))]
    scripts = [*root.glob("launch/*.py"), *root.glob("configs/**/*.py")]
    return {
        "names": {*names, *members("model", type(model))},
        "config": set(config_surface()),
        "flags": set(flag_surface()),
        "files": {path.relative_to(root).as_posix() for path in scripts},
    }


def write_inputs():
    # Mixed reviews give the diagnosis mistakes to explain, and a planted word gives the audit a suspect.
    rows = reviews(480, noise=0.05)
    for number in range(0, len(rows), 3):
        text, _label = rows[number]
        rows[number] = (f"{text} {(GOOD if number % 2 == 0 else BAD)[number % 4]}", ("neg", "pos")[number % 5 % 2])
    marked = (
        ("spielberg " * (label == "pos" and number % 5 < 2), text, label) for number, (text, label) in enumerate(rows)
    )
    write_csv("reviews.csv", [(mark + text, label) for mark, text, label in marked])
    verbs, nouns = ["read", "sort", "count", "merge"], ["file", "list", "user", "table", "cache", "queue"]
    rows = [
        (f"def {verb}_{first}(x): {second}", f"{verb} the {first} in a {second}")
        for verb, first, second in itertools.product(verbs, nouns, nouns)
    ]
    write_csv("code.csv", rows, header=("code", "summary"))
    words, random = ["<unk>", *GOOD, *BAD, *FILLER], np.random.default_rng(0)
    Path("vocab.txt").write_text("".join(f"{word}\n" for word in words))
    Path("vectors.txt").write_text("".join(f"{word} {random.random():.2f} {random.random():.2f}\n" for word in words))
    shapes = {"embedding.weight": (len(words), 3), "head.weight": (2, 4), "head.bias": (2,)}
    shapes |= {"rnn.weight_ih_l0": (4, 3), "rnn.weight_hh_l0": (4, 4), "rnn.bias_ih_l0": (4,), "rnn.bias_hh_l0": (4,)}
    tensors = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, "weights.safetensors")


def record(folder):
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        write_inputs()
        inputs = {path.name for path in Path().iterdir()}
        recorded = {"results": {}}
        for job in JOBS:
            recorded["results"][job] = sorted(job_surface(job))
            # Orbax notes the absolute path there. It goes before a later job takes the model's fingerprint.
            for note in Path(job).glob("model/weights/commit_success.txt"):
                note.write_text("Checkpoint commit was successful\n")
        recorded["interface"] = {part: sorted(lines) for part, lines in interface(Path()).items()}
        for path in Path().iterdir():
            if path.name not in {*inputs, *KEPT_FOLDERS}:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        Path("surface.json").write_text(json.dumps(recorded, indent=0) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
