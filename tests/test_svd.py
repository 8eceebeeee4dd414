import itertools

import numpy as np
import pytest

from trader_jax.data.learned_vectors import truncated_svd


def symmetric_counts():
    """Every pair of two sets of words: two groups of equal singular values, and one that is zero."""
    return np.array([[*first, *second] for first, second in itertools.product(np.eye(6), np.eye(8))])


@pytest.mark.parametrize("rank", [3, 6, 9, 14])
def test_rounding_does_not_choose_the_vectors(rank):
    matrix = symmetric_counts()
    rounded = matrix + np.random.default_rng(0).normal(0, 1e-14, matrix.shape)
    for first, second in zip(truncated_svd(matrix, rank, 0), truncated_svd(rounded, rank, 0), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-8)


def test_it_is_a_decomposition_with_numpys_values():
    matrix = symmetric_counts()
    left, values, right = truncated_svd(matrix, 14, 0)
    np.testing.assert_allclose(values, np.linalg.svd(matrix, compute_uv=False)[:13])
    np.testing.assert_allclose(left * values @ right, matrix, atol=1e-10)
    np.testing.assert_allclose(left.T @ left, np.eye(13), atol=1e-10)
