"""For `truncation`: the model reads more of each text."""

import dataclasses

import numpy as np

from trader_jax.models.networks.transformer import Transformer
from trader_jax.repairs.aimed.base import (
    ANOTHER_SEED,
    CannotTreat,
    Case,
    Setup,
    Treatment,
    another_seed,
    own_tokenizer,
)

# An RNN reads at most so many tokens, or four times as many as before.
LONGEST = 1024


def read_more(setup: Setup, case: Case) -> Treatment:
    model, before = case.evidence.model, setup.tokenizer.max_length
    if own_tokenizer(model, setup):
        most = max(LONGEST, 4 * before)
    elif isinstance(network := getattr(model, "classifier", None), Transformer):
        most = network.architecture.positions - network.architecture.first_position
    else:
        raise CannotTreat("This model keeps its own tokenizer. Raise the length at which that cuts a text.")
    lengths = dataclasses.replace(setup.tokenizer, max_length=max(most, before)).corpus(
        case.evidence.held_out.data.texts
    )
    if (needed := int(np.quantile(lengths.lengths, 0.99, method="higher"))) <= before:
        raise CannotTreat(f"This model cannot read more than {before} tokens.")
    longer = dataclasses.replace(setup, tokenizer=dataclasses.replace(setup.tokenizer, max_length=needed))
    return Treatment(f"The model reads {needed} tokens, not {before}.", longer, ANOTHER_SEED, another_seed(setup))
