"""A network that cannot be run from its word vectors, as a function that gives its own framework's answers."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import UserObject
from trader_jax.models.wrap.adapter import Adapter
from trader_jax.models.wrap.confirmation import Probabilities
from trader_jax.models.wrap.failures import UserCodeFailed
from trader_jax.models.wrap.functions import Encode, function_model
from trader_jax.models.wrap.head import Head, OutputLabels


def network_as_function(
    adapter: Adapter, network: UserObject, encode: Encode | None, head: Head, samples: Sequence[str], reason: str
) -> FunctionModel:
    """Runs `network`, which is the adapter's model or a rebuilt one, only as its user would."""

    def probabilities(texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return adapter.probabilities(network, texts, encode, head)

    model = as_function(probabilities, head.classes, adapter.framework, adapter.as_given(network), reason, adapter.name)
    return dataclasses.replace(model, batch_size=32 if _can_batch(probabilities, samples, adapter) else 1)


def as_function(
    probabilities: Probabilities,
    classes: OutputLabels,
    framework: str,
    source: Any,
    reason: str,
    name: str | None = None,
) -> FunctionModel:
    """Builds the function model. It warns that the model cannot be repaired, and adds that to its notes."""
    name = name or type(source).__name__
    if classes.is_regression:
        raise UserError(f"{name} cannot be wrapped as a regressor, because {reason}.")
    note = (
        f"{name} is run as a function from texts to probabilities, because {reason}. "
        "It can be checked, explained and audited, but not repaired."
    )
    warnings.warn(note, stacklevel=2)

    def function(texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        try:
            return probabilities(texts)
        except UserCodeFailed as failure:
            raise UserError(f"For {len(texts)} texts, the first being {texts[0][:60]!r}, {failure}") from failure

    return function_model(function, classes.labels, classes.multi_label, framework, source, [note])


def _can_batch(probabilities: Probabilities, samples: Sequence[str], adapter: Adapter) -> bool:
    """Whether texts get the same probabilities in a batch as one at a time."""
    texts = [samples[2], samples[0]]
    try:
        return adapter.agree(probabilities(texts), np.concatenate([probabilities([text]) for text in texts]))
    except UserCodeFailed:  # It may want its rows sorted, or take one text only.
        return False
