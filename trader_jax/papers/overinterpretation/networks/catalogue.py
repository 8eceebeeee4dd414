"""Builds a system's network from its architecture."""

from collections.abc import Callable

from trader_jax.models.networks.layers import WeightSource
from trader_jax.models.networks.transformer import Transformer
from trader_jax.papers.overinterpretation.networks.code_search import PRETRAINED, DeepCS
from trader_jax.papers.overinterpretation.networks.duplicates import DWEN, HINDBR
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN, CopyTransformer
from trader_jax.papers.overinterpretation.networks.system import System, SystemConfig

_FROM_SCRATCH: dict[str, Callable[[SystemConfig, int, WeightSource], System]] = {
    "deepcs": DeepCS,
    "transformer_summary": CopyTransformer,
    "codenn": CodeNN,
    "hindbr": HINDBR,
    "dwen": DWEN,
}


def build_system(config: SystemConfig, words: int, source: WeightSource) -> System:
    """The network for a vocabulary of `words` entries. `source` gives each weight from its name and shape."""
    if config.encoder:
        return PRETRAINED[config.system](config, Transformer(config.encoder, words, source))
    return _FROM_SCRATCH[config.system](config, words, source)
