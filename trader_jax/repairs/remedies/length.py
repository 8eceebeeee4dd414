"""For `truncation`: the model reads more of each text."""

import dataclasses

import numpy as np

from trader_jax.models.networks.transformer import Transformer
from trader_jax.repairs.remedies.base import (
    REMEDIES,
    Proposal,
    RemedyNotApplicable,
    RemedyTarget,
    TrainingInputs,
    editable_tokenizer,
)

# An RNN's limit is raised to at most this many tokens, or to four times the old limit if that is more.
MAX_RNN_LENGTH = 1024


@REMEDIES.register("truncation")
def raise_max_length(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Raises the tokenizer's limit until it covers 99% of the validation texts."""
    model = target.checked.model
    if inputs.tokenizer is None:
        raise RemedyNotApplicable("Raise the length at which your model cuts a text.")
    old_length = inputs.tokenizer.max_length
    if editable_tokenizer(model, inputs):
        limit = max(MAX_RNN_LENGTH, 4 * old_length)
    elif isinstance(network := model.require_network().classifier, Transformer):
        limit = network.architecture.positions - network.architecture.first_position
    else:
        raise RemedyNotApplicable("This model keeps its own tokenizer. Raise the length at which that cuts a text.")
    at_limit = dataclasses.replace(inputs.tokenizer, max_length=max(limit, old_length))
    lengths = at_limit.corpus(target.checked.held_out.data.texts).lengths
    new_length = int(np.quantile(lengths, 0.99, method="higher"))
    if new_length <= old_length:
        raise RemedyNotApplicable(f"This model cannot read more than {old_length} tokens.")
    return Proposal(
        f"The model reads {new_length} tokens, not {old_length}.",
        dataclasses.replace(inputs, tokenizer=dataclasses.replace(inputs.tokenizer, max_length=new_length)),
        "The same training, with another seed.",
        dataclasses.replace(inputs, seed_offset=inputs.seed_offset + 1),
    )
