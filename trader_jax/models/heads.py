"""Reads and replaces the last linear layer of a network, where it is known which that is."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from trader_jax.models.last_layer import last_layer_inputs
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.network import WrappedNetwork

# A user's last layer is taken as such if it gives the model's answers for so many texts, to this precision.
_CONFIRMED_TEXTS = 16
_TOLERANCE = 1e-2


class LinearHead(NamedTuple):
    """`logits = inputs @ kernel + bias`, with a column for each label. A layer may lack the bias."""

    kernel: Float[np.ndarray, "features labels"]
    bias: Float[np.ndarray, " labels"] | None

    def logits(self, inputs: Float[np.ndarray, "texts features"]) -> Float[np.ndarray, "texts labels"]:
        return inputs @ self.kernel + (0 if self.bias is None else self.bias)


def read_head(network: TableModel, labels: int) -> LinearHead | None:
    """The last layer of our RNNs and transformers, and of a PyTorch module that ends in `nn.Linear`."""
    stored = _stored_head(network)
    if stored is None:
        return None
    kernel, bias = stored
    if kernel.shape[1] < labels:
        # A single logit `z` counts as `[0, z]`.
        kernel = np.pad(kernel, ((0, 0), (1, 0)))
        bias = None if bias is None else np.pad(bias, (1, 0))
    order = _output_order(network, labels)
    return LinearHead(kernel[:, order], None if bias is None else bias[order])


def with_head(network: TableModel, head: LinearHead) -> TableModel:
    """A copy with another last layer. The network must be one that `read_head` can read."""
    old = _stored_head(network)
    assert old is not None
    order = np.argsort(_output_order(network, head.kernel.shape[1]))
    kernel = head.kernel[:, order]
    bias = None if old.bias is None or head.bias is None else head.bias[order]
    if old.kernel.shape[1] < kernel.shape[1]:
        kernel = np.diff(kernel)
        bias = None if bias is None else np.diff(bias)

    copy = jax.tree.map(lambda leaf: leaf, network)
    if isinstance(copy, WrappedNetwork):
        kernel_name, bias_name = copy.last_layer_names() or ("", None)
        changed = {kernel_name: kernel.T} if bias_name is None else {kernel_name: kernel.T, bias_name: bias}
        return WrappedNetwork(copy.runner, copy.arrays() | changed)
    if isinstance(copy, Transformer):
        _assign(copy.head, kernel=kernel / copy.architecture.head_scale, bias=bias)
    else:
        _assign(copy.as_rnn().network, head=kernel, head_bias=bias)
    return copy


def head_inputs(model: TextModel, texts: Sequence[str]) -> Float[np.ndarray, "texts features"] | None:
    """What the layer of `read_head` takes in for each text. None if there is no such layer."""
    network = model.classifier
    head = read_head(network, len(model.labels))
    if head is None:
        return None
    if not isinstance(network, WrappedNetwork):
        return last_layer_inputs(model, texts)
    # A module may do more after its last `nn.Linear`, or define its layers in another order than it runs them.
    sample = list(texts[:_CONFIRMED_TEXTS])
    inputs = network.last_layer_inputs(sample)
    if inputs is None or not _agree(head.logits(inputs), model.classify(sample).logits, model.multi_label):
        return None
    return network.last_layer_inputs(texts)


def _agree(first: np.ndarray, second: np.ndarray | None, multi_label: bool) -> bool:
    """Before a softmax, logits may differ by a constant."""
    assert second is not None
    difference = first - second
    if not multi_label:
        difference -= difference.mean(axis=1, keepdims=True)
    return bool(np.abs(difference).max() <= _TOLERANCE)


def _stored_head(network: TableModel) -> LinearHead | None:
    """The layer with the network's own columns."""
    if isinstance(network, WrappedNetwork):
        names = network.last_layer_names()
        if names is None:
            return None
        weights = dict(zip(network.runner.names, network.weights, strict=True))
        return LinearHead(_array(weights[names[0]]).T, _optional_array(weights.get(names[1] or "")))
    if isinstance(network, Transformer):
        if network.head is None:
            return None
        kernel = _array(network.head.kernel) * network.architecture.head_scale
        return LinearHead(kernel, _optional_array(network.head.bias))
    rnn = network.as_rnn()
    return None if rnn is None else LinearHead(_array(rnn.network.head), _optional_array(rnn.network.head_bias))


def _output_order(network: TableModel, labels: int) -> list[int]:
    """For each label, the number of the network's own output."""
    order = network.runner.head.classes.order if isinstance(network, WrappedNetwork) else ()
    return list(order or range(labels))


def _array(weight: nnx.Param) -> np.ndarray:
    return np.asarray(weight[...])


def _optional_array(weight: nnx.Param | None) -> np.ndarray | None:
    return None if weight is None else _array(weight)


def _assign(layer: object, **weights: np.ndarray | None) -> None:
    for name, value in weights.items():
        if value is not None:
            setattr(layer, name, nnx.Param(jnp.asarray(value, np.float32)))
