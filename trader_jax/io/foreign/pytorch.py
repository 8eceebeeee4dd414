"""An embedding, an RNN and a linear head, to and from a PyTorch state dict. Layers are found by shape and suffix."""

import re
from typing import Any

import numpy as np

from trader_jax.errors import UserError, quoted
from trader_jax.networks.cells import GATES, Cell
from trader_jax.networks.rnn import Architecture, Direction, Network, RNNClassifier

Tensors = dict[str, np.ndarray]


def from_pytorch(
    tensors: Tensors, classes: int, *, pooling: str, activation: str, table_name: str | None
) -> tuple[RNNClassifier, dict[str, Any]]:
    """Returns the model, and the names under which `to_pytorch` writes it back."""
    prefixes = [name.removesuffix("weight_hh_l0") for name in tensors if name.endswith("weight_hh_l0")]
    if len(prefixes) != 1:
        raise UserError(
            f"Expected one nn.RNN, nn.LSTM or nn.GRU, and found {quoted(prefixes) or 'none'} among {quoted(tensors)}."
        )
    prefix, rest = prefixes[0], dict(tensors)
    if projected := [name for name in tensors if "weight_hr_l" in name]:
        raise UserError(f"An LSTM with proj_size is not supported: {quoted(projected)}.")
    rows, hidden = tensors[prefix + "weight_hh_l0"].shape
    kind = next((kind for kind, gates in GATES.items() if gates * hidden == rows), None)
    if kind is None:
        raise UserError(f"The shape of {prefix}weight_hh_l0, {(rows, hidden)}, is not an RNN's, an LSTM's or a GRU's.")
    if activation != "tanh" and kind != "rnn":
        raise UserError(f"--activation is for a vanilla RNN, and these weights are of a {kind.upper()}.")
    found = [re.fullmatch(re.escape(prefix) + r"(?:weight|bias)_[ih]h_l(\d+)(_reverse)?", name) for name in tensors]
    layers = 1 + max(int(match[1]) for match in found if match)
    sides = 2 if any(match and match[2] for match in found) else 1
    biased = any(name.startswith(prefix + "bias_") for name in tensors)
    dim = tensors.get(prefix + "weight_ih_l0", np.zeros(0)).shape[-1]

    def take(name: str, *shape: int) -> np.ndarray:
        if name not in rest:
            raise UserError(f"The tensor {name!r} is missing.")
        if rest[name].shape != shape:
            raise UserError(f"The tensor {name!r} has the shape {rest[name].shape}, where {shape} was expected.")
        return rest.pop(name)

    directions = []
    for number, suffix in enumerate(_suffixes(layers, sides)):
        input_kernel = take(f"{prefix}weight_ih{suffix}", rows, dim if number < sides else sides * hidden).T
        kernel, bias, candidate = take(f"{prefix}weight_hh{suffix}", rows, hidden).T, None, None
        if biased:
            second = take(f"{prefix}bias_hh{suffix}", rows).copy()
            if kind == "gru":
                candidate, second[2 * hidden :] = second[2 * hidden :].copy(), 0
            bias = take(f"{prefix}bias_ih{suffix}", rows) + second
        directions.append(Direction(input_kernel, bias, kernel, candidate))

    outputs = (classes, 1) if classes == 2 else (classes,)
    heads = [
        name
        for name, array in rest.items()
        if array.ndim == 2 and array.shape[1] == sides * hidden and len(array) in outputs
    ]
    head_name = _only(
        [name for name in heads if name != table_name],
        f"a linear head from {sides * hidden} features to {classes} --labels",
        rest,
    )
    head, bias_name = rest.pop(head_name), head_name.removesuffix("weight") + "bias"
    head_bias = take(bias_name, len(head)) if bias_name in rest else None
    tables = [
        name
        for name, array in rest.items()
        if array.shape[1:] == (dim,) and name.removesuffix("weight") + "bias" not in rest
    ]
    table_name = _only(
        [name for name in tables if table_name in (None, name)], f"an embedding of width {dim} (--table_name)", rest
    )
    table = rest.pop(table_name)
    if rest:
        raise UserError(f"Only an embedding, an RNN and one linear head are supported, not {quoted(rest)}.")
    architecture = Architecture(Cell(kind, activation), dim, hidden, len(head), layers, sides == 2, pooling)
    layout = {"framework": "torch", "rnn": prefix, "table": table_name, "head": head_name}
    return RNNClassifier(table, Network(architecture, directions, head.T, head_bias)), layout


def _suffixes(layers: int, sides: int) -> list[str]:
    return [f"_l{layer}{side}" for layer in range(layers) for side in ("", "_reverse")[:sides]]


def _only(names: list[str], wanted: str, rest: Tensors) -> str:
    if len(names) != 1:
        shapes = quoted(f"{name} {rest[name].shape}" for name in names or rest)
        raise UserError(
            f"Expected {wanted}, and found {'several:' if names else 'none among'} {shapes or 'no other tensor'}."
        )
    return names[0]


def to_pytorch(model: RNNClassifier, layout: dict[str, Any]) -> Tensors:
    """Under the imported names, or else for modules called `embedding`, `rnn` and `head`."""
    shape, network = model.architecture, model.network
    plain = shape.cell in (Cell(shape.cell.kind), Cell("rnn", "relu"))
    if not plain or len(set(shape.widths)) > 1:
        raise UserError(
            f"PyTorch has no module for layers of {shape.widths} units with {shape.cell}. Use --format=keras."
        )
    if layout.get("framework") != "torch":
        layout = {"rnn": "rnn.", "table": "embedding.weight", "head": "head.weight"}
    tensors = {layout["table"]: model.table[...], layout["head"]: network.head[...].T}
    if network.head_bias is not None:
        tensors[layout["head"].removesuffix("weight") + "bias"] = network.head_bias[...]
    for own, suffix in zip(network.directions, _suffixes(shape.layers, shape.directions), strict=True):
        parts: dict[str, Any] = {"weight_ih": own.input_kernel[...].T, "weight_hh": own.kernel[...].T}
        if own.bias is not None:
            # PyTorch's two biases are only ever added, but for the one inside a GRU's reset product.
            inner = np.zeros(0, np.float32) if own.candidate is None else own.candidate[...]
            parts |= {"bias_ih": own.bias[...], "bias_hh": np.pad(inner, (own.bias.shape[0] - len(inner), 0))}
        tensors |= {layout["rnn"] + name + suffix: array for name, array in parts.items()}
    return {name: np.array(array, order="C") for name, array in tensors.items()}
