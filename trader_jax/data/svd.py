"""A truncated singular value decomposition that is the same on every processor, up to rounding."""

from typing import Any

import numpy as np
from jaxtyping import Float

_OVERSAMPLES = 10
# Singular values count as equal, or as zero, within this fraction of the largest.
_TOLERANCE = 1e-5


def truncated_svd(
    matrix: Any, rank: int, seed: int
) -> tuple[Float[np.ndarray, "rows rank"], Float[np.ndarray, " rank"], Float[np.ndarray, "rank columns"]]:
    """scikit-learn's randomized SVD of a dense or sparse matrix, without the choices that rounding makes for it.

    Any basis suits equal singular values, and any vector suits a zero. The seed chooses the basis here, and directions
    with a zero are left out, so there may be fewer than `rank`.
    """
    from sklearn.utils.extmath import randomized_svd

    rank = min(rank, *matrix.shape)
    # The oversamples are kept at first, since equal values may lie on both sides of the cut.
    iterations = 7 if rank < 0.1 * min(matrix.shape) else 4
    left, values, right = randomized_svd(
        matrix, rank + _OVERSAMPLES, n_oversamples=0, n_iter=iterations, random_state=seed
    )
    tolerance = _TOLERANCE * values[0]
    rank = min(rank, int((values > tolerance).sum()))
    for equal in np.split(np.arange(len(values)), np.flatnonzero(-np.diff(values) > tolerance) + 1):
        if len(equal) > 1 and equal[0] < rank:
            # Fixed directions, projected on the vectors' span and made orthonormal, depend on that span alone.
            directions = np.random.default_rng(seed).normal(size=(len(equal), len(left)))
            rotation = np.linalg.qr((directions @ left[:, equal]).T)[0]
            left[:, equal] = left[:, equal] @ rotation
            right[equal] = rotation.T @ right[equal]
    # The largest entry of each left vector is positive. Of several that are nearly as large, the first counts.
    sizes = np.abs(left[:, :rank])
    largest = (sizes >= 0.999 * sizes.max(axis=0)).argmax(axis=0)
    signs = np.sign(left[largest, np.arange(rank)])
    return left[:, :rank] * signs, values[:rank], right[:rank] * signs[:, None]
