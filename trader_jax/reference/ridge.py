"""The linear algebra of ridge regression, as pure functions under `jit`.

Callers pad their arrays to a few sizes, so that these are compiled a few times and not once for every data set.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

# Rows are padded to a multiple of this.
TILE = 512


def padded_size(size: int) -> int:
    """8, 32, 128, or the next multiple of `TILE`."""
    for small in (8, 32, 128):
        if size <= small:
            return small
    return -(-size // TILE) * TILE


def padded(matrix: Float[np.ndarray, "rows columns"], rows: int, columns: int) -> Float[np.ndarray, "more wider"]:
    """The matrix in float32, in the top left corner of zeros."""
    result = np.zeros((rows, columns), np.float32)
    result[: matrix.shape[0], : matrix.shape[1]] = matrix
    return result


@jax.jit
@jax.default_matmul_precision("highest")
def products(left: Float[Array, "rows dim"], right: Float[Array, "others dim"]) -> Float[Array, "rows others"]:
    return left @ right.T


@jax.jit
def gaussian_kernel(left: Float[Array, "rows dim"], right: Float[Array, "others dim"]) -> Float[Array, "rows others"]:
    """`exp(-distance² / 2)`, which for unit vectors is `exp(cosine - 1)`."""
    squares = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1)
    return jnp.exp(products(left, right) - squares / 2)


@jax.jit
@jax.default_matmul_precision("highest")
def factorize(gram: Float[Array, "size size"], penalties: Float[Array, " size"]) -> Float[Array, "size size"]:
    """The lower Cholesky factor `L` of `gram + diag(penalties)`."""
    return jax.lax.linalg.cholesky(gram + jnp.diag(penalties), symmetrize_input=False)


@jax.jit
@jax.default_matmul_precision("highest")
def solve(factor: Float[Array, "size size"], targets: Float[Array, "size columns"]) -> Float[Array, "size columns"]:
    """Solves `L Lᵀ x = targets`."""
    return cho_solve((factor, True), targets)


@jax.jit
@jax.default_matmul_precision("highest")
def whiten(factor: Float[Array, "size size"], vectors: Float[Array, "rows size"]) -> Float[Array, "rows size"]:
    """`vectors L⁻ᵀ`. The product of two rows of the result is `u (L Lᵀ)⁻¹ v`."""
    return jax.lax.linalg.triangular_solve(factor, vectors, left_side=False, lower=True, transpose_a=True)


@jax.jit
@jax.default_matmul_precision("highest")
def inverse_root(factor: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """`L⁻ᵀ`. The product of its rows `i` and `j` is entry `i, j` of `(L Lᵀ)⁻¹`. The size is a multiple of four."""
    # Solving in four bands skips the zeros of the result, which halves the work.
    size = len(factor)
    band = size // 4
    bands = []
    for start in range(0, size, band):
        columns = solve_triangular(factor[start:, start:], jnp.eye(size - start, band, dtype=factor.dtype), lower=True)
        bands.append(jnp.pad(columns.T, ((0, 0), (start, 0))))
    return jnp.concatenate(bands)
