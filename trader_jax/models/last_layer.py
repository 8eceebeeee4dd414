"""Extracts the input features of a network's last layer, so that this layer alone can be refitted."""

import weakref
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trader_jax.models.inference import map_model
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.table import Ids, Lengths, TableModel
from trader_jax.models.networks.table_sizes import with_rounded_table
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.wrap.network import WrappedNetwork
from trader_jax.runtime.sharding import replicate

# A check and the repair after it ask about the same texts, and a pass of a transformer over them is costly.
_KNOWN_INPUTS: weakref.WeakKeyDictionary[Model, dict[str, np.ndarray]] = weakref.WeakKeyDictionary()


def last_layer_inputs(model: Model, texts: Sequence[str]) -> Float[np.ndarray, "texts features"] | None:
    """Runs the network once on each text, and gives the vectors that it classifies the texts by.

    For our RNNs and transformers these are the inputs of the last layer. In a user's network we cannot tell which
    layer that is, so it gives the states of its recurrent or last attention layers, or else its logits.

    Args:
        model: Any model.
        texts: At least one text.

    Returns:
        None for a model without a network, and for one whose vectors are not all finite.

    Example:
        >>> import trader_jax as tj
        >>> last_layer_inputs(tj.wrap(lambda texts: [0.9] * len(texts), ["neg", "pos"]), ["good"]) is None
        True
    """
    if not model.can(Ability.VECTORS):
        return None
    text_model = model.require_network(Ability.VECTORS)
    known = _KNOWN_INPUTS.setdefault(model, {})
    if missing := [text for text in dict.fromkeys(texts) if text not in known]:
        corpus = text_model.tokenizer.corpus(missing)
        network = replicate(with_rounded_table(text_model.classifier))
        found = map_model(lambda network, batch, _: _inputs(network, batch.ids, batch.lengths), network, corpus)
        known.update(zip(missing, np.asarray(found, np.float32), strict=True))
    inputs = np.stack([known[text] for text in texts])
    return inputs if np.isfinite(inputs).all() else None


@jax.jit
@jax.default_matmul_precision("highest")
def _inputs(network: TableModel, ids: Ids, lengths: Lengths) -> Float[Array, "batch features"]:
    vectors = network.embed(ids)
    if rnn := network.as_rnn():
        return rnn.network.run(vectors, lengths).pooled
    if isinstance(network, Ensemble):
        return jnp.concatenate([member.run(vectors, lengths).pooled for member in network.members], axis=1)
    if isinstance(network, Transformer):
        return network.without("head").read(vectors, ids, lengths)
    if isinstance(network, WrappedNetwork) and network.state_blocks:
        outputs_and_states = network._run(vectors, ids, lengths, True, jnp.int32(0))
        return outputs_and_states[:, network.runner.head.columns :]
    return network.read(vectors, ids, lengths)
