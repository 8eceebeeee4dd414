"""`compare`: methods by folds by seeds, paired on the same folds."""

import dataclasses
import functools
import itertools
from typing import Any

from trader_jax.config import CompareConfig
from trader_jax.data.examples import Labelled, read_labelled
from trader_jax.data.groups import related_groups
from trader_jax.data.splits import Splits, check_classes, make_splits
from trader_jax.io.checkpoints import Checkpoints
from trader_jax.io.opening import load_model
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.folds import REFERENCES, Fold, Run, fold_rows, method_table, run_method
from trader_jax.jobs.preparation import data_facts, prepare
from trader_jax.models.text_model import TextModel
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress, silent


def compare(config: CompareConfig, progress: Progress = silent) -> Result:
    """Run again with more methods or seeds, it does only what is missing."""
    with Workdir("compare", config) as work:
        data, given = read_labelled(config), load_model(config.model) if config.model else None
        work.claim(data.contents(), free=("methods", "seeds"))
        return work.finish(_compare(config, data, given, progress, work.checkpoints))


def _compare(
    config: CompareConfig, data: Labelled, given: TextModel | None, progress: Progress, checkpoints: Checkpoints
) -> Result:
    folds = 1 if given or config.test_data or config.validation_data else config.folds
    notes = list(data.notes)
    if folds == 1:
        notes = list(_splits(config, data, given, 1, 0, 0).notes)
        notes += ["A given model or held-out file fixes the splits, so there is one fold."] * (config.folds > 1)
    elif len(data.parts) > 1:
        notes.append("The data's own splits were pooled and dealt into folds. --folds=1 keeps them.")

    names = list(dict.fromkeys(["original", *config.methods, *REFERENCES]))
    runs: dict[str, list[Run]] = {name: [] for name in names}
    for repeat, number in itertools.product(range(config.seeds), range(folds)):

        def staged(stage: str, total: int, place: str = f"Seed {repeat + 1}, fold {number + 1}") -> Any:
            return progress(f"{place}: {stage}", total)

        fold = functools.cache(
            functools.partial(_fold, config, data, given, folds, number, repeat, staged, checkpoints)
        )
        for name in names:
            runs[name].append(checkpoints.once(f"{repeat}-{number}-{name}", lambda: run_method(name, fold())))  # noqa: B023
        if fold.cache_info().currsize:
            checkpoints.drop_arrays()

    result = {"methods": method_table(runs, folds), "folds": folds, "seeds": config.seeds}
    facts = {"config": dataclasses.asdict(config), "data": data_facts(data), "notes": notes}
    return result | facts


def _splits(
    config: CompareConfig, data: Labelled, given: TextModel | None, folds: int, number: int, repeat: int
) -> Splits:
    if folds == 1:
        return make_splits(data, config.seed, record=given.record if given else None, allow_seen=config.allow_seen)
    rows = data.rows
    check_classes(rows, data, 3)
    parts = fold_rows([row.label for row in rows], related_groups(rows), folds, number, config.seed + repeat)
    train, validation, test = ([rows[row] for row in part] for part in parts)
    return Splits(train, validation, test)


def _fold(
    config: CompareConfig,
    data: Labelled,
    given: TextModel | None,
    folds: int,
    number: int,
    repeat: int,
    progress: Progress,
    memory: Memory,
) -> Fold:
    splits = _splits(config, data, given, folds, number, repeat)
    seeded = dataclasses.replace(config, seed=(config.seed + repeat * folds + number) % 2**31)
    prepared = prepare(seeded, data, progress, memory, given, splits)
    return Fold(prepared.problem, prepared.reader.corpus(splits.test), [row.fingerprint for row in splits.test])
