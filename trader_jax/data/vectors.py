"""Word vectors, wherever they come from."""

import dataclasses
from collections import Counter
from collections.abc import Callable

import numpy as np
from jaxtyping import Float


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """The words kept, in lower case, and what the whole source held."""

    words: list[str]
    table: Float[np.ndarray, "words dim"]
    distinct: int
    duplicates: int = 0
    skipped: int = 0


@dataclasses.dataclass(frozen=True)
class VectorSource:
    """Vectors that are read only once it is known which words are wanted."""

    name: str
    read: Callable[[Counter[str]], Vectors]
