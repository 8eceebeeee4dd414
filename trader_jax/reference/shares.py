"""A sparse matrix whose rows are dealt out among the processes of a job on several hosts."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from trader_jax.runtime.processes import gathered_unequal, process_count, process_index

# Fewer rows are solved exactly, which needs them all in one place, and takes more memory than they do.
FEWEST_SHARED_ROWS = 8192


@dataclasses.dataclass(frozen=True, eq=False)
class SharedMatrix:
    """Each row is held by one process. `matrix[rows]` collects rows from all, so every process must ask for the same.

    Attributes:
        own: This process's rows, in their order.
        is_own: Which rows of the whole matrix those are.
    """

    own: sparse.csr_matrix
    is_own: Bool[np.ndarray, " rows"]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.is_own), self.own.shape[1]

    def own_part(self, rows: Int[np.ndarray, " rows"]) -> tuple[Int[np.ndarray, " own"], sparse.csr_matrix]:
        """The positions among `rows` of those that this process holds, and those rows."""
        positions = np.flatnonzero(self.is_own[rows])
        return positions, self.own[np.cumsum(self.is_own)[rows[positions]] - 1]

    def __getitem__(self, rows: Int[np.ndarray, " rows"]) -> sparse.csr_matrix:
        positions, part = self.own_part(np.asarray(rows))
        # The types must be the same in every process.
        arrays = (positions, np.diff(part.indptr).astype(np.int32), part.indices.astype(np.int32), part.data)
        positions, lengths, columns, values = (np.concatenate(gathered_unequal(array)) for array in arrays)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return sparse.csr_matrix((values, columns, starts), (len(positions), self.shape[1]))[np.argsort(positions)]


Matrix: TypeAlias = sparse.csr_matrix | SharedMatrix


def own_rows(count: int) -> Bool[np.ndarray, " rows"] | None:
    """Which of so many rows this process is to hold. None if every process holds them all."""
    if process_count() == 1 or count < FEWEST_SHARED_ROWS:
        return None
    return np.arange(count) % process_count() == process_index()


def own_part(matrix: Matrix, rows: Int[np.ndarray, " rows"]) -> tuple[Int[np.ndarray, " own"], sparse.csr_matrix]:
    """As `SharedMatrix.own_part`. Of a whole matrix, every row is this process's own."""
    return matrix.own_part(rows) if isinstance(matrix, SharedMatrix) else (np.arange(len(rows)), matrix[rows])


def row_by_row(function: Callable[..., sparse.csr_matrix], *matrices: Matrix) -> Matrix:
    """Applies a function that treats each row by itself, to matrices that are dealt out alike."""
    if isinstance(matrices[0], SharedMatrix):
        return SharedMatrix(function(*(matrix.own for matrix in matrices)), matrices[0].is_own)
    return function(*matrices)


def appended(matrix: Matrix, more: sparse.csr_matrix) -> Matrix:
    """The matrix with further rows, which every process gives."""
    if not isinstance(matrix, SharedMatrix):
        return sparse.vstack([matrix, more], "csr")
    is_own = np.arange(more.shape[0]) % process_count() == process_index()
    return SharedMatrix(sparse.vstack([matrix.own, more[is_own]], "csr"), np.concatenate([matrix.is_own, is_own]))


def reordered(matrix: Matrix, rows: Int[np.ndarray, " rows"]) -> Matrix:
    """These rows of the matrix. Each stays with the process that holds it."""
    if isinstance(matrix, SharedMatrix):
        return SharedMatrix(matrix.own_part(rows)[1], matrix.is_own[rows])
    return matrix[rows]
