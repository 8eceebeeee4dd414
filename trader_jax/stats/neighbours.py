"""Nearest words in an embedding table."""

import numpy as np
from jaxtyping import Float, Int


def neighbours(
    table: Float[np.ndarray, "all dim"], words: Int[np.ndarray, " words"], among: Int[np.ndarray, " among"], count: int
) -> list[list[int]]:
    """For each id in `words`, the `count` other ids in `among` with the highest cosine similarity."""
    pool = table[among] / np.maximum(np.linalg.norm(table[among], axis=1, keepdims=True), 1e-12)
    ranked = (among[np.argsort(-(pool @ table[word]), kind="stable")[: count + 1]] for word in words)
    return [nearest[nearest != word][:count].tolist() for word, nearest in zip(words, ranked, strict=True)]
