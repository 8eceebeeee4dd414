"""Runs a user's PyTorch module with embeddings that we supply in place of its embedding lookup.

The module is not converted: it runs in PyTorch, on its own device. `encode` is the user's function from texts to the
module's arguments.
"""

import contextlib
import copy
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from trader_jax.errors import UserError, brief
from trader_jax.models.model import Model
from trader_jax.models.wrap.adapter import Adapter, NetworkInputs, RunSpec, Weights, arguments_for, temporary_attribute
from trader_jax.models.wrap.adapting import classes_for, wrap_network
from trader_jax.models.wrap.buffers import TorchViews
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Output, OutputLabels
from trader_jax.models.wrap.inputs.layout import as_array
from trader_jax.models.wrap.packages import is_a
from trader_jax.runtime.gpu_memory import share_gpu_memory

# Runs must not overlap: PyTorch's random generator is global, and a run patches its module.
_RUN_LOCK = threading.RLock()
_ATTENTION = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
_TEXTS_PER_CALL = 32


class EmbeddingLookup(NamedTuple):
    """A module's arguments, the table that replaces its own, and a function from ids to that table's rows."""

    encoded: Any
    vectors: torch.Tensor
    locate: Callable[[torch.Tensor], torch.Tensor]


class TorchAdapter(Adapter):
    """Runs a PyTorch module.
    Args:
        module: The module, which is copied.
        as_given: Puts a module back into the wrapper that it came in, such as `DataParallel`.
        prefix: What that wrapper puts before the keys of the `state_dict`.
    """

    framework = "pytorch"
    traceable = False
    views = TorchViews()

    def __init__(self, module: nn.Module, as_given: Callable[[Any], Any] = lambda module: module, prefix: str = ""):
        self.model = copied(module).eval()
        self._as_given = as_given
        self._prefix = prefix
        self._working = copied(self.model)
        self._parameters = dict(self._working.named_parameters())
        self._device = _device_of(self._working)
        layers = list(self._working.modules())
        self._recurrent = [layer for layer in layers if isinstance(layer, nn.RNNBase)]
        self._dropouts = [layer for layer in layers if isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p]
        self._state_layers = self._recurrent or self._attention(layers)[-1:]
        self.has_dropout = bool(self._dropouts)
        self.averages_states = not self._recurrent
        self.tolerance = tolerance_of(self.model)
        for layer in self._recurrent:
            # cuDNN gives a gradient only in training mode, which without dropout computes the same.
            layer.training = True
            layer.dropout = 0.0

    @staticmethod
    def _attention(layers: list[nn.Module]) -> list[nn.Module]:
        # The innermost model of transformers is the encoder without its head.
        encoders = [layer for layer in layers[1:] if hasattr(layer, "base_model_prefix")]
        kinds = ([layer for layer in layers if isinstance(layer, kind)] for kind in _ATTENTION)
        return encoders or next(filter(None, kinds), [])

    @contextlib.contextmanager
    def transformer_layers(self) -> Iterator[Sequence[nn.Module]]:
        stacks = [
            stack
            for encoder in self._state_layers
            for stack in encoder.modules()
            if isinstance(stack, nn.ModuleList)
            and len(stack) == getattr(getattr(encoder, "config", None), "num_hidden_layers", None)
        ]
        is_single = len(stacks) == 1 and not getattr(self._state_layers[0].config, "is_encoder_decoder", False)
        with _RUN_LOCK:
            yield list(stacks[0]) if is_single else []

    def tables(self) -> Weights:
        layers = self.model.modules()
        weights = {id(layer.weight) for layer in layers if isinstance(layer, nn.Embedding | nn.EmbeddingBag)}
        return {name: as_array(each) for name, each in self.model.named_parameters() if id(each) in weights}

    def weights(self) -> Weights:
        floats = {name: each for name, each in self.model.named_parameters() if each.is_floating_point()}
        # If all parameters are frozen, assume that was for inference, and train them all.
        trained = {name: each for name, each in floats.items() if each.requires_grad} or floats
        return {name: as_array(each) for name, each in trained.items()}

    def rebuild(self, weights: Weights) -> nn.Module:
        module = copied(self.model)
        _assign(dict(module.named_parameters()), weights)
        return module

    def as_given(self, model: nn.Module) -> Any:
        return self._as_given(model)

    def arrays(self, model: nn.Module) -> Weights:
        return {name: as_array(parameter) for name, parameter in model.named_parameters()}

    def answer(self, model: nn.Module, encoded: Any) -> Any:
        with _RUN_LOCK, torch.no_grad():
            return self._call(model, encoded)

    def last_layer(self, columns: int) -> tuple[str, str | None] | None:
        found = _last_linear(self.model, columns)
        if found is None:
            return None
        name, layer = found
        return f"{name}.weight", None if layer.bias is None else f"{name}.bias"

    def last_layer_inputs(
        self, model: nn.Module, columns: int, texts: Sequence[str], encode: Encode | None
    ) -> np.ndarray | None:
        found = _last_linear(model, columns)
        assert found is not None
        seen: list[np.ndarray] = []
        parts = []
        # Texts of similar length share a call, which saves padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        with found[1].register_forward_pre_hook(lambda _, arguments: seen.append(as_array(arguments[0]))):
            for rows in np.array_split(order, -(-len(order) // _TEXTS_PER_CALL)):
                self.answer_texts(model, [texts[row] for row in rows], encode)
                if len(seen) != 1 or seen[0].shape[:-1] != rows.shape:
                    return None
                parts.append(seen.pop())
        return np.concatenate(parts, dtype=np.float32)[np.argsort(order)]

    def convert(self, column: np.ndarray, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return torch.tensor(np.ascontiguousarray(column), dtype=example.dtype, device=example.device)
        return column.astype(example.dtype) if hasattr(example, "dtype") else column.astype(int).tolist()

    def run(self, spec: RunSpec, weights: Weights, feed: NetworkInputs) -> tuple[Any, list[Any]]:
        table = self._parameters[spec.table]
        states = []
        _assign(self._parameters, weights)
        vector_rows = torch.tensor(np.ascontiguousarray(feed.vector_rows), dtype=torch.long, device=self._device)
        lookup = self._lookup_for(spec, spec.layout.join(feed.columns, self.convert), feed.vectors, vector_rows)
        with contextlib.ExitStack() as patches:
            for layer in self._working.modules():
                if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.weight is table:
                    patches.enter_context(
                        temporary_attribute(layer, "forward", _forward_with_table(layer, spec, lookup))
                    )
            if spec.with_states:
                for layer in self._state_layers:
                    hook = layer.register_forward_hook(
                        lambda layer, _, output: states.append(_batch_first(layer, output))
                    )
                    patches.enter_context(hook)
            answer = self._call(self._working, lookup.encoded)
        return spec.output(answer), states

    def _lookup_for(
        self, spec: RunSpec, encoded: Any, vectors: torch.Tensor, vector_rows: torch.Tensor
    ) -> EmbeddingLookup:
        return EmbeddingLookup(encoded, vectors, lambda ids: spec.locate(ids, vector_rows))

    def evaluate(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, seed: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        # Dropout draws the same mask as in the backward pass only if both run with gradients enabled.
        with self._running(seed), torch.set_grad_enabled(bool(seed)):
            answer, states = self.run(spec, weights, feed._replace(vectors=self._tensor(feed.vectors)))
        return as_array(answer), [as_array(state) for state in states]

    def vjp(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, cotangent: np.ndarray, wrt_weights: bool, seed: int
    ) -> list[Any]:
        with self._running(seed), torch.enable_grad():
            inputs = [self._tensor(feed.vectors)]
            if wrt_weights:
                inputs += [self._parameters[name] for name in weights]
            for tensor in inputs:
                tensor.requires_grad_()
            answer, _ = self.run(spec, weights, feed._replace(vectors=inputs[0]))
            total = (answer.reshape(cotangent.shape) * self._tensor(cotangent)).sum()
            d_vectors, *d_weights = torch.autograd.grad(total, inputs, materialize_grads=True)
        return [as_array(d_vectors.to_dense()), *(each.to_dense().float() for each in d_weights)]

    def save(self, model: nn.Module, folder: Path, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
        state = model.state_dict(prefix=self._prefix)
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
        safetensors.torch.save_file(tensors, folder / "model.safetensors")

    def load(self, folder: Path) -> nn.Module:
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        module = copied(self.model)
        state = {name.removeprefix(self._prefix): tensor for name, tensor in tensors.items()}
        module.load_state_dict(state)
        return module

    @contextlib.contextmanager
    def _running(self, seed: int) -> Iterator[None]:
        """Switches the dropout layers on if there is a seed. The user's own random state is left as it was."""
        devices = [self._device] if self._device.type == "cuda" else []
        with _RUN_LOCK, torch.inference_mode(False), torch.random.fork_rng(devices, enabled=bool(seed)):
            for layer in self._dropouts:
                layer.training = bool(seed)
            if seed:
                generator = torch.cuda.default_generators[self._device.index] if devices else torch.default_generator
                generator.manual_seed(seed)
            yield

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self._device)

    def _call(self, model: nn.Module, encoded: Any) -> Any:
        return call(model, encoded)


def _last_linear(module: nn.Module, columns: int) -> tuple[str, nn.Linear] | None:
    """The last linear layer with so many outputs that the module defines, and its name."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    return next(((name, layer) for name, layer in reversed(layers) if layer.out_features == columns), None)


def call(module: nn.Module, encoded: Any) -> Any:
    """Calls a module with what `encode` returned."""
    device = _device_of(module)
    arguments, keywords = arguments_for(module.forward, encoded)
    arguments = tuple(_to_device(value, device) for value in arguments)
    keywords = {key: _to_device(value, device) for key, value in keywords.items()}
    with uncompiled(), user_code("its forward"):
        return module(*arguments, **keywords)


def _to_device(value: Any, device: torch.device) -> Any:
    """Moves ids and masks to the device, as tensors. Lengths stay on the CPU, as `pack_padded_sequence` needs."""
    if isinstance(value, np.ndarray) or (type(value) is list and value and type(value[0]) is list):
        with contextlib.suppress(ValueError, TypeError):
            value = torch.tensor(value)
    is_matrix = isinstance(value, torch.Tensor) and value.ndim > 1
    return value.to(device) if is_matrix else value


def _device_of(module: nn.Module) -> torch.device:
    first_parameter = next(module.parameters(), None)
    return torch.zeros(0).device if first_parameter is None else first_parameter.device


def jax_device() -> torch.device:
    """Where to put a model that this package opens: on JAX's GPU if PyTorch can use it, and else on the CPU."""
    share_gpu_memory()
    device = jax.local_devices()[0]
    if device.platform == "gpu" and torch.cuda.is_available():
        return torch.device("cuda", device.local_hardware_id)
    return torch.device("cpu")


def tolerance_of(module: nn.Module) -> float:
    """How far two runs may differ by rounding."""
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in module.parameters()):
        return 3e-2
    return Adapter.tolerance if _device_of(module).type == "cpu" else 2e-3


def copied(module: nn.Module) -> nn.Module:
    # A module often keeps its last attention weights, and `deepcopy` refuses a tensor that is not a graph leaf.
    kept = [value for layer in module.modules() for value in vars(layer).values() if isinstance(value, torch.Tensor)]
    try:
        with torch.inference_mode(False):
            return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in kept if not tensor.is_leaf})
    except Exception as error:  # An attribute of any class may refuse to be copied.
        raise UserError(
            f"{type(module).__name__} cannot be copied ({brief(error)}), and wrap never changes your own object. "
            "Wrap a function from texts to probabilities instead."
        ) from error


def _assign(parameters: Mapping[str, nn.Parameter], weights: Weights) -> None:
    for name, array in weights.items():
        tensor = array if isinstance(array, torch.Tensor) else torch.from_numpy(np.require(array, requirements="W"))
        parameters[name].data.copy_(tensor)


def _forward_with_table(layer: nn.Module, spec: RunSpec, lookup: EmbeddingLookup) -> Any:
    """The layer's own `forward` on another table, so that its scaling, `max_norm` or pooling still apply."""

    def forward(input: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
        table = {"weight": lookup.vectors.to(layer.weight.dtype, copy=True)}
        padding = 0 if layer.padding_idx == spec.layout.pad else None
        with (
            temporary_attribute(layer, "_parameters", layer._parameters | table),
            temporary_attribute(layer, "padding_idx", padding),
            temporary_attribute(layer, "sparse", False),
        ):
            return type(layer).forward(layer, lookup.locate(input).to(input.dtype), *arguments, **keywords)

    return forward


def _batch_first(layer: nn.Module, output: Any) -> torch.Tensor:
    """A recurrent or attention layer's output with the batch axis first. Of a packed sequence, the last step."""
    output = output if isinstance(output, torch.Tensor) else output[0]
    if isinstance(output, PackedSequence):
        padded, lengths = pad_packed_sequence(output, batch_first=True)
        return padded[torch.arange(len(lengths)), lengths - 1]
    is_batch_first = next((inner.batch_first for inner in layer.modules() if hasattr(inner, "batch_first")), True)
    return output if is_batch_first else output.transpose(0, 1)


class Wrappers(NamedTuple):
    """`prefix` begins the module's keys in the outer `state_dict`. `apply` puts the wrappers around another module."""

    prefix: str = ""
    apply: Callable[[nn.Module], nn.Module] = lambda module: module


def without_wrappers(module: nn.Module) -> tuple[nn.Module, Wrappers]:
    """Takes off `DataParallel` and `torch.compile`, which change how a module runs but not what it computes."""
    if isinstance(module, nn.DataParallel):
        settings = (module.device_ids or None, getattr(module, "output_device", None), getattr(module, "dim", 0))
        return _inside(module, "module", lambda inner: nn.DataParallel(inner, *settings))
    if isinstance(module, nn.parallel.DistributedDataParallel):
        # A new one would wait for the other processes of its group.
        return without_wrappers(module.module)
    if "_orig_mod" in module._modules:
        kind: Any = type(module)
        context = module.dynamo_ctx
        return _inside(module, "_orig_mod", lambda inner: kind(inner, context))
    return module, Wrappers()


def _inside(outer: nn.Module, name: str, rewrap: Callable[[nn.Module], nn.Module]) -> tuple[nn.Module, Wrappers]:
    module, inner = without_wrappers(outer.get_submodule(name))
    return module, Wrappers(f"{name}.{inner.prefix}", lambda new: rewrap(inner.apply(new)).eval())


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Runs a module's compiled parts eagerly, as they would compile again for every shape and swapped table."""
    # Importing the compiler takes seconds, and nothing is compiled without it.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


def wrap_module(
    model: nn.Module, labels: tuple[str, ...] | None, encode: Any, multi_label: bool, output: Output | None
) -> Model:
    """`encode` may also be a tokenizer of transformers. That library is imported only where it is in use."""
    module, wrappers = without_wrappers(model)
    inner = next((layer for layer in module.modules() if is_a(layer, "transformers", "PreTrainedModel")), None)
    if inner is None and not is_a(encode, "transformers", "PreTrainedTokenizerBase"):
        adapter = TorchAdapter(module, wrappers.apply, wrappers.prefix)
        return wrap_network(adapter, classes_for((), labels, multi_label), encode, output)
    from trader_jax.models.wrap.huggingface.models import wrap_around_transformer, wrap_transformer

    if inner is module or is_a(module, "peft", "PeftModel") or is_a(module, "peft", "PeftMixedModel"):
        return wrap_transformer(model, labels, encode, multi_label, output)
    return wrap_around_transformer(model, inner, labels, encode, multi_label, output)
