"""`grid`: the TRADER paper's experiment over data sets, embeddings, cells and sizes, in shards."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trader_jax.commands.inputs import Inputs
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.base import select
from trader_jax.config.commands import TrainConfig
from trader_jax.config.repair import MethodOptions
from trader_jax.config.training import ADVERSARIAL
from trader_jax.data.splits import fold_rows
from trader_jax.diagnosis.pipeline import diagnose_network
from trader_jax.errors import UserError
from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.rnn import Architecture
from trader_jax.papers.config import GridConfig
from trader_jax.papers.trader import artifact
from trader_jax.papers.trader.selection import RunAccuracies, picked_gains, run_accuracies
from trader_jax.papers.trader.tables import (
    FILES,
    DiagnosisCost,
    GridFindings,
    Setting,
    SettingRuns,
    grid_means,
    paper_tables,
)
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.compare import REFERENCES, Fold, MethodRun, run_or_restore
from trader_jax.repairs.preparation import prepare
from trader_jax.repairs.problem import Problem, StartingPoint
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.progress import Progress, silent, within
from trader_jax.stats.resampling import Resampler
from trader_jax.storage.input_files import InputFiles
from trader_jax.training.plain import TrainingData
from trader_jax.training.results import CommandOutput
from trader_jax.training.tasks.single_label import SingleLabelTask

_TEXT_SETS = {"IMDB": "imdb", "Yelp": "yelp"}
# Settings that only choose the part of the grid to run.
_SELECTING_FLAGS = (
    "datasets",
    "embeddings",
    "cells",
    "sizes",
    "methods",
    "diagnose",
    "pick_on_test",
    "glove",
    "word2vec",
    "shards",
    "shard",
)


def run_grid(job: Job[GridConfig]) -> Result:
    """Runs this shard's part, and then writes the tables from every run that the work folder holds."""
    config = job.config
    if config.shard >= config.shards:
        raise UserError(f"--shard counts from 0, so it must be below --shards={config.shards}.")
    settings = [
        Setting(*each) for each in itertools.product(config.datasets, config.cells, config.sizes, config.embeddings)
    ]
    for setting in settings:
        _check_files(config, setting)
    files = {name: paths for setting in settings for name, paths in _input_files(config, setting).items()}
    input_files = InputFiles(config.workdir, files)
    input_files.check_unchanged()
    work = functools.partial(_grid, config, settings, input_files, job.progress)
    return job.run(work, tables=FILES, free=_SELECTING_FLAGS, shard=config.shard)


def _grid(
    config: GridConfig, settings: list[Setting], input_files: InputFiles, progress: Progress, checkpointer: Checkpointer
) -> CommandOutput[GridFindings]:
    methods = list(dict.fromkeys(["original", *config.methods, *REFERENCES]))
    folds = range(config.folds)
    # Consecutive runs share compiled programs, so a shard takes whole settings.
    in_shard = settings[config.shard :: config.shards]

    @functools.lru_cache(maxsize=1)
    def fold(setting: Setting, number: int) -> Fold:
        title = f"Setting {in_shard.index(setting) + 1} of {len(in_shard)} ({', '.join(map(str, setting))})"
        if config.folds > 1:
            title += f", fold {number + 1}"
        loaded = _fold(config, setting, number, within(progress, title))
        for name in _input_files(config, setting):
            input_files.record(checkpointer, name)
        return loaded

    def measure_once(setting: Setting, number: int, name: str, measure: Callable[[Fold], object]) -> dict[str, Any]:
        return checkpointer.once(setting.run_name(number, name), lambda: vars(measure(fold(setting, number))))

    def runs_of(setting: Setting) -> SettingRuns:
        runs: dict[str, list[MethodRun]] = {name: [] for name in methods}
        diagnoses = []
        searches = []
        for number in folds:
            this_fold = functools.partial(fold, setting, number)
            for name in methods:
                runs[name].append(run_or_restore(checkpointer, setting.run_name(number, name), name, this_fold))
            if config.diagnose:
                diagnoses.append(DiagnosisCost(**measure_once(setting, number, "diagnosis", _diagnosis)))
            if config.pick_on_test:
                searches.append(RunAccuracies(**measure_once(setting, number, "selection", run_accuracies)))
        return SettingRuns(runs, diagnoses, searches)

    def is_finished(setting: Setting) -> bool:
        extras = {"diagnosis": config.diagnose, "selection": config.pick_on_test}
        names = [*methods, *(name for name, is_wanted in extras.items() if is_wanted)]
        return all(checkpointer.get(setting.run_name(number, name)) for number in folds for name in names)

    done: dict[Setting, SettingRuns] = {}
    for _, alike in itertools.groupby(in_shard, key=lambda setting: (setting.dataset, setting.cell)):
        if done:
            # Compiled programs hold memory maps, and those of about 50 settings exceed Linux's limit for a process.
            jax.clear_caches()
        done |= {setting: runs_of(setting) for setting in alike}
    finished = {each: done.get(each) or runs_of(each) for each in settings if each in done or is_finished(each)}
    tables = paper_tables(finished, artifact.read_published(Path(config.data_root) / "trader"))
    searches = [search for runs in finished.values() for search in runs.searches]
    picked = picked_gains(searches) if searches else []
    findings = GridFindings(grid_means(finished, config.folds), len(finished), len(settings), picked)
    return CommandOutput(findings, tables=tables)


def _vectors(config: GridConfig, embedding: str) -> str | None:
    return {"glove": config.glove, "w2v": config.word2vec, "adv": ADVERSARIAL}[embedding]


def _input_files(config: GridConfig, setting: Setting) -> dict[str, list[Path | str]]:
    """The files that a setting's runs depend on: those of its data set, and those of its vectors."""
    if setting.dataset in _TEXT_SETS:
        folder = Path(config.data_root) / _TEXT_SETS[setting.dataset]
        texts = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
        return {setting.dataset: [*texts], setting.embedding: [_vectors(config, setting.embedding) or ""]}
    folder = Path(config.data_root) / "trader" / setting.dataset
    splits = [path for split in ("tra", "val", "test") for path in sorted(folder.glob(f"{split}_*.npy"))]
    embedding = folder / f"embed_{setting.embedding}.npy"
    return {setting.dataset: [*splits], f"{setting.dataset}-{setting.embedding}": [embedding]}


def _check_files(config: GridConfig, setting: Setting) -> None:
    root = Path(config.data_root)
    name = setting.dataset
    path = root / _TEXT_SETS[name] if name in _TEXT_SETS else root / "trader" / name / f"embed_{setting.embedding}.npy"
    if not path.exists():
        raise UserError(f"{path} does not exist. Check --data_root, or leave {name} out of --datasets.")
    if name in _TEXT_SETS and not _vectors(config, setting.embedding):
        raise UserError(
            f"{name} needs a vector file for {setting.embedding}: give --glove and --word2vec, or fewer --embeddings."
        )


def _fold(config: GridConfig, setting: Setting, number: int, progress: Progress) -> Fold:
    """The three small sets come as the authors' token ids and embeddings. IMDB and Yelp come as text, on one split."""
    options = select(config, MethodOptions, seed=config.seed + number)
    if setting.dataset in _TEXT_SETS:
        source = str(Path(config.data_root) / _TEXT_SETS[setting.dataset])
        shape = {"cell": setting.cell, "hidden": setting.hidden, "vectors": _vectors(config, setting.embedding)}
        inputs = Inputs(select(config, TrainConfig, seed=config.seed + number, data=source, **shape))
        task = SingleLabelTask()
        splits = inputs.splitter(task).split(inputs.dataset(task))
        text_problem = prepare(task, inputs.model_spec(), splits.train, splits.validation, options, progress)
        return Fold.of(task.with_metric(options.auto.optimize), text_problem, splits)

    folder = Path(config.data_root) / "trader" / setting.dataset
    train, validation, test = (artifact.read_split(folder, split) for split in ("tra", "val", "test"))
    everything = train + validation + test
    groups = everything.copies()
    test_rows = np.arange(len(everything) - len(test), len(everything))
    if config.folds > 1:
        *rows_of, test_rows = fold_rows(everything.labels, Resampler(groups), config.folds, number, config.seed)
        train, validation, test = map(everything.take, (*rows_of, test_rows))
    table = artifact.read_embedding(folder, setting.embedding)
    architecture = Architecture(Cell(setting.cell), table.shape[1], setting.hidden, int(everything.labels.max()) + 1)
    problem = Problem(StartingPoint(architecture, table), TrainingData(train, validation), options, progress)
    return Fold(problem, test, groups[test_rows].tolist())


def _diagnosis(fold: Fold) -> DiagnosisCost:
    """The diagnosis's cost, and the R² of its two linear models. The first pass compiles, so the second is timed."""
    problem = fold.problem
    options = dataclasses.replace(problem.options.diagnosis, resamples=0)
    network = network_to_repair(problem)
    diagnose_network(options, network, problem.data.validation, silent)
    start = time.perf_counter()
    machines = diagnose_network(options, network, problem.data.validation, silent).machines
    return DiagnosisCost(
        seconds=time.perf_counter() - start,
        trace_megabytes=len(problem.data.validation.tokens) * sum(network.state_blocks.values()) * 4 / 1e6,
        r2_oracle=float(machines.oracle.r2) if machines else None,
        r2_buggy=float(machines.buggy.r2) if machines else None,
        underdetermined=bool(machines.buggy.underdetermined) if machines else None,
    )
