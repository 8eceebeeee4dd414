"""An embedding, an RNN and a linear head, to and from a PyTorch state dict. Layers are found by shape and suffix."""

import re
from typing import Any

import numpy as np

from trader_jax.errors import UserError, quoted
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.convert.tensors import TRAINING_ONLY
from trader_jax.models.networks.cells import CELLS, Cell
from trader_jax.models.networks.rnn import Architecture, Direction, Network, RNNClassifier

Tensors = dict[str, np.ndarray]
_TORCH_CELLS = ("rnn", "lstm", "gru")
# An unused tensor up to this size is kept with the model, since `load_state_dict` will ask for it.
MAX_BUFFER_SIZE = 10_000


def from_pytorch(
    tensors: Tensors, classes: int, *, pooling: str, activation: str, table_name: str | None, verified: bool = False
) -> tuple[RNNClassifier, dict[str, Any]]:
    """Returns the model, and the names under which `to_pytorch` writes it back.

    A tensor of unknown use is refused, unless the import is going to be `verified` against the user's predictions.
    """
    unused = {name: array for name, array in tensors.items() if TRAINING_ONLY.search(name)}
    tensors = {name: array for name, array in tensors.items() if name not in unused}
    prefixes = [name.removesuffix("weight_hh_l0") for name in tensors if name.endswith("weight_hh_l0")]
    if len(prefixes) != 1:
        raise needs_wrap(
            f"Expected one nn.RNN, nn.LSTM or nn.GRU, and found {quoted(prefixes) or 'none'} among {quoted(tensors)}."
        )
    prefix = prefixes[0]
    unread = dict(tensors)
    if projected := [name for name in tensors if "weight_hr_l" in name]:
        raise needs_wrap(f"An LSTM with proj_size is not supported: {quoted(projected)}.")
    rows, hidden = tensors[prefix + "weight_hh_l0"].shape
    kind = next((kind for kind in _TORCH_CELLS if CELLS[kind].gates * hidden == rows), None)
    if kind is None:
        raise needs_wrap(f"The shape of {prefix}weight_hh_l0, {(rows, hidden)}, is not an RNN's, an LSTM's or a GRU's.")
    if activation != "tanh" and kind != "rnn":
        raise UserError(f"--activation is for a vanilla RNN, and these weights are of a {kind.upper()}.")
    matches = [re.fullmatch(re.escape(prefix) + r"(?:weight|bias)_[ih]h_l(\d+)(_reverse)?", name) for name in tensors]
    layers = 1 + max(int(match[1]) for match in matches if match)
    num_directions = 2 if any(match and match[2] for match in matches) else 1
    biased = any(name.startswith(prefix + "bias_") for name in tensors)
    dim = tensors.get(prefix + "weight_ih_l0", np.zeros(0)).shape[-1]

    def take(name: str, *shape: int) -> np.ndarray:
        if name not in unread:
            raise needs_wrap(f"The tensor {name!r} is missing.")
        if unread[name].shape != shape:
            raise needs_wrap(f"The tensor {name!r} has the shape {unread[name].shape}, where {shape} was expected.")
        return unread.pop(name)

    directions = []
    for number, suffix in enumerate(_suffixes(layers, num_directions)):
        input_kernel = take(
            f"{prefix}weight_ih{suffix}", rows, dim if number < num_directions else num_directions * hidden
        ).T
        kernel = take(f"{prefix}weight_hh{suffix}", rows, hidden).T
        bias = None
        candidate = None
        if biased:
            recurrent_bias = take(f"{prefix}bias_hh{suffix}", rows).copy()
            if kind == "gru":
                # The bias of `n` stands inside the reset product, so it cannot be added to the other.
                candidate = recurrent_bias[2 * hidden :].copy()
                recurrent_bias[2 * hidden :] = 0
            bias = take(f"{prefix}bias_ih{suffix}", rows) + recurrent_bias
        directions.append(Direction(input_kernel, bias, kernel, candidate))

    outputs = (classes, 1) if classes == 2 else (classes,)
    heads = [
        name
        for name, array in unread.items()
        if array.ndim == 2 and array.shape[1] == num_directions * hidden and len(array) in outputs
    ]
    head_name = _only(
        [name for name in heads if name != table_name],
        f"a linear head from {num_directions * hidden} features to {classes} --labels",
        unread,
    )
    head = unread.pop(head_name)
    bias_name = head_name.removesuffix("weight") + "bias"
    head_bias = take(bias_name, len(head)) if bias_name in unread else None
    tables = [
        name
        for name, array in unread.items()
        if array.shape[1:] == (dim,) and name.removesuffix("weight") + "bias" not in unread
    ]
    table_name = _only(
        [name for name in tables if table_name in (None, name)], f"an embedding of width {dim} (--table_name)", unread
    )
    table = unread.pop(table_name)
    if unread and not verified:
        raise needs_wrap(
            f"Only an embedding, an RNN and one linear head can be imported, not {quoted(unread)}. "
            "If those play no part in prediction, show it with --verify."
        )
    unused |= unread
    architecture = Architecture(Cell(kind, activation), dim, hidden, len(head), layers, num_directions == 2, pooling)
    origin: dict[str, Any] = {"framework": "torch", "rnn": prefix, "table": table_name, "head": head_name}
    if unused:
        origin["unused"] = list(unused)
        origin["buffers"] = {name: array.tolist() for name, array in unused.items() if array.size <= MAX_BUFFER_SIZE}
    return RNNClassifier(table, Network(architecture, directions, head.T, head_bias)), origin


def _suffixes(layers: int, num_directions: int) -> list[str]:
    return [f"_l{layer}{side}" for layer in range(layers) for side in ("", "_reverse")[:num_directions]]


def _only(names: list[str], wanted: str, unread: Tensors) -> str:
    if len(names) != 1:
        shapes = quoted(f"{name} {unread[name].shape}" for name in names or unread)
        raise needs_wrap(
            f"Expected {wanted}, and found {'several:' if names else 'none among'} {shapes or 'no other tensor'}."
        )
    return names[0]


def to_pytorch(model: RNNClassifier, origin: dict[str, Any]) -> Tensors:
    """Under the imported names, or else for modules called `embedding`, `rnn` and `head`."""
    shape = model.architecture
    network = model.network
    is_supported = shape.cell in (*map(Cell, _TORCH_CELLS), Cell("rnn", "relu"))
    if not is_supported or len(set(shape.widths)) > 1:
        raise UserError(
            f"PyTorch has no module for layers of {shape.widths} units with {shape.cell}. Use --format=keras."
        )
    if shape.padded_to:
        raise UserError("This model reads its padding after masking it, as only Keras does. Use --format=keras.")
    if origin.get("framework") != "torch":
        origin = {"rnn": "rnn.", "table": "embedding.weight", "head": "head.weight"}
    tensors = {origin["table"]: model.table[...], origin["head"]: network.head[...].T}
    tensors |= {name: np.array(values, np.float32) for name, values in origin.get("buffers", {}).items()}
    if network.head_bias is not None:
        tensors[origin["head"].removesuffix("weight") + "bias"] = network.head_bias[...]
    for direction, suffix in zip(network.directions, _suffixes(shape.layers, shape.directions), strict=True):
        parts: dict[str, Any] = {"weight_ih": direction.input_kernel[...].T, "weight_hh": direction.kernel[...].T}
        if direction.bias is not None:
            # PyTorch's two biases are only ever added, but for the one inside a GRU's reset product.
            inner = np.zeros(0, np.float32) if direction.candidate is None else direction.candidate[...]
            parts |= {
                "bias_ih": direction.bias[...],
                "bias_hh": np.pad(inner, (direction.bias.shape[0] - len(inner), 0)),
            }
        tensors |= {origin["rnn"] + name + suffix: array for name, array in parts.items()}
    return {name: np.array(array, order="C") for name, array in tensors.items()}
