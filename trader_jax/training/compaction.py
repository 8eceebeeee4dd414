"""Training on an embedding table cut down to the words in use.

Adam never moves a row whose gradient was always zero, so the result is exact and other words cost nothing.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from trader_jax.data.batching import Packing
from trader_jax.data.corpus import Batch, Corpus, blocks, packed
from trader_jax.models.networks.table import Drop, Ids, Lengths, TableModel, Vectors, check_ids, keep_all
from trader_jax.training.loop import Fitted, TrainingRun
from trader_jax.training.step import Objective


class PerWord(NamedTuple):
    """Marks an array in an objective that is indexed by word, and so has to be compacted with the table."""

    values: Shaped[np.ndarray, "words ..."]


@dataclasses.dataclass(frozen=True, eq=False)
class Compaction:
    """Maps a network, its texts and its loss to a table of only some words, and back.

    Attributes:
        words: The sorted ids of the words that are kept.
        may_read_ids: Whether the network may read token ids, to find its separator for example. It is then still
            given the original ones.
    """

    words: Int[np.ndarray, " kept"]
    may_read_ids: bool = False

    @classmethod
    def of(cls, corpora: Sequence[Corpus], table_size: int, may_read_ids: bool = False) -> "Compaction":
        used = np.zeros(table_size, bool)
        # Batches are padded with id 0, and such a model may see its padding.
        used[0] = may_read_ids
        for corpus in corpora:
            check_ids(corpus.tokens, table_size)
            used[corpus.used_ids()] = True
        return cls(np.flatnonzero(used), may_read_ids)

    @property
    def rows(self) -> int:
        """The small table's size, rounded up so that folds of one data set share their compiled programs."""
        unit = max(1024, 1 << max(len(self.words).bit_length() - 3, 0))
        return max(1, -(-len(self.words) // unit)) * unit

    def corpus(self, corpus: Corpus) -> Corpus:
        places = np.zeros(self.words.max(initial=0) + 1, np.int32)
        places[self.words] = np.arange(len(self.words))
        return dataclasses.replace(corpus, tokens=packed(places[block] for block in blocks(corpus.tokens)))

    def select(self, per_word: np.ndarray) -> np.ndarray:
        """The kept rows of any array that is indexed by word."""
        small = np.zeros((self.rows, *per_word.shape[1:]), per_word.dtype)
        small[: len(self.words)] = per_word[self.words]
        return small

    def shrink(self, model: TableModel) -> TableModel:
        return model.with_table(self.select(np.asarray(model.table[...])))

    def objective(self, objective: PyTree) -> PyTree:
        def compact(leaf: object) -> object:
            return PerWord(self.select(leaf.values)) if isinstance(leaf, PerWord) else leaf

        objective = jax.tree.map(compact, objective, is_leaf=lambda leaf: isinstance(leaf, PerWord))
        if not self.may_read_ids:
            return objective
        return _OnOriginalIds(objective, np.pad(self.words, (0, self.rows - len(self.words))).astype(np.int32))

    def restore(self, small: TableModel, full: TableModel) -> TableModel:
        """The small model's network, and `full`'s table with the kept words taken from the small one."""
        table = np.array(full.table[...])
        table[self.words] = np.asarray(small.table[...])[: len(self.words)]
        return small.with_table(table)

    def shrink_runs(self, runs: Sequence[TrainingRun]) -> list[TrainingRun]:
        """The same training on the small table. A run's validation metric (`judge`) still gets the whole table."""
        small = {corpus: self.corpus(corpus) for corpus in {run.corpus for run in runs}}

        def compacted(run: TrainingRun) -> TrainingRun:
            judge = run.judge
            return dataclasses.replace(
                run,
                params=self.shrink(run.params),
                objective=self.objective(run.objective),
                corpus=small[run.corpus],
                judge=None if judge is None else lambda model: judge(self.restore(model, run.params)),
            )

        return list(map(compacted, runs))

    def restore_results(self, results: Sequence[Fitted], runs: Sequence[TrainingRun]) -> list[Fitted]:
        """What was fitted on the small table, with each run's whole table. A frozen one is not copied."""
        restored = []
        for result, run in zip(results, runs, strict=True):
            if run.optimizer.table_rate is None:
                network = result.params.with_table(run.params.table[...])
            else:
                network = self.restore(result.params, run.params)
            restored.append(result._replace(params=network))
        return restored


class _Renumbered(TableModel):
    """A model with a small table, which takes that table's row numbers and hands its layers the original ids."""

    def __init__(self, table: Float[Array, "rows dim"], model: TableModel, original_ids: Callable[[Ids], Ids]):
        self.table = nnx.Param(table)
        self.layers = model.with_table(jax.lax.stop_gradient(table))
        self.original_ids = original_ids

    def read(
        self, vectors: Vectors, ids: Ids, lengths: Lengths, drop: Drop = keep_all
    ) -> Float[Array, "batch classes"]:
        return self.layers.read(vectors, self.original_ids(ids), lengths, drop)

    def packed(self, packing: Packing) -> "_Renumbered | None":
        layers = self.layers.packed(packing)
        return None if layers is None else _Renumbered(self.table[...], layers, self.original_ids)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _OnOriginalIds:
    objective: Objective
    ids: Int[np.ndarray, " rows"]

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.objective(_Renumbered(model.table[...], model, lambda rows: self.ids[rows]), batch, key)
