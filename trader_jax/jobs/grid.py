"""`grid`: the TRADER paper's experiment over data sets, embeddings, cells and sizes, in shards."""

import dataclasses
import functools
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

from trader_jax.config import ADVERSARIAL, DataOptions, GridConfig, MethodOptions, TrainConfig, convert
from trader_jax.data.examples import read_labelled
from trader_jax.errors import UserError
from trader_jax.io import artifact
from trader_jax.io.files import write_text
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.folds import REFERENCES, Fold, fold_rows, run_method
from trader_jax.jobs.preparation import prepare
from trader_jax.networks.cells import Cell
from trader_jax.networks.rnn import Architecture
from trader_jax.papers.trader.tables import Setting, grid_tables
from trader_jax.remedies.problem import Problem, diagnose_with
from trader_jax.training.memory import FORGETFUL
from trader_jax.training.progress import Progress, silent

_TEXT_SETS = {"IMDB": "imdb", "Yelp": "yelp"}
# Settings that only choose the part of the grid to run.
_PARTS = ("datasets", "embeddings", "cells", "sizes", "methods", "diagnose", "glove", "word2vec", "shards", "shard")


def grid(config: GridConfig, progress: Progress = silent) -> Result:
    """Runs this shard's part, and then writes the tables from every run that the work folder holds."""
    with Workdir("grid", config) as work:
        return work.finish(_grid(config, work, progress))


def _grid(config: GridConfig, work: Workdir, progress: Progress) -> Result:
    if config.shard >= config.shards:
        raise UserError(f"--shard counts from 0, so it must be below --shards={config.shards}.")
    settings = [
        Setting(*each) for each in itertools.product(config.datasets, config.cells, config.sizes, config.embeddings)
    ]
    for setting in settings:
        _check_files(config, setting)
    work.claim(free=_PARTS, shard=config.shard)
    checkpoints = work.checkpoints
    names = list(dict.fromkeys(["original", *config.methods, *REFERENCES, *["diagnosis"] * config.diagnose]))

    # Neighbours in this order share compiled programs, so a shard takes whole settings.
    own = settings[config.shard :: config.shards]
    advance = progress("Folds", max(len(own) * config.folds, 1))
    for setting, number in itertools.product(own, range(config.folds)):
        fold = functools.cache(functools.partial(_fold, config, setting, number))
        for name in names:
            run = _diagnosis if name == "diagnosis" else functools.partial(run_method, name)
            checkpoints.once(setting.run_name(number, name), lambda: run(fold()))  # noqa: B023
        advance(1)

    finished = {}
    for setting in settings:
        runs = {
            name: [checkpoints.get(setting.run_name(number, name)) for number in range(config.folds)] for name in names
        }
        if all(map(all, runs.values())):
            finished[setting] = runs
    result, files = grid_tables(finished, config.folds, artifact.read_published(Path(config.data_root) / "trader"))
    for name, text in files.items():
        write_text(Path(config.workdir).expanduser() / name, text)
    facts = {"finished": len(finished), "settings": len(settings), "notes": []}
    return result | facts | {"config": dataclasses.asdict(config)}


def _vectors(config: GridConfig, embedding: str) -> str | None:
    return {"glove": config.glove, "w2v": config.word2vec, "adv": ADVERSARIAL}[embedding]


def _check_files(config: GridConfig, setting: Setting) -> None:
    root, name = Path(config.data_root), setting.dataset
    path = root / _TEXT_SETS[name] if name in _TEXT_SETS else root / "trader" / name / f"embed_{setting.embedding}.npy"
    if not path.exists():
        raise UserError(f"{path} does not exist. Check --data_root, or leave {name} out of --datasets.")
    if name in _TEXT_SETS and not _vectors(config, setting.embedding):
        raise UserError(
            f"{name} needs a vector file for {setting.embedding}: give --glove and --word2vec, or fewer --embeddings."
        )


def _fold(config: GridConfig, setting: Setting, number: int) -> Fold:
    """The three small sets come as the authors' ids and tables. IMDB and Yelp come as text, on one split."""
    options = convert(config, MethodOptions, seed=config.seed + number)
    if setting.dataset in _TEXT_SETS:
        source = str(Path(config.data_root) / _TEXT_SETS[setting.dataset])
        shape = {"cell": setting.cell, "hidden": setting.hidden, "vectors": _vectors(config, setting.embedding)}
        prepared = prepare(
            convert(options, TrainConfig, data=source, **shape),
            read_labelled(DataOptions(data=source)),
            silent,
            FORGETFUL,
        )
        rows = prepared.splits.test
        return Fold(
            dataclasses.replace(prepared.problem, options=options),
            prepared.reader.corpus(rows),
            [row.fingerprint for row in rows],
        )

    folder = Path(config.data_root) / "trader" / setting.dataset
    train, validation, test = (artifact.read_split(folder, split) for split in ("tra", "val", "test"))
    everything = train + validation + test
    groups = everything.copies()
    test_rows = np.arange(len(everything) - len(test), len(everything))
    if config.folds > 1:
        *rows_of, test_rows = fold_rows(everything.labels, groups, config.folds, number, config.seed)
        train, validation, test = map(everything.take, (*rows_of, test_rows))
    table = artifact.read_embedding(folder, setting.embedding)
    architecture = Architecture(Cell(setting.cell), table.shape[1], setting.hidden, int(everything.labels.max()) + 1)
    return Fold(Problem(architecture, table, train, validation, options), test, groups[test_rows].tolist())


def _diagnosis(fold: Fold) -> dict[str, Any]:
    """The machines' fit and the analysis's cost. The first pass compiles, so the second is timed."""
    problem = fold.problem
    options = dataclasses.replace(problem.options, resamples=0)
    diagnose_with(options, problem.model, problem.validation, silent)
    start = time.perf_counter()
    machines = diagnose_with(options, problem.model, problem.validation, silent).machines
    return {
        "seconds": time.perf_counter() - start,
        "trace_megabytes": len(problem.validation.tokens) * problem.architecture.state_size * 4 / 1e6,
        "r2_oracle": machines.oracle.r2 if machines else None,
        "r2_buggy": machines.buggy.r2 if machines else None,
        "underdetermined": machines.buggy.underdetermined if machines else None,
    }
