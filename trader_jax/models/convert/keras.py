"""An embedding, recurrent layers and a dense head, to and from a Keras 3 file. Keras itself is not needed or run."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from trader_jax.errors import UserError, brief
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.networks.cells import ACTIVATIONS, Cell
from trader_jax.models.networks.rnn import Architecture, Direction, Network, RNNClassifier

_CELLS = {"SimpleRNN": "rnn", "LSTM": "lstm", "GRU": "gru"}
_POOLING = {"GlobalAveragePooling1D": "mean", "GlobalMaxPooling1D": "max"}
# Layers that pass their input on at prediction time.
_NO_OP_LAYERS = re.compile(
    r"InputLayer|Identity|ActivityRegularization|GaussianNoise|(Alpha|Gaussian|Spatial)?Dropout(1D)?"
)
# The name of a dtype policy with 16 bits, as it stands in a config.
_HALF_PRECISION = re.compile(r'("(?:name|dtype)": )"(?:mixed_)?b?float16"')
_GROUPS = {"SimpleRNN": "simple_rnn"}


class _Layer(NamedTuple):
    kind: str
    config: dict[str, Any]
    # Where its weights are in `model.weights.h5`.
    group: str

    def refuse(self, what: str) -> UserError:
        return needs_wrap(f"Layer {self.config['name']!r} ({self.kind}): {what} is not supported.")


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise UserError("Keras files need h5py. Run: pip install h5py") from None
    return h5py


def _layers(config: dict[str, Any]) -> Iterator[_Layer]:
    """The layers that do something at prediction time. They have to form one chain."""
    if config["class_name"] not in ("Sequential", "Functional"):
        raise needs_wrap(
            f"The model is of the class {config['class_name']!r}. Only Sequential and Functional are supported."
        )
    counts: Counter[str] = Counter()
    previous = None
    for entry in config["config"]["layers"]:
        kind = entry["class_name"]
        if not (entry.get("module") or "").startswith("keras"):
            kind = f"custom {kind}"
        group = f"layers/{_GROUPS.get(kind, kind.lower())}"
        if counts[kind]:
            group += f"_{counts[kind]}"
        layer = _Layer(kind, entry["config"], group)
        counts[kind] += 1
        if kind == "NotEqual":
            continue
        input_layers = re.findall(
            r'"keras_history": \["([^"]+)"', json.dumps([node["args"] for node in entry.get("inbound_nodes", [])])
        )
        if input_layers not in ([], [previous]):
            raise layer.refuse("a layer with several inputs, or one that skips another,")
        if "Quantized" in str(layer.config.get("dtype")) or layer.config.get("lora_rank"):
            raise layer.refuse("a quantised layer, or one with LoRA,")
        previous = layer.config["name"]
        if not _NO_OP_LAYERS.fullmatch(kind):
            yield layer


def _directions(layer: _Layer) -> list[_Layer]:
    if layer.kind != "Bidirectional":
        return [layer]
    if layer.config["merge_mode"] != "concat":
        raise layer.refuse(f"merge_mode={layer.config['merge_mode']!r}")
    sides = {"forward_layer": layer.config["layer"], "backward_layer": layer.config["backward_layer"]}
    return [_Layer(side["class_name"], side["config"], f"{layer.group}/{name}") for name, side in sides.items()]


def _cell(layer: _Layer, backward: bool) -> Cell:
    if layer.kind not in _CELLS:
        raise layer.refuse("this kind of layer, at this place,")
    for setting, value in (("go_backwards", backward), ("stateful", False), ("return_state", False)):
        if layer.config[setting] != value:
            raise layer.refuse(f"{setting}={layer.config[setting]}")
    activations = [layer.config["activation"], layer.config.get("recurrent_activation", "sigmoid")]
    if unknown := [name for name in activations if str(name) not in ACTIVATIONS]:
        raise layer.refuse(f"the activation {str(unknown[0])[:60]}")
    return Cell(_CELLS[layer.kind], activations[0], activations[1], layer.config.get("reset_after", True))


def _swap_gates(array: np.ndarray) -> np.ndarray:
    """Between Keras's z, r, h and our r, z, n, in either direction."""
    z_or_r, r_or_z, n = np.split(array, 3, axis=-1)
    return np.concatenate([r_or_z, z_or_r, n], axis=-1)


def _direction(cell: Cell, arrays: list[np.ndarray]) -> Direction:
    """Converts one Keras cell's arrays to our weights."""
    if cell.kind == "gru":
        arrays = [_swap_gates(array) for array in arrays]
    input_kernel, kernel, *rest = arrays
    bias = rest[0] if rest else None
    candidate = None
    gates = 2 * len(kernel)
    if cell.kind == "gru" and not cell.reset_after:
        kernel, candidate = np.hsplit(kernel, [gates])
    elif cell.kind == "gru" and bias is not None:
        input_bias, recurrent_bias = bias
        bias = input_bias + np.pad(recurrent_bias[:gates], (0, len(kernel)))
        candidate = recurrent_bias[gates:]
    return Direction(input_kernel, bias, kernel, candidate)


def _arrays(cell: Cell, direction: Direction) -> list[np.ndarray]:
    """Converts our weights to one Keras cell's arrays."""
    kernel = np.asarray(direction.kernel[...])
    bias = None if direction.bias is None else np.asarray(direction.bias[...])
    if direction.candidate is not None and not cell.reset_after:
        kernel = np.hstack([kernel, direction.candidate[...]])
    elif direction.candidate is not None and bias is not None:
        bias = np.stack([bias, np.pad(direction.candidate[...], (2 * len(kernel), 0))])
    arrays = [np.asarray(direction.input_kernel[...]), kernel]
    if bias is not None:
        arrays.append(bias)
    return list(map(_swap_gates, arrays)) if cell.kind == "gru" else arrays


def _parts(config: dict[str, Any]) -> tuple[_Layer, list[list[_Layer]], str, _Layer]:
    """The embedding, each recurrent layer's directions, the pooling and the head."""
    layers = list(_layers(config))
    last = layers.pop() if layers and layers[-1].kind in ("Activation", "Softmax") else None
    if len(layers) < 3:
        raise needs_wrap("Expected an Embedding, recurrent layers and a Dense head.")
    embedding, *middle, head = layers
    for layer, kind in ((embedding, "Embedding"), (head, "Dense")):
        if layer.kind != kind:
            raise layer.refuse(f"this layer in place of {kind}")
    activations = [head.config["activation"]]
    if last:
        activations.append(last.config.get("activation", "softmax"))
    nonlinear = [name for name in activations if name != "linear"]
    expected = "sigmoid" if head.config["units"] == 1 else "softmax"
    if nonlinear not in ([], [expected]):
        raise head.refuse(f"the activation {' then '.join(map(str, activations))} on {head.config['units']} units")
    pooling = "last"
    if middle[-1].kind in _POOLING and len(middle) > 1:
        pooling = _POOLING[middle.pop().kind]
    return embedding, list(map(_directions, middle)), pooling, head


def _float32(dataset: Any) -> np.ndarray:
    """HDF5 has no bfloat16, so Keras stores its raw bytes."""
    array = np.asarray(dataset)
    return (array.view(jnp.bfloat16) if dataset.attrs.get("dtype") == "bfloat16" else array).astype(np.float32)


def from_keras(path: Path) -> tuple[RNNClassifier, dict[str, Any]]:
    """Returns the model, and what `to_keras` needs to write it back."""
    h5py = _h5py()
    try:
        with zipfile.ZipFile(path) as archive:
            config, metadata = (json.loads(archive.read(name)) for name in ("config.json", "metadata.json"))
            weights = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
        embedding, layers, pooling, head = _parts(config)

        def arrays(group: str, at_least: int = 1) -> list[np.ndarray]:
            stored = weights[f"{group}/vars"]
            return [_float32(stored[str(number)]) for number in range(max(len(stored), at_least))]

        cell = _cell(layers[0][0], False)
        for sides in layers:
            for backward, side in enumerate(sides):
                same_cell = _cell(side, bool(backward)) == cell
                same_width = side.config["units"] == sides[0].config["units"]
                if not (same_cell and same_width and len(sides) == len(layers[0])):
                    raise side.refuse("a stack of different cells or directions")
        if layers[-1][0].config["return_sequences"] != (pooling != "last"):
            raise head.refuse("a head on every step")
        directions = [_direction(cell, arrays(f"{side.group}/cell", 2)) for sides in layers for side in sides]
        (table,) = arrays(embedding.group)
        kernel, *bias = arrays(head.group)
    except (zipfile.BadZipFile, KeyError, OSError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is damaged or is not a Keras 3 model: {brief(error)}") from None

    widths = tuple(sides[0].config["units"] for sides in layers)
    hidden = widths if len(set(widths)) > 1 else widths[0]
    architecture = Architecture(
        cell, table.shape[1], hidden, kernel.shape[1], len(layers), len(layers[0]) == 2, pooling
    )
    # The optimiser's state is not carried over, so an exported model comes back uncompiled.
    unused = ["optimizer"] if config.pop("compile_config", None) else []
    # It comes back in float32 too, since 16 bits would round a repair away.
    float32_config, half_count = _HALF_PRECISION.subn(r'\1"float32"', json.dumps(config))
    shape = config["config"]["layers"][0]["config"].get("batch_shape") or [None]
    origin = {"framework": "keras", "config": json.loads(float32_config), "metadata": metadata}
    for key, layer in (("first_zero_when_masked", layers[0]), ("zero_when_masked", layers[-1])):
        origin[key] = len(layer) == 2 or layer[0].config.get("zero_output_for_mask", False)
    origin |= {"unused": unused, "half_precision": bool(half_count)}
    origin |= {"mask_zero": embedding.config["mask_zero"], "input_length": shape[-1]}
    return RNNClassifier(table, Network(architecture, directions, kernel, bias[0] if bias else None)), origin


def to_keras(model: RNNClassifier, origin: dict[str, Any], path: Path) -> None:
    if origin.get("framework") != "keras":
        raise UserError("Only a model that was imported from Keras can be written as one. Use --format=torch.")
    embedding, layers, _, head = _parts(origin["config"])
    network = model.network
    groups: dict[str, list] = {embedding.group: [model.table[...]]}
    groups[head.group] = [weights[...] for weights in (network.head, network.head_bias) if weights is not None]
    for side, direction in zip((side for sides in layers for side in sides), network.directions, strict=True):
        groups[f"{side.group}/cell"] = _arrays(model.architecture.cell, direction)
    content = io.BytesIO()
    with _h5py().File(content, "w") as file:
        for group, arrays in groups.items():
            for number, array in enumerate(arrays):
                file[f"{group}/vars/{number}"] = np.asarray(array)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("config", "metadata"):
            archive.writestr(f"{name}.json", json.dumps(origin[name]))
        archive.writestr("model.weights.h5", content.getvalue())
