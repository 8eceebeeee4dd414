"""Between a Hugging Face checkpoint's tensors and a `Transformer`'s weights."""

import dataclasses
import re
from collections.abc import Iterator

import jax
import numpy as np

from trader_jax.errors import UserError, quoted
from trader_jax.models.convert.hub import weight_files
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.convert.tensors import TRAINING_ONLY, read_tensors
from trader_jax.models.convert.transformer_names import BODIES, IGNORED_TENSORS, NAMES
from trader_jax.models.networks.pooling_layer import pooling_weights
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.networks.transformer_blocks import GPT_FAMILIES

_FUSED = ("query", "key", "value")


def _hf_name(family: str, pooled: bool, layer: str | None, part: str, kind: str | None) -> str:
    """A tensor's name, without the encoder's prefix."""
    stem = "classifier" if pooled and part == "head" else NAMES[family][part].format(layer)
    if not kind or _is_per_head(stem, kind):
        return stem
    return f"{stem}.bias" if kind == "bias" else f"{stem}.weight"


def _is_per_head(name: str, kind: str | None) -> bool:
    """XLNet's attention weights are bare `[dim, heads, width]` tensors."""
    return kind == "kernel" and ".rel_attn." in name


class TransformerCheckpoint:
    """A checkpoint as a `WeightSource`. It fails on a missing or misshaped tensor, and remembers which were read.

    With `new_head`, it draws the head from that generator. `pooled` says that a head reads a sentence vector.
    """

    def __init__(self, name: str, family: str, *, pooled: bool = False, new_head: np.random.Generator | None = None):
        self.name = name
        self.family = family
        self.pooled = pooled
        self.new_head = new_head
        self.read: set[str] = set()
        self.in_body: set[str] = set()
        self.tensors: dict[str, np.ndarray] = {}
        prefix = re.compile(rf"^({BODIES[family][0]}\.|body\.)?(transformer\.)?")
        for path in weight_files(name):
            for saved, array in read_tensors(path).items():
                short = prefix.sub("", saved).replace(".gamma", ".weight").replace(".beta", ".bias")
                self.tensors[short] = array
                if prefix.sub("", saved) != saved or re.match(r"(embeddings|encoder|layer|h)\.", short):
                    self.in_body.add(short)

    @property
    def outputs(self) -> int:
        """The number of outputs of its head for classifying texts, or 0."""
        return len(self.tensors.get(_hf_name(self.family, self.pooled, None, "head", "kernel"), ()))

    def __call__(self, weight_name: str, shape: tuple[int, ...]) -> np.ndarray:
        layer, part, kind = re.fullmatch(r"(?:(\d+)\.)?(\w+)(?:\.(\w+))?", weight_name).groups()  # type: ignore[union-attr]
        hf_name = _hf_name(self.family, self.pooled, layer, part, kind)
        if self.new_head and (part == "head" or (part == "pooler" and hf_name not in self.tensors)):
            deviation = 0.02 if kind == "kernel" else 0.0
            return self.new_head.normal(0, deviation, shape).astype(np.float32)
        if hf_name not in self.tensors:
            raise UserError(f"{self.name} lacks the tensor {hf_name!r}.")
        self.read.add(hf_name)
        array = self.tensors[hf_name]
        if _is_per_head(hf_name, kind):
            array = array.reshape(len(array), -1)
            if part == "merge":
                array = array.T
        elif ".c_attn." in hf_name:
            array = np.array_split(array, 3, axis=-1)[_FUSED.index(part)]
        elif kind == "kernel" and not (self.family in GPT_FAMILIES and layer):
            array = array.T
        if array.shape != shape:
            raise UserError(f"{self.name}: {hf_name!r} has the shape {self.tensors[hf_name].shape}, unlike its config.")
        return array

    def leftover_notes(self, *, own_class: bool) -> list[str]:
        """Says which tensors were not read. Refuses those that may be layers: in the encoder, or of an `own_class`."""
        unread = [name for name in self.tensors if name not in self.read and not re.fullmatch(IGNORED_TENSORS, name)]
        layers = [name for name in unread if (own_class or name in self.in_body) and not TRAINING_ONLY.search(name)]
        if layers:
            raise needs_wrap(f"{self.name} has tensors that a {self.family} does not: {quoted(layers)}.")
        if not unread:
            return []
        return [f"Left out, as they play no part in prediction: the tensors {quoted(unread)}."]


def with_stock_head(network: Transformer) -> Transformer:
    """The same function with the family's own head. A pooling layer becomes one more block."""
    architecture = network.architecture
    if not architecture.pooling_layer:
        return network
    weights = {".".join(filter(None, name)): array for *name, array in _weights(network)}
    weights |= pooling_weights(architecture, weights["head.kernel"], weights["head.bias"])
    stock = dataclasses.replace(architecture, layers=architecture.layers + 1, pooling="", pooling_layer=False)
    return Transformer(stock, network.words, lambda name, shape: weights.get(name, np.zeros(shape, np.float32)))


def to_tensors(network: Transformer) -> dict[str, np.ndarray]:
    """The state dict of the transformers model that computes the same."""
    architecture = network.architecture
    tensors = {}
    body = "body" if architecture.pooling else BODIES[architecture.family][0]
    fused: dict[str, dict[str, np.ndarray]] = {}
    for layer, part, kind, array in _weights(network):
        name = _hf_name(architecture.family, bool(architecture.pooling), layer, part, kind)
        if architecture.family == "distilbert" and layer:
            name = f"transformer.{name}"
        if part != "head" and (part != "pooler" or architecture.family == "bert"):
            name = f"{body}.{name}"
        if _is_per_head(name, kind):
            tensors[name] = (array.T if part == "merge" else array).reshape(architecture.dim, architecture.heads, -1)
        elif ".c_attn." in name:
            fused.setdefault(name, {})[part] = array
        else:
            tensors[name] = array.T if kind == "kernel" and not (architecture.causal and layer) else array
    tensors |= {name: np.concatenate([parts[part] for part in _FUSED], axis=-1) for name, parts in fused.items()}
    if architecture.relative:
        # Only XLNet's pre-training reads it.
        tensors[f"{body}.mask_emb"] = np.zeros((1, 1, architecture.dim), np.float32)
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def _weights(network: Transformer) -> Iterator[tuple[str | None, str, str | None, np.ndarray]]:
    """Each weight with its layer, part and kind, which is how a `WeightSource` is asked for it."""
    for path, array in jax.tree.leaves_with_path(network):
        keys = jax.tree_util.keystr(path[:-1], simple=True, separator=" ").split()
        names = [key for key in keys if key not in ("blocks", "relative")]
        part = names[0]
        kind = names[1] if len(names) > 1 else ""
        if keys[0] == "blocks":
            # The blocks' weights are stacked on the first axis.
            for layer, layer_array in enumerate(np.asarray(array)):
                yield str(layer), part, kind, layer_array
        else:
            yield None, part, kind, np.asarray(array)
