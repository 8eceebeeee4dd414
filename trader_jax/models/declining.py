"""A model that answers "none of the classes" where another model is unsure."""

import dataclasses
from typing import Any

import numpy as np

from trader_jax.errors import UserError
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Classified, Model, UserObject

DECLINING = "declining"
_BATCH_SIZE = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class DeclineBelow:
    """Adds a last class, which wins where no class of `inner` has a probability of `threshold`."""

    inner: Model
    threshold: float

    def __call__(self, texts: list[str]) -> Classified:
        classified = self.inner.classify(texts)
        own = classified.probabilities
        # With the threshold as its weight, the new class is the likeliest just where it is the answer.
        weights = np.column_stack([own, np.full(len(own), self.threshold)])
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        decisions = np.where(own.max(axis=1) < self.threshold, own.shape[1], classified.decisions)
        return Classified(probabilities, decisions, np.log(probabilities + 1e-30))


@dataclasses.dataclass(frozen=True, eq=False)
class DecliningModel(FunctionModel):
    """`DeclineBelow` as a `Model`."""

    function: DeclineBelow
    batch_size: int = _BATCH_SIZE

    @classmethod
    def of(cls, inner: Model, label: str, threshold: float) -> "DecliningModel":
        return cls(DeclineBelow(inner, threshold), (*inner.labels, label), inner.record)

    @property
    def name(self) -> str:
        return "declining model"

    def describe(self) -> dict[str, Any]:
        return {"kind": DECLINING, "threshold": self.function.threshold}

    def unwrap(self) -> UserObject:
        raise UserError(
            f"This model runs only in trader-jax. Elsewhere, answer {self.labels[-1]!r} where no class has a "
            f"probability of {self.function.threshold}."
        )

    def size_in_bytes(self) -> int | None:
        return self.function.inner.size_in_bytes()
