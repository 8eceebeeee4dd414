"""A Hugging Face model that runs in our JAX transformer, and is checked against the transformers library."""

import dataclasses
import importlib.util
from collections.abc import Sequence
from typing import Any

from trader_jax.data.tokenizer import Tokenizer
from trader_jax.models.convert.transformer_export import to_transformers
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.confirmation import difference, sample_of

_TOLERANCE = 1e-3


def has_transformers() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "transformers")))


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainedSource:
    """A checkpoint's folder or hub name, its JAX conversion, and the texts on which that matched transformers."""

    name: str
    classifier: TableModel
    tokenizer: Tokenizer
    confirmed_texts: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(frozen=True, eq=False)
class NativeTransformer(TextModel):
    """A JAX transformer that `unwrap` returns as a transformers model. `source` is None if its head is new."""

    source: PretrainedSource | None = None

    def unwrap(self) -> Any:
        return to_transformers(self)

    def confirmed(self, texts: Sequence[str]) -> Model:
        """This model if it agrees with transformers on a sample of `texts`, else one that runs in transformers."""
        source = self.source
        # After further training, the original checkpoint is no longer a reference for its outputs.
        if not source or source.classifier is not self.classifier or source.tokenizer is not self.tokenizer:
            return self
        sample = [text for text in sample_of(texts) if text not in source.confirmed_texts]
        if not sample or not has_transformers():
            return self
        from trader_jax.models.wrap.huggingface.pretrained import open_transformer, pretrained_answers

        own = pretrained_answers(source.name, self.multi_label)
        mismatch = difference(self.probabilities, own, sample, _TOLERANCE)
        if not mismatch:
            source.confirmed_texts.update(sample)
            return self
        model = open_transformer(source.name).confirmed(texts)
        note = f"{source.name} runs in transformers, which is slower, because when it was run natively {mismatch}."
        origin = model.origin | {"notes": [*model.origin["notes"], note]}
        return dataclasses.replace(model, labels=self.labels, origin=origin, retrain=self.retrain)  # type: ignore[type-var]
