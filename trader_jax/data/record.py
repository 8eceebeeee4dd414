"""The record of a model's training and held-out rows, which is saved with the model."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SplitRecord:
    """Hashes (`Dataset.keys`) of the rows in each of a model's splits.

    Later commands use them to avoid scoring a model on its training rows. All are empty for a model that was trained
    elsewhere.
    """

    trained: frozenset[int] = frozenset()
    validation: frozenset[int] = frozenset()
    test: frozenset[int] = frozenset()
