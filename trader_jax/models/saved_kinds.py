"""The kinds of networks and tokenizers that a saved model can hold, by the names that its JSON files use.

To make a new kind loadable, register it here or in the last of each registry's sources.
"""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp

from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer
from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.rnn import Architecture, RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer, TransformerConfig
from trader_jax.registry import Registry
from trader_jax.serial import with_tuples

# Takes the content of `model.json` and the names of the saved arrays. Returns a network of the right shapes, whose
# placeholder weights the caller replaces.
NetworkBuilder = Callable[[dict[str, Any], Collection[str]], TableModel]

_STUDY_KINDS = "trader_jax.papers.overinterpretation.saving"
NETWORK_BUILDERS: Registry[NetworkBuilder] = Registry(_STUDY_KINDS)
# Dataclasses, which are saved field by field in `tokenizer.json`.
TOKENIZERS: Registry[type[Tokenizer]] = Registry(_STUDY_KINDS)

_CORE_TOKENIZERS: dict[str, type[Tokenizer]] = {"words": WordTokenizer, "subwords": SubwordTokenizer}
for _kind, _tokenizer_class in _CORE_TOKENIZERS.items():
    TOKENIZERS.add(_kind, _tokenizer_class)


def tokenizer_kind(tokenizer: Tokenizer) -> str:
    """The name under which the tokenizer's class is registered."""
    # Listing the whole registry imports the study, so the usual kinds are tried first.
    for classes in (_CORE_TOKENIZERS, TOKENIZERS):
        for kind, tokenizer_class in classes.items():
            if type(tokenizer) is tokenizer_class:
                return kind
    raise TypeError(f"{type(tokenizer).__name__} is not registered in TOKENIZERS, so it cannot be saved.")


@NETWORK_BUILDERS.register("transformer")
def _build_transformer(manifest: dict[str, Any], array_names: Collection[str]) -> Transformer:
    config = TransformerConfig(**with_tuples(manifest["architecture"]))
    return jax.eval_shape(lambda: Transformer(config, manifest["words"], lambda _, shape: jnp.zeros(shape)))


@NETWORK_BUILDERS.register("rnn")
def _build_rnn(manifest: dict[str, Any], array_names: Collection[str]) -> RNNClassifier:
    architecture = _rnn_architecture(manifest)
    network = init_network(architecture, jax.random.key(0))
    # An imported model may have been built without biases.
    layers: dict[str, object] = {"network": network}
    for number, direction in enumerate(network.directions):
        layers[f"network-directions-{number}"] = direction
    for (prefix, layer), name in itertools.product(layers.items(), ("bias", "candidate", "head_bias")):
        if hasattr(layer, name) and f"{prefix}-{name}" not in array_names:
            setattr(layer, name, None)
    return RNNClassifier(jnp.zeros((manifest["words"], architecture.dim)), network)


@NETWORK_BUILDERS.register("ensemble")
def _build_ensemble(manifest: dict[str, Any], array_names: Collection[str]) -> Ensemble:
    architecture = _rnn_architecture(manifest)
    networks = [init_network(architecture, jax.random.key(0)) for _ in range(manifest.get("members", 1))]
    table = jnp.zeros((manifest["words"], architecture.dim))
    return Ensemble(table, networks, manifest.get("multi_label", False))


def _rnn_architecture(manifest: dict[str, Any]) -> Architecture:
    fields = with_tuples(manifest["architecture"])
    fields["cell"] = Cell(**fields["cell"])
    return Architecture(**fields)
