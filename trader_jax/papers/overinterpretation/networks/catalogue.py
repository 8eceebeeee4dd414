"""The systems by name."""

from collections.abc import Callable

from trader_jax.models.networks.layers import Source
from trader_jax.models.networks.transformer import Transformer
from trader_jax.papers.overinterpretation.networks.code_search import PRETRAINED, DeepCS
from trader_jax.papers.overinterpretation.networks.duplicates import DWEN, HINDBR
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN, CopyTransformer
from trader_jax.papers.overinterpretation.networks.system import Design, System

_OWN: dict[str, Callable[[Design, int, Source], System]] = {
    "deepcs": DeepCS,
    "transformer_summary": CopyTransformer,
    "codenn": CodeNN,
    "hindbr": HINDBR,
    "dwen": DWEN,
}


def build_system(design: Design, words: int, source: Source) -> System:
    if design.encoder:
        return PRETRAINED[design.system](design, Transformer(design.encoder, words, source))
    return _OWN[design.system](design, words, source)
