"""Similarities between the numbered rows of a job, computed block by block."""

import abc
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from trader_jax.reference import ridge
from trader_jax.reference.ridge import TILE
from trader_jax.reference.shares import Matrix, SharedMatrix
from trader_jax.runtime.processes import summed

Rows = Int[np.ndarray, " rows"]
Vectors = Float[np.ndarray, "rows dim"]
Block = Float[np.ndarray, "rows others"]

# Rows are streamed in chunks of this size.
CHUNK = 4 * TILE
# A column that more than this share of the rows have is quicker in a dense product than in a sparse one.
_DENSE_SHARE = 0.05


def chunks(count: int, size: int = CHUNK) -> Iterator[slice]:
    for start in range(0, count, size):
        yield slice(start, start + size)


def positions_in(known: Rows, rows: Rows) -> Rows:
    """Where each of `rows` stands in `known`, or -1."""
    table = np.full(max(known.max(initial=0), rows.max(initial=0)) + 1, -1)
    table[known] = np.arange(len(known))
    return table[rows]


class Kernel(abc.ABC):
    """A kernel function, with its inputs for every row."""

    def __init__(self) -> None:
        self._gram_rows = np.zeros(0, int)
        self._gram = np.zeros((0, 0), np.float32)

    @abc.abstractmethod
    def inputs(self, rows: Rows) -> Vectors | sparse.csr_matrix:
        """What `between` takes for these rows."""

    @abc.abstractmethod
    def between(self, left: Vectors | sparse.csr_matrix, right: Vectors | sparse.csr_matrix) -> Block:
        """The kernel's value for each pair of inputs."""

    def similarity(self, left: Vectors | sparse.csr_matrix, right: Vectors | sparse.csr_matrix) -> Block:
        """The same order as by nearness."""
        return self.between(left, right)

    def gram(self, rows: Rows) -> Float[np.ndarray, "rows rows"]:
        """The kernel among these rows. The largest so far is kept, since refits ask for parts of it."""
        if np.array_equal(rows, self._gram_rows):
            return self._gram
        positions = positions_in(self._gram_rows, rows)
        if (positions >= 0).all():
            return self._gram.take(positions, axis=0).take(positions, axis=1)
        inputs = self.inputs(rows)
        gram = self.between(inputs, inputs)
        if len(rows) > len(self._gram_rows):
            self._gram_rows = rows
            self._gram = gram
        return gram


class SparseKernel(Kernel):
    """`1 + (p + p²) / 2`, with `p` the dot product of sparse rows. The square gains 3 points on Banking77."""

    def __init__(self, matrix: Matrix):
        super().__init__()
        self.matrix = matrix

    def inputs(self, rows: Rows) -> sparse.csr_matrix:
        return self.matrix[rows]

    def total(self, own_sums: np.ndarray) -> np.ndarray:
        """A sum over all rows, from that over the `own_part` of the matrix."""
        return summed(own_sums) if isinstance(self.matrix, SharedMatrix) else own_sums

    def between(self, left: sparse.csr_matrix, right: sparse.csr_matrix) -> Block:
        counts = np.bincount(right.indices, minlength=right.shape[1])
        is_common = counts > max(_DENSE_SHARE * right.shape[0], 20)
        common = np.flatnonzero(is_common)
        width = ridge.padded_size(len(common))
        dense_right = ridge.padded(right[:, common].toarray(), right.shape[0], width)
        dense_left = dense_right if left is right else ridge.padded(left[:, common].toarray(), left.shape[0], width)
        block = _tiled(ridge.products, dense_left, dense_right)
        rare = np.flatnonzero((counts > 0) & ~is_common)
        rare_left = left[:, rare]
        rare_right = right[:, rare].T.tocsr()
        for chunk in chunks(left.shape[0], TILE):
            products = block[chunk] + (rare_left[chunk] @ rare_right).toarray()
            block[chunk] = 1 + (products + products**2) / 2
        return block


class GaussianKernel(Kernel):
    """`exp(-distance² / 2)` of dense vectors. They are made on demand, since a pair's are large."""

    def __init__(self, vectors: Callable[[Rows], Vectors]):
        super().__init__()
        self._vectors = vectors

    def inputs(self, rows: Rows) -> Vectors:
        return self._vectors(rows)

    def between(self, left: Vectors, right: Vectors) -> Block:
        return _tiled(ridge.gaussian_kernel, left, right)


class LinearKernel(Kernel):
    """The dot product of `(matrix - mean) / scale`, plus one for an intercept."""

    def __init__(self, matrix: Vectors, mean: Float[np.ndarray, " dim"], scale: float):
        super().__init__()
        self.matrix = matrix
        self.mean = mean
        self.scale = scale

    def inputs(self, rows: Rows) -> Vectors:
        scaled = (self.matrix[rows] - self.mean) / self.scale
        return np.hstack([scaled, np.ones((len(rows), 1))], dtype=np.float32)

    def between(self, left: Vectors, right: Vectors) -> Block:
        return _tiled(ridge.products, left, right)

    def similarity(self, left: Vectors, right: Vectors) -> Block:
        return _tiled(ridge.gaussian_kernel, left, right)


def _tiled(function: Callable[[Array, Array], Array], left: Vectors, right: Vectors) -> Block:
    """Tiles of one shape need one compilation, and a symmetric block needs only half of them."""
    is_symmetric = left is right
    block = np.empty((len(left), len(right)), np.float32)
    right_tiles = [(columns, _tile(right[columns])) for columns in chunks(len(right), TILE)]
    for rows in chunks(len(left), TILE):
        left_tile = _tile(left[rows])
        for columns, right_tile in right_tiles:
            if is_symmetric and columns.start > rows.start:
                break
            height, width = block[rows, columns].shape
            values = np.asarray(function(left_tile, right_tile))[:height, :width]
            block[rows, columns] = values
            if is_symmetric:
                block[columns, rows] = values.T
    return block


def _tile(vectors: Vectors) -> Float[Array, "tile dim"]:
    return jax.device_put(ridge.padded(vectors, TILE, vectors.shape[1]))
