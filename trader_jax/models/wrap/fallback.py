"""Wraps a user's network as a black box from texts to probabilities, run by its own framework.

This is the fallback when the network cannot be run on word vectors in place of token ids, which fine-tuning needs.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, counted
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
    """A black-box model that calls `network` on `encode(texts)`. `reason` tells the user why it cannot be trained.

    `network` is `adapter.model` or a rebuilt copy. `samples` are texts for testing whether it takes batches.
    """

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
    """Builds the black-box model. It warns that the model cannot be trained, and adds that to its notes."""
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
            raise UserError(
                f"For {counted(len(texts), 'text')}, the first being {texts[0][:60]!r}, {failure}"
            ) from failure

    return function_model(function, classes.labels, classes.multi_label, framework, source, [note])


def _can_batch(probabilities: Probabilities, samples: Sequence[str], adapter: Adapter) -> bool:
    """Whether texts get the same probabilities in a batch as one at a time."""
    texts = [samples[2], samples[0]]
    try:
        return adapter.agree(probabilities(texts), np.concatenate([probabilities([text]) for text in texts]))
    except UserCodeFailed:  # It may need its rows sorted by length, or take one text only.
        return False
