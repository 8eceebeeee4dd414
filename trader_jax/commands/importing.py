"""The findings of `import`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Verified:
    """The import agrees with the user's own predictions on so many texts."""

    texts: int
    largest_difference: float | None


@dataclasses.dataclass(frozen=True)
class Imported:
    model: Mapping[str, Any]
    labels: tuple[str, ...]
    verified: Verified | None
    notes: Sequence[str]
