"""`TextModel`: a network together with its tokenizer and labels."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, softmax

from trader_jax.data.record import SplitRecord
from trader_jax.data.tokenizer import Tokenizer
from trader_jax.errors import UserError
from trader_jax.models.inference import outputs
from trader_jax.models.model import Ability, Classified, Model, Retrain
from trader_jax.models.networks.table import ModelScorer, TableModel


@dataclasses.dataclass(frozen=True, eq=False)
class TextModel(Model):
    """A tokenizer and a network with an embedding table.
    Attributes:
        classifier: The network, from token ids to logits.
        tokenizer: From texts to token ids.
        first_table: The embedding table before training changed it. None if it is unchanged.
    """

    classifier: TableModel
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    record: SplitRecord = dataclasses.field(default_factory=SplitRecord)
    first_table: Float[np.ndarray, "words dim"] | None = None
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    retrain: Retrain | None = dataclasses.field(default=None, kw_only=True)

    @property
    def abilities(self) -> frozenset[Ability]:
        abilities = {Ability.VECTORS, Ability.TRAINING, Ability.RETOKENIZING, *super().abilities}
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
        return self._to_probabilities(self._logits(texts))

    def _classify(self, texts: list[str]) -> Classified:
        logits = self._logits(texts)
        probabilities = self._to_probabilities(logits)
        return Classified(probabilities, self.decide(probabilities), logits)

    def _logits(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return outputs(self.classifier, self.tokenizer.corpus(texts))

    def _to_probabilities(self, logits: Float[np.ndarray, "texts labels"]) -> Float[np.ndarray, "texts labels"]:
        if self.is_regression:
            return logits
        return expit(logits) if self.multi_label else softmax(logits, axis=-1)

    def words(self, text: str) -> list[str]:
        return self.tokenizer.encode(text).words

    def describe(self) -> dict[str, Any]:
        return self.classifier.describe()

    def size_in_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.classifier))

    @property
    def original_table(self) -> Float[np.ndarray, "words dim"]:
        return np.asarray(self.classifier.table[...]) if self.first_table is None else self.first_table

    def retrained(self, classifier: TableModel, record: SplitRecord | None = None) -> "TextModel":
        """The same tokenizer and labels, with another network and optionally another record of its data splits."""
        original = self.original_table
        has_changed = not np.array_equal(original, classifier.table[...])
        return dataclasses.replace(
            self, classifier=classifier, record=record or self.record, first_table=original if has_changed else None
        )

    @property
    def output_thresholds(self) -> tuple[float, ...]:
        """The thresholds in the order of the network's outputs, as an export needs them."""
        return self.thresholds

    @property
    def user_objects(self) -> list[object]:
        """The user's Python objects that take part in a prediction. Only a model from `tj.wrap` has any."""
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
        """The embedding of a masked token: `mean`, `zero`, `unknown` or `mask`. `auto` is `mask`, or else `mean`."""
        table = self.classifier.table[...]
        if kind == "zero":
            return jnp.zeros_like(table[0])
        if kind == "unknown" and self.tokenizer.unknown is None:
            raise UserError("This model has no unknown word. Choose another --replacement.")
        if kind == "mask" and self.tokenizer.mask is None:
            raise UserError("This model has no mask token. Choose another --replacement.")
        token = None
        if kind == "unknown":
            token = self.tokenizer.unknown
        elif kind in ("mask", "auto"):
            token = self.tokenizer.mask
        return table.mean(axis=0) if token is None else table[token]

    def scorer(self, replacement: str = "auto") -> ModelScorer:
        """The model as a function of `(ids, lengths, keep)`, which masks the tokens whose `keep` is 0."""
        return self.classifier.scorer(self.replacement(replacement))
