"""What a model remembers of the rows that made it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SplitRecord:
    """The keys of a model's splits, and of every row that it was trained on. All are empty for a model from outside."""

    trained: frozenset[int] = frozenset()
    validation: frozenset[int] = frozenset()
    test: frozenset[int] = frozenset()
