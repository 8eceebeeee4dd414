"""A model together with all that it needs to read texts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, softmax

from trader_jax.data.record import SplitRecord
from trader_jax.data.tokenizer import Tokenizer
from trader_jax.errors import UserError
from trader_jax.models.inference import outputs
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.models.networks.table import ModelScorer, TableModel


@dataclasses.dataclass(frozen=True, eq=False)
class TextModel(Model):
    """A tokenizer and a network with an embedding table. `first_table` is that table before any training moved it."""

    classifier: TableModel
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    record: SplitRecord = dataclasses.field(default_factory=SplitRecord)
    first_table: Float[np.ndarray, "words dim"] | None = None
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()

    @property
    def abilities(self) -> frozenset[Ability]:
        abilities = {Ability.VECTORS, Ability.TRAINING, Ability.RETOKENIZING}
        if self.classifier.state_blocks:
            abilities.add(Ability.STATES)
        return frozenset(abilities)

    @property
    def task_name(self) -> str:
        return self.classifier.task_name or super().task_name

    @property
    def is_regression(self) -> bool:
        return self.task_name == "regressor"

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return self._activated(self._logits(texts))

    def _classify(self, texts: list[str]) -> Classified:
        logits = self._logits(texts)
        probabilities = self._activated(logits)
        return Classified(probabilities, self.decide(probabilities), logits)

    def _logits(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return outputs(self.classifier, self.tokenizer.corpus(texts))

    def _activated(self, logits: Float[np.ndarray, "texts labels"]) -> Float[np.ndarray, "texts labels"]:
        if self.is_regression:
            return logits
        return expit(logits) if self.thresholds else softmax(logits, axis=-1)

    def words(self, text: str) -> list[str]:
        return self.tokenizer.encode(text).words

    def describe(self) -> dict[str, Any]:
        return self.classifier.describe()

    @property
    def original_table(self) -> Float[np.ndarray, "words dim"]:
        return np.asarray(self.classifier.table[...]) if self.first_table is None else self.first_table

    def retrained(self, classifier: TableModel, record: SplitRecord | None = None) -> "TextModel":
        """The same tokenizer and labels, with another network and, if one is given, another record."""
        first = self.original_table
        moved = not np.array_equal(first, classifier.table[...])
        return dataclasses.replace(
            self, classifier=classifier, record=record or self.record, first_table=first if moved else None
        )

    @property
    def output_thresholds(self) -> tuple[float, ...]:
        """The thresholds in the order of the network's outputs, as an export needs them."""
        return self.thresholds

    @property
    def user_objects(self) -> list[object]:
        """The user's Python objects that take part in a prediction. Only a wrapped network has any."""
        return []

    def write_weights(self, folder: Path) -> None:
        """Creates the folder and saves the weights in their framework's format. Needs `Ability.FRAMEWORK_WEIGHTS`."""
        raise UserError(f"This model cannot {Ability.FRAMEWORK_WEIGHTS.value}.")

    def with_weights(self, folder: Path) -> "TextModel":
        """Returns a copy with the weights that `write_weights` saved. Needs `Ability.FRAMEWORK_WEIGHTS`."""
        raise UserError(f"This model cannot {Ability.FRAMEWORK_WEIGHTS.value}.")

    def with_order(self, order: Sequence[int]) -> "TextModel":
        """Returns a copy whose label `n` is the network's output `order[n]`. Needs `Ability.FRAMEWORK_WEIGHTS`."""
        raise UserError(f"This model cannot {Ability.FRAMEWORK_WEIGHTS.value}.")

    def replacement(self, kind: str = "auto") -> Float[Array, " dim"]:
        """What a masked token becomes: `mean`, `zero`, `unknown`, `mask`, or for `auto` `mask` or else `mean`."""
        table = self.classifier.table[...]
        if kind == "zero":
            return jnp.zeros_like(table[0])
        if kind == "unknown" and self.tokenizer.unknown is None:
            raise UserError("This model has no unknown word. Choose another --replacement.")
        if kind == "mask" and self.tokenizer.mask is None:
            raise UserError("This model has no mask token. Choose another --replacement.")
        token = {"unknown": self.tokenizer.unknown, "mask": self.tokenizer.mask, "auto": self.tokenizer.mask}.get(kind)
        return table.mean(axis=0) if token is None else table[token]

    def scorer(self, replacement: str = "auto") -> ModelScorer:
        """The model as a function of `(ids, lengths, keep)`, for the probes."""
        return self.classifier.scorer(self.replacement(replacement))
