"""Registers the study's networks and tokenizers, so that saved models which hold them can be opened."""

from collections.abc import Collection
from typing import Any

import numpy as np

from trader_jax.models.networks.transformer import TransformerConfig
from trader_jax.models.saved_kinds import NETWORK_BUILDERS, TOKENIZERS
from trader_jax.papers.overinterpretation.networks.catalogue import build_system
from trader_jax.papers.overinterpretation.networks.system import System, SystemConfig
from trader_jax.papers.overinterpretation.slots import SlotTokenizer, TwinTokenizer
from trader_jax.serial import with_tuples

TOKENIZERS.add("slots", SlotTokenizer)
TOKENIZERS.add("twin", TwinTokenizer)


@NETWORK_BUILDERS.register(System.kind)
def _build_system(manifest: dict[str, Any], array_names: Collection[str]) -> System:
    """The network that the manifest describes, with zeros for weights."""
    fields = with_tuples(manifest["architecture"])
    if fields["encoder"]:
        fields["encoder"] = TransformerConfig(**with_tuples(fields["encoder"]))
    return build_system(SystemConfig(**fields), manifest["words"], lambda _, shape: np.zeros(shape, np.float32))
