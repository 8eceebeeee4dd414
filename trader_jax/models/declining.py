"""A model that answers "none of the classes" where another model is unsure."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import NO_LABEL, Classified, Model, UserObject

DECLINING = "declining"
_BATCH_SIZE = 4096


def top_probability(
    probabilities: Float[np.ndarray, "texts labels"], own_class: int | None = None
) -> Float[np.ndarray, " texts"]:
    """The probability of the likeliest class, apart from a model's `own_class` for texts that are out of scope."""
    if own_class is not None:
        probabilities = np.delete(probabilities, own_class, axis=1)
    return probabilities.max(axis=1, initial=0).astype(float)


@dataclasses.dataclass(frozen=True)
class DeclineRule:
    """Answer `label` where no other class has a probability of `threshold`."""

    label: str
    threshold: float

    def __str__(self) -> str:
        return f"answer {self.label!r} where no other class has a probability of {self.threshold} or more"


@dataclasses.dataclass(frozen=True, eq=False)
class DeclineBelow:
    """Answers "none of the classes" where no other class of `inner` has a probability of `threshold`.

    That answer is the `own_class` of `inner`, if it has one for such texts, and else a new last class.
    """

    inner: Model
    threshold: float
    own_class: int | None = None

    @property
    def declining_class(self) -> int:
        return len(self.inner.labels) if self.own_class is None else self.own_class

    def __call__(self, texts: list[str]) -> Classified:
        return self.applied_to(self.inner.classify(texts))

    def applied_to(self, answers: Classified) -> Classified:
        """The rule's answers, from those of `inner`. A reply that names no class is declined too."""
        column = self.declining_class
        weights = np.pad(answers.probabilities.astype(float), ((0, 0), (0, int(self.own_class is None))))
        # With the threshold as its weight, that class is the likeliest just where it is the answer.
        weights[:, column] = np.maximum(weights[:, column], max(self.threshold, 1e-30))
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        is_unsure = top_probability(answers.probabilities, self.own_class) < self.threshold
        decisions = np.where(is_unsure | (answers.decisions == NO_LABEL), column, answers.decisions)
        return Classified(probabilities, decisions, np.log(probabilities + 1e-30))


@dataclasses.dataclass(frozen=True, eq=False)
class DecliningModel(FunctionModel):
    """`DeclineBelow` as a `Model`."""

    function: DeclineBelow
    batch_size: int = _BATCH_SIZE

    @classmethod
    def of(cls, inner: Model, label: str, threshold: float) -> "DecliningModel":
        if label in inner.labels:
            return cls(DeclineBelow(inner, threshold, inner.labels.index(label)), inner.labels, inner.record)
        return cls(DeclineBelow(inner, threshold), (*inner.labels, label), inner.record)

    @property
    def name(self) -> str:
        return "declining model"

    @property
    def rule(self) -> DeclineRule:
        return DeclineRule(self.labels[self.function.declining_class], self.function.threshold)

    @property
    def inner(self) -> Model:
        """The model without the rule, under this one's names for its classes."""
        inner = self.function.inner
        return dataclasses.replace(inner, labels=self.labels[: len(inner.labels)])  # type: ignore[type-var]

    def describe(self) -> dict[str, Any]:
        description = {"kind": DECLINING, "threshold": self.function.threshold}
        return description if self.function.own_class is None else description | {"own_class": self.function.own_class}

    def unwrap(self) -> UserObject:
        raise UserError(f"This model runs only in trader-jax. Elsewhere, use its .inner.unwrap(), and {self.rule}.")

    def size_in_bytes(self) -> int | None:
        return self.function.inner.size_in_bytes()

    def _class_of(self, name: str) -> int | None:
        """An imported model inside it also takes class numbers as labels."""
        number = super()._class_of(name)
        return self.function.inner._class_of(name) if number is None else number
