"""A model that averages the probabilities of several others."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.record import SplitRecord
from trader_jax.errors import UserError
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Model, UserObject

MIXTURE = "mixture"
_BATCH_SIZE = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class MeanProbabilities:
    """A function from texts to the mean of the members' probabilities."""

    members: tuple[Model, ...]

    def __call__(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return np.mean([member.probabilities(texts) for member in self.members], axis=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture(FunctionModel):
    """`MeanProbabilities` as a `Model`."""

    function: MeanProbabilities
    batch_size: int = _BATCH_SIZE

    @classmethod
    def of(cls, members: Sequence[Model], thresholds: tuple[float, ...] = ()) -> "Mixture":
        """The members have the same labels in the same order. The mixture has seen every row that one of them has."""
        records = [member.record for member in members]
        splits = {name: frozenset().union(*(vars(each)[name] for each in records)) for name in vars(records[0])}
        return cls(MeanProbabilities(tuple(members)), members[0].labels, SplitRecord(**splits), thresholds=thresholds)

    @property
    def members(self) -> tuple[Model, ...]:
        return self.function.members

    @property
    def name(self) -> str:
        return MIXTURE

    def describe(self) -> dict[str, Any]:
        return {"kind": MIXTURE, "members": [member.describe()["kind"] for member in self.members]}

    def unwrap(self) -> UserObject:
        raise UserError("A mixture runs only in trader-jax. Save it, and open it with tj.load_model.")

    def size_in_bytes(self) -> int:
        return sum(member.size_in_bytes() or 0 for member in self.members)
