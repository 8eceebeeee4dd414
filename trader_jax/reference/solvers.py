"""Ridge regression on one kernel, with answers for training rows that leave out the row's whole group.

All three solvers minimise `sum(weight * (target - f(row))²) + penalty * |f|²`. The exact one costs the cube of the
rows, and the other two are linear in them. On several hosts, each process takes those two's sums over its share of the
rows, and they are added up.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg, sparse

from trader_jax.reference import ridge
from trader_jax.reference.expansions import KernelExpansion, LinearExpansion, Scores
from trader_jax.reference.kernels import CHUNK, Kernel, LinearKernel, Rows, SparseKernel, Vectors, chunks, positions_in
from trader_jax.reference.shares import own_part
from trader_jax.runtime.processes import process_count, process_index, summed

# Up to so many rows are solved exactly. Their Gram matrix takes 150 MB.
EXACT_ROWS = 6144
# The rows that span Nystrom's approximation.
LANDMARKS = 2048
# Conjugate gradients cost the same again for every class, so with more than these, n-grams use landmarks too.
_ITERATIVE_CLASSES = 160
_FOLDS = 5
# In float32, later residuals lose their orthogonality to the first ones, which span the largest eigenvalues. Restoring
# it saves iterations, and keeps the order of a sum, as over several hosts, from moving the result.
_KEPT_RESIDUALS = 8
# Keeps the landmarks' Gram matrix positive definite in float32.
_JITTER = 1e-3


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows of a fit, each with its 0/1 targets, its weight above zero, and its group's number."""

    rows: Rows
    targets: sparse.csr_matrix
    weights: Float[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def classes(self) -> int:
        return self.targets.shape[1]

    def take(self, positions: Rows) -> "TrainingRows":
        return TrainingRows(
            self.rows[positions], self.targets[positions], self.weights[positions], self.groups[positions]
        )

    def sample(self, count: int) -> Rows:
        """The positions of at most `count` rows, drawn group by group unless a group would fill much of the sample."""
        random = np.random.default_rng(0)
        sizes = np.bincount(self.groups)
        if sizes.max() > count / 20:
            return np.sort(random.permutation(len(self))[:count])
        return np.sort(np.argsort(random.permutation(len(sizes))[self.groups], kind="stable")[:count])


class ExactSolver:
    """Kernel ridge regression in its dual form, by one Cholesky factorisation.

    Args:
        earlier: A fit whose work is reused if this one only has other labels, or lacks a few of its rows.
    """

    def __init__(self, kernel: Kernel, training: TrainingRows, penalty: float, earlier: "Solver | None" = None):
        self.kernel = kernel
        self.training = training
        self._penalty = penalty
        self._factor: Float[Array, "size size"] | None = None
        self._root: Float[np.ndarray, "training training"] | None = None
        if isinstance(earlier, ExactSolver) and earlier._covers(self):
            self.coefficients = earlier._coefficients_for(training)
            if np.array_equal(training.rows, earlier.training.rows):
                self._root = earlier._root
        else:
            self._factor = self._factorize()
            self.coefficients = _solve(self._factor, training.targets.toarray())

    def scores(self, kernel: Kernel, rows: Rows) -> Scores:
        """The answers for rows of `kernel`, which may belong to other texts than the training rows do."""
        return self.expansion().scores(kernel, rows)

    def expansion(self) -> KernelExpansion:
        """The fit, without what only refits and leave-one-out answers need."""
        return KernelExpansion(self.kernel.inputs(self.training.rows), self.coefficients)

    def left_out(self, positions: Rows) -> Scores:
        """The answers for training rows, each as if its group had not been trained on."""
        return self._left_out[positions]

    def label_weights(self, kernel: Kernel, rows: Rows) -> Float[np.ndarray, "rows training"]:
        """What each training row adds to the score of its own class, for each of these rows."""
        block = kernel.between(kernel.inputs(rows), self.kernel.inputs(self.training.rows))
        root = self._inverse_root()
        return block @ root @ root.T

    def _factorize(self) -> Float[Array, "size size"]:
        size = ridge.padded_size(len(self.training))
        penalties = np.ones(size, np.float32)
        penalties[: len(self.training)] = self._penalty / self.training.weights
        return ridge.factorize(ridge.padded(self.kernel.gram(self.training.rows), size, size), penalties)

    def _inverse_root(self) -> Float[np.ndarray, "training training"]:
        """`R`, where `R Rᵀ` is the inverse of the penalised Gram matrix. It takes the factor's place in memory."""
        if self._root is None:
            factor = self._factorize() if self._factor is None else self._factor
            self._root = np.asarray(ridge.inverse_root(factor))[: len(self.training), : len(self.training)]
            self._factor = None
        return self._root

    def _covers(self, other: "ExactSolver") -> bool:
        """Whether `_coefficients_for` can fit the other's rows, and more quickly than a factorisation."""
        if self._root is None or other.kernel is not self.kernel or other._penalty != self._penalty:
            return False
        positions = positions_in(self.training.rows, other.training.rows)
        if len(positions) < 0.75 * len(self.training) or (positions < 0).any():
            return False
        return np.array_equal(self.training.weights[positions], other.training.weights)

    def _coefficients_for(self, part: TrainingRows) -> Scores:
        """Solves with the whole inverse, under the constraint that the absent rows' coefficients are zero."""
        root = self._inverse_root()
        positions = positions_in(self.training.rows, part.rows)
        targets = np.zeros((len(root), part.classes), np.float32)
        targets[positions] = part.targets.toarray()
        whitened = root.T @ targets
        absent = np.delete(root, positions, axis=0).astype(np.float64)
        whitened -= absent.T @ np.linalg.solve(absent @ absent.T, absent @ whitened)
        return (root @ whitened)[positions]

    @functools.cached_property
    def _left_out(self) -> Scores:
        # With G the inverse of the penalised Gram matrix, a group's residuals r solve G[group, group] r = coefficients.
        root = self._inverse_root()
        scores = self.training.targets.toarray()
        for members in _equal_sized_groups(self.training.groups, np.arange(len(self.training))):
            vectors = root[members].astype(np.float64)
            scores[members] -= np.linalg.solve(vectors @ vectors.swapaxes(1, 2), self.coefficients[members])
        return scores


class PrimalSolver:
    """Ridge regression on explicit features, from sums that are streamed over the rows.

    A linear kernel's features are its inputs, so the fit is exact. Any other kernel gets Nystrom's features.
    """

    def __init__(self, kernel: Kernel, training: TrainingRows, penalty: float, landmarks: int = LANDMARKS):
        self.kernel = kernel
        self.training = training
        self._landmarks = None
        if not isinstance(kernel, LinearKernel):
            chosen = np.random.default_rng(0).permutation(training.rows)[:landmarks]
            self._landmarks = kernel.inputs(chosen)
            size = ridge.padded_size(len(chosen))
            gram = ridge.padded(kernel.between(self._landmarks, self._landmarks), size, size)
            self._landmark_factor = ridge.factorize(gram, np.full(size, _JITTER, np.float32))

        width = self._features(kernel, kernel.inputs(training.rows[:1])).shape[1]
        covariance = np.zeros((width, width))
        moments = np.zeros((training.classes, width), np.float32)
        for number, chunk in enumerate(chunks(len(training))):
            # Every process has to ask for the inputs, which may be dealt out among them.
            inputs = kernel.inputs(training.rows[chunk])
            if number % process_count() != process_index():
                continue
            features = self._features(kernel, inputs)
            weighted = features * training.weights[chunk, None]
            length = ridge.padded_size(len(features))
            covariance += ridge.products(
                ridge.padded(weighted.T, width, length), ridge.padded(features.T, width, length)
            )
            moments += training.targets[chunk].T @ weighted
        self._factor = ridge.factorize(summed(covariance).astype(np.float32), np.full(width, penalty, np.float32))
        self.coefficients = _solve(self._factor, summed(moments).T)

    def scores(self, kernel: Kernel, rows: Rows) -> Scores:
        inputs = (kernel.inputs(rows[chunk]) for chunk in chunks(len(rows)))
        return np.concatenate([self._features(kernel, some) @ self.coefficients for some in inputs])

    def expansion(self) -> KernelExpansion:
        """The whitening of Nystrom's features is folded into the coefficients."""
        assert self._landmarks is not None, "A linear kernel's fit is read with `linear_head`."
        factor = np.asarray(self._landmark_factor, np.float64)
        coefficients = linalg.solve_triangular(factor, self.coefficients, trans="T", lower=True)
        return KernelExpansion(self._landmarks, coefficients[: self._landmarks.shape[0]].astype(np.float32))

    def left_out(self, positions: Rows) -> Scores:
        wanted, order = np.unique(positions, return_inverse=True)
        scores = np.empty((len(wanted), self.training.classes), np.float32)
        for members in _equal_sized_groups(self.training.groups, wanted):
            part = self.training.take(members.ravel())
            features = self._features(self.kernel, self.kernel.inputs(part.rows))
            targets = part.targets.toarray()
            roots = np.sqrt(part.weights)[:, None]
            residuals = roots * (targets - features @ self.coefficients)
            whitened = _whiten(self._factor, roots * features).astype(np.float64)
            residuals = _without_own_group(whitened.reshape(*members.shape, -1), residuals.reshape(*members.shape, -1))
            answers = targets - residuals.reshape(targets.shape) / roots
            is_wanted = np.isin(members.ravel(), wanted)
            scores[np.searchsorted(wanted, members.ravel()[is_wanted])] = answers[is_wanted]
        return scores[order]

    def _features(self, kernel: Kernel, inputs: Vectors | sparse.csr_matrix) -> Vectors:
        if self._landmarks is None:
            return inputs
        return _whiten(self._landmark_factor, kernel.between(inputs, self._landmarks))


class _SparseRows:
    """Products with some rows of a sparse kernel, of which this process may hold only its share.

    Attributes:
        columns: The columns that any of the rows uses. The others would only spread the products over more memory.
    """

    def __init__(self, kernel: SparseKernel, rows: Rows):
        self._total = kernel.total
        self._positions, own = own_part(kernel.matrix, rows)
        is_used = np.zeros(own.shape[1], np.int32)
        is_used[own.indices] = 1
        is_used = self._total(is_used) > 0
        self.columns = np.flatnonzero(is_used)
        numbers = np.cumsum(is_used, dtype=np.int32) - 1
        self._own = sparse.csr_matrix((own.data, numbers[own.indices], own.indptr), (own.shape[0], len(self.columns)))

    def transposed_times(self, values: Scores) -> Float[np.ndarray, "columns classes"]:
        return self._total(self._own.T @ values[self._positions])

    def gram_times(self, values: Scores) -> Scores:
        """With a constant feature, for the intercept."""
        products = np.zeros_like(values)
        products[self._positions] = self._own @ self.transposed_times(values)
        return self._total(products) + values.sum(axis=0, dtype=np.float64).astype(np.float32)


class IterativeSolver:
    """A sparse kernel's linear part, by conjugate gradients. Training rows are answered out of five folds.

    Landmarks would lose the rare n-grams, which are what more rows bring.
    """

    def __init__(self, kernel: SparseKernel, training: TrainingRows, penalty: float):
        self.kernel = kernel
        self.training = training
        # The squared part is near zero off the diagonal and a half on it, so it is replaced by that much more penalty.
        # The linear part is doubled, and so is the penalty.
        self._penalty = 2 * penalty + 1
        weights = np.broadcast_to(training.weights[:, None], training.targets.shape)
        self.coefficients, _ = self._fit(training.targets.toarray(), weights)

    def scores(self, kernel: Kernel, rows: Rows) -> Scores:
        assert isinstance(kernel, SparseKernel)
        known = _SparseRows(self.kernel, self.training.rows)
        positions, queries = own_part(kernel.matrix, rows)
        queries = queries[:, known.columns]
        scores = np.zeros((len(rows), self.training.classes), np.float32)
        for chunk in chunks(self.training.classes, 32):
            scores[positions, chunk] = queries @ known.transposed_times(self.coefficients[:, chunk])
        return kernel.total(scores) + self.coefficients.sum(axis=0)

    def expansion(self) -> LinearExpansion:
        known = _SparseRows(self.kernel, self.training.rows)
        return LinearExpansion(known.columns, known.transposed_times(self.coefficients), self.coefficients.sum(axis=0))

    def left_out(self, positions: Rows) -> Scores:
        return self._left_out[positions]

    @functools.cached_property
    def _left_out(self) -> Scores:
        training = self.training
        folds = np.random.default_rng(0).permutation(training.groups.max() + 1)[training.groups] % _FOLDS
        fold_weights = training.weights[:, None] * (folds[:, None] != np.arange(_FOLDS))
        scores = training.targets.toarray()
        # The folds are solved side by side, as further columns: a pass over the matrix costs more than a column does.
        for chunk in chunks(training.classes, 6):
            targets = scores[:, chunk]
            _, fitted = self._fit(np.tile(targets, _FOLDS), fold_weights.repeat(targets.shape[1], axis=1))
            scores[:, chunk] = fitted.reshape(len(training), _FOLDS, -1)[np.arange(len(training)), folds]
        return scores

    def _fit(self, targets: Scores, weights: Scores) -> tuple[Scores, Scores]:
        """The dual coefficients and the fitted values. Each column has its own row weights."""
        matrix = _SparseRows(self.kernel, self.training.rows)
        coefficients = np.empty_like(targets)
        fitted = np.empty_like(targets)
        for chunk in chunks(targets.shape[1], 32):
            roots = np.sqrt(weights[:, chunk])
            coefficients[:, chunk] = roots * _conjugate_gradients(matrix, roots, targets[:, chunk], self._penalty)
            fitted[:, chunk] = matrix.gram_times(coefficients[:, chunk])
        return coefficients, fitted


Solver = ExactSolver | PrimalSolver | IterativeSolver


def fit_solver(
    kernel: Kernel, training: TrainingRows, penalty: float, exact_rows: int = EXACT_ROWS, earlier: Solver | None = None
) -> Solver:
    """Fits with the solver that suits the kernel and the size."""
    if isinstance(kernel, LinearKernel):
        return PrimalSolver(kernel, training, penalty)
    if len(training) <= exact_rows:
        return ExactSolver(kernel, training, penalty, earlier)
    if isinstance(kernel, SparseKernel) and training.classes <= _ITERATIVE_CLASSES:
        return IterativeSolver(kernel, training, penalty)
    return PrimalSolver(kernel, training, penalty)


def _solve(factor: Float[Array, "size size"], targets: Scores) -> Scores:
    rows, columns = targets.shape
    solution = ridge.solve(factor, ridge.padded(targets, len(factor), ridge.padded_size(columns)))
    return np.asarray(solution)[:rows, :columns]


def _whiten(factor: Float[Array, "size size"], vectors: Vectors) -> Vectors:
    whitened = ridge.whiten(factor, ridge.padded(vectors, ridge.padded_size(len(vectors)), len(factor)))
    return np.asarray(whitened)[: len(vectors)]


def _equal_sized_groups(groups: Int[np.ndarray, " all"], wanted: Rows) -> Iterator[Int[np.ndarray, "groups size"]]:
    """The members of every group that has a wanted position, in batches of groups of one size."""
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    by_group = np.argsort(groups, kind="stable")
    needed = np.unique(groups[wanted])
    for size in np.unique(sizes[needed]).tolist():
        same = needed[sizes[needed] == size]
        for chunk in chunks(len(same), max(CHUNK // size, 1)):
            yield by_group[starts[same[chunk], None] + np.arange(size)]


def _without_own_group(
    whitened: Float[np.ndarray, "groups size width"], residuals: Float[np.ndarray, "groups size classes"]
) -> Float[np.ndarray, "groups size classes"]:
    """`(I - Z Zᵀ)⁻¹ residuals`, where `Z Zᵀ` is a group's block of the hat matrix."""
    _, size, width = whitened.shape
    transposed = whitened.swapaxes(1, 2)
    if size <= width:
        return np.linalg.solve(np.eye(size) - whitened @ transposed, residuals)
    # Woodbury's identity keeps the system small for a large group.
    return residuals + whitened @ np.linalg.solve(np.eye(width) - transposed @ whitened, transposed @ residuals)


def _conjugate_gradients(
    matrix: _SparseRows, roots: Scores, targets: Scores, penalty: float, tolerance: float = 0.01
) -> Scores:
    """Solves `(R K R + penalty) x = R targets` for each column, with `R` the roots of its row weights."""
    residual = roots * targets
    solution = np.zeros_like(residual)
    direction = residual.copy()
    squares = (residual**2).sum(axis=0)
    goal = tolerance**2 * squares
    first_residuals: list[Scores] = []
    for _ in range(300):
        is_open = squares > goal
        if not is_open.any():
            break
        if len(first_residuals) < _KEPT_RESIDUALS:
            first_residuals.append(residual / np.sqrt(np.maximum(squares, 1e-30)))
        product = roots * matrix.gram_times(roots * direction) + penalty * direction
        step = is_open * squares / np.maximum((direction * product).sum(axis=0), 1e-30)
        solution += step * direction
        residual -= step * product
        for unit in first_residuals:
            residual -= unit * (unit * residual).sum(axis=0)
        previous = squares
        squares = (residual**2).sum(axis=0)
        direction = residual + is_open * squares / np.maximum(previous, 1e-30) * direction
    return solution
