"""Training on a table cut down to the words in use.

Adam never moves a row whose gradient was always zero, so the result is exact and other words cost nothing.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree, Shaped

from trader_jax.networks.rnn import RNNClassifier
from trader_jax.networks.table import check_ids
from trader_jax.training.corpus import Corpus
from trader_jax.training.spill import blocks, packed


class PerWord(NamedTuple):
    """Marks an array in an objective that is indexed by word, and so has to be compacted with the table."""

    values: Shaped[np.ndarray, "words ..."]


@dataclasses.dataclass(frozen=True, eq=False)
class Compaction:
    """The sorted ids of the words that are kept."""

    words: Int[np.ndarray, " kept"]

    @classmethod
    def of(cls, corpora: Sequence[Corpus], table_size: int) -> "Compaction":
        used = np.zeros(table_size, bool)
        for corpus in corpora:
            check_ids(corpus.tokens, table_size)
            used[corpus.used_ids()] = True
        return cls(np.flatnonzero(used))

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

    def shrink(self, model: RNNClassifier) -> RNNClassifier:
        return model.with_table(self.select(np.asarray(model.table[...])))

    def objective(self, objective: PyTree) -> PyTree:
        def compact(leaf: object) -> object:
            return PerWord(self.select(leaf.values)) if isinstance(leaf, PerWord) else leaf

        return jax.tree.map(compact, objective, is_leaf=lambda leaf: isinstance(leaf, PerWord))

    def restore(self, small: RNNClassifier, full: RNNClassifier) -> RNNClassifier:
        """The small model's network, and `full`'s table with the kept words taken from the small one."""
        table = np.array(full.table[...])
        table[self.words] = np.asarray(small.table[...])[: len(self.words)]
        return small.with_table(jnp.asarray(table))
