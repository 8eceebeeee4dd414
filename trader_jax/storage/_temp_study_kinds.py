# TEMP: this whole file, until papers/overinterpretation/saving.py registers its kinds.
import numpy as np

from trader_jax.models.networks.transformer import TransformerConfig
from trader_jax.models.saved_kinds import NETWORK_BUILDERS, TOKENIZERS
from trader_jax.papers.overinterpretation.networks.catalogue import build_system
from trader_jax.papers.overinterpretation.networks.system import Design
from trader_jax.papers.overinterpretation.slots import SlotTokenizer, TwinTokenizer
from trader_jax.serial import with_tuples


def _build_system(manifest, array_names):
    fields = with_tuples(manifest["architecture"])
    if fields["encoder"]:
        fields["encoder"] = TransformerConfig(**with_tuples(fields["encoder"]))
    return build_system(Design(**fields), manifest["words"], lambda _, shape: np.zeros(shape, np.float32))


if "system" not in NETWORK_BUILDERS._items:
    NETWORK_BUILDERS.add("system", _build_system)
    TOKENIZERS.add("slots", SlotTokenizer)
    TOKENIZERS.add("twin", TwinTokenizer)
