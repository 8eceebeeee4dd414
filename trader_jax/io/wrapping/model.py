"""A wrapped network with its tokenizer. It goes back to the user as an object or as files of their own framework."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, brief, quoted
from trader_jax.io.foreign.transformer_export import to_transformers
from trader_jax.io.wrapping.network import WrappedNetwork
from trader_jax.models.text_model import TextModel


@dataclasses.dataclass(frozen=True, eq=False)
class NativeTransformer(TextModel):
    """A transformer that runs natively here. It too can go back to its user as a model of transformers."""

    def unwrap(self) -> Any:
        return to_transformers(self)


@dataclasses.dataclass(frozen=True, eq=False)
class WrappedModel(TextModel):
    classifier: WrappedNetwork

    def unwrap(self) -> Any:
        return self.classifier.rebuild()

    def write_weights(self, folder: Path) -> None:
        """Makes the folder, with the weights in the framework's own format."""
        folder.mkdir()
        self.classifier.runner.adapter.save(self.unwrap(), folder)

    def with_weights(self, folder: Path) -> "WrappedModel":
        """The same model with the weights that `write_weights` left in the folder."""
        network, runner = self.classifier, self.classifier.runner
        own = dict(zip((runner.plan.table, *runner.names), (network.table, *network.weights), strict=True))
        try:
            saved = runner.adapter.load(folder)
        except Exception as error:  # Each framework has errors of its own for weights that do not fit.
            raise UserError(f"The weights in {folder} do not fit {runner.adapter.name}: {brief(error)}") from None
        if unfit := [name for name, weight in own.items() if np.shape(saved.get(name, ())) != weight.shape]:
            raise UserError(f"The weights in {folder} do not fit {runner.adapter.name}. See {quoted(unfit)}.")
        return dataclasses.replace(self, classifier=WrappedNetwork(runner, saved))

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        try:
            return super()._probabilities(texts)
        except jax.errors.JaxRuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise UserError(f"{self.classifier.runner.adapter.name} failed on a text: {cause[:300]}") from error
