"""`inspect`: how the data is read. What would stop training is a note here, not an error.

It imports no model and no task, so that the command line answers without loading JAX.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trader_jax.config.base import Config, select
from trader_jax.config.data import ColumnOptions, ReadOptions
from trader_jax.config.training import ADVERSARIAL
from trader_jax.data.dataset import UNSPLIT, Dataset
from trader_jax.data.embedding import VectorFacts, build_embedding
from trader_jax.data.facts import DataFacts
from trader_jax.data.label_cells import ContinuousLabels
from trader_jax.data.labelling import conflicting_rows, text_dataset
from trader_jax.data.readers.sources import read_data
from trader_jax.data.splits import Splitter
from trader_jax.errors import UserError
from trader_jax.serial import FLAT, to_json

if TYPE_CHECKING:
    from trader_jax.commands.job import Job
    from trader_jax.commands.result import Result


@dataclasses.dataclass(frozen=True)
class Inspection:
    """How the data is read.

    `conflicting_texts` stand under more than one label. `shared_texts` counts, for each pair of given splits, the rows
    of the second whose text is in the first.
    """

    data: DataFacts = dataclasses.field(metadata=FLAT)
    given_splits: Mapping[str, int]
    repeated_texts: int
    conflicting_texts: int
    shared_texts: Mapping[str, int]
    splits: Mapping[str, int] | None
    notes: Sequence[str]
    vectors: VectorFacts | None = None


def run_inspect(job: "Job[Config]") -> "Result":
    from trader_jax.commands.result import Result

    return Result(inspect_data(job.config))


def inspect_data(config: Config) -> dict[str, Any]:
    """An `Inspection` as JSON."""
    columns = select(config, ColumnOptions)
    expected = filter(None, [columns.text_column, columns.pair_column, columns.label_column])
    source = read_data(config.data, config.validation_data, config.test_data, select(config, ReadOptions), [*expected])
    is_regression = False
    try:
        data = text_dataset(source, columns)
    except ContinuousLabels as continuous:
        is_regression = True
        data = text_dataset(source, columns, numbers=True).with_notes(str(continuous))
    try:
        splits = Splitter(config.seed, config.allow_seen, protect_test=is_regression).split(data)
        sizes = splits.sizes()
        notes = list(splits.notes)
    except UserError as problem:
        sizes = None
        notes = [*data.reading.notes, f"This cannot be trained on as it is. {problem}"]
    vectors = None
    if config.vectors and config.vectors != ADVERSARIAL:
        from trader_jax.models.convert.vectors import open_vectors

        _, _, vectors, warnings = build_embedding(open_vectors(config.vectors), data.texts, 1, config.seed)
        notes += warnings
    repeated = len(data) - len(np.unique(data.fingerprints))
    conflicting = len(np.unique(data.fingerprints[conflicting_rows(data)]))
    facts = DataFacts.of(data)
    shared = shared_texts(data)
    return to_json(Inspection(facts, data.split_sizes(), repeated, conflicting, shared, sizes, notes, vectors))


def shared_texts(data: Dataset) -> dict[str, int]:
    texts = {split: data.fingerprints[data.splits == split] for split in data.split_sizes()}
    return {
        f"{'train' if first == UNSPLIT else first}/{second}": int(np.isin(texts[second], texts[first]).sum())
        for first, second in itertools.combinations(texts, 2)
    }
