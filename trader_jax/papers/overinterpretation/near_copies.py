"""Finds the test snippets that have no near copy in training, on which a summary cannot be looked up."""

import numpy as np
from jaxtyping import Int

from trader_jax.data.dataset import Dataset
from trader_jax.papers.overinterpretation.code import code_tokens
from trader_jax.papers.overinterpretation.tasks.described_code import prose_and_code
from trader_jax.reference.baselines import similar_texts

# The TF-IDF cosine of two snippets' tokens from which they count as near copies.
NEAR_COPY_COSINE = 0.7


def rows_without_near_copy(train: Dataset, test: Dataset) -> Int[np.ndarray, " rows"]:
    """The positions of the test rows whose code is unlike that of every training row."""
    _, train_code = prose_and_code(train)
    _, test_code = prose_and_code(test)
    nearest = similar_texts(test_code, train_code, code_tokens, 1)
    return np.flatnonzero([all(cosine < NEAR_COPY_COSINE for _, cosine in found) for found in nearest])
