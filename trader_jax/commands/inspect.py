"""`inspect`: how the data is read. What would stop training is a note here, not an error."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import InspectConfig
from trader_jax.data.dataset import UNSPLIT, Dataset
from trader_jax.data.embedding import VectorFacts, build_embedding
from trader_jax.data.label_cells import ContinuousLabels
from trader_jax.data.labelling import conflicting_rows
from trader_jax.errors import UserError
from trader_jax.serial import FLAT, to_json
from trader_jax.training.results import DataFacts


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


def run_inspect(job: Job[InspectConfig]) -> Result:
    try:
        task, data = job.task_and_data()
    except ContinuousLabels as continuous:
        task, data = job.task_and_data("regressor")
        data = data.with_notes(str(continuous))
    try:
        splits = job.splitter(task).split(data)
        sizes = splits.sizes()
        notes = list(splits.notes)
    except UserError as problem:
        sizes = None
        notes = [*data.reading.notes, f"This cannot be trained on as it is. {problem}"]
    vectors = None
    if source := job.model_spec().vectors:
        _, _, vectors, warnings = build_embedding(source, data.texts, 1, job.config.seed)
        notes += warnings
    repeated = len(data) - len(np.unique(data.fingerprints))
    conflicting = len(np.unique(data.fingerprints[conflicting_rows(data)]))
    facts = DataFacts.of(data)
    shared = shared_texts(data)
    return Result(to_json(Inspection(facts, data.split_sizes(), repeated, conflicting, shared, sizes, notes, vectors)))


def shared_texts(data: Dataset) -> dict[str, int]:
    texts = {split: data.fingerprints[data.splits == split] for split in data.split_sizes()}
    return {
        f"{'train' if first == UNSPLIT else first}/{second}": int(np.isin(texts[second], texts[first]).sum())
        for first, second in itertools.combinations(texts, 2)
    }
