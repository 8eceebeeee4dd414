"""`Adapter`, the interface through which a network of any framework is run from its embeddings.

`encode` is the user's function from texts to the network's arguments, and `output` is their choice among its outputs.
"""

import abc
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, brief
from trader_jax.models.model import UserObject
from trader_jax.models.wrap.buffers import NumpyViews
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, OutputLabels, Selector
from trader_jax.models.wrap.inputs.layout import InputLayout

# Arrays by their names in the user's model.
Weights = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """The static settings of the forward pass of a user's network.
    Attributes:
        layout: How token ids become its arguments.
        table: The name of its embedding table.
        words: The number of rows in that table.
        output: Selects the scores from what it returns.
        positions_as_ids: Whether each token's id is replaced by `words` plus its row in `NetworkInputs.vectors`. This
            serves a network that sorts or reshapes its ids before it embeds them.
        with_states: Whether the outputs of its recurrent or attention layers are recorded.
    """

    layout: InputLayout
    table: str
    words: int
    output: Selector
    positions_as_ids: bool = False
    with_states: bool = False

    def locate(self, ids: Any, vector_rows: Any) -> Any:
        """The row of `NetworkInputs.vectors` for each id that reaches the embedding layer."""
        if not self.positions_as_ids:
            return vector_rows
        is_token = ids // self.words > 0
        return (ids - self.words) * is_token


class NetworkInputs(NamedTuple):
    """One batch for a user's network.
    Attributes:
        vectors: Replaces the embedding table: the padding's vector, and then one for each token of the batch.
        columns: The value of each of the layout's arguments.
        vector_rows: Each token's row in `vectors`, in the shape of the ids.
    """

    vectors: Any
    columns: list[Any]
    vector_rows: Any


class Reopened(NamedTuple):
    """A network as it is loaded from a folder, and the folder's own `encode` if it holds a tokenizer."""

    network: UserObject
    encode: Encode | None = None


class Adapter(abc.ABC):
    """A private copy of a user's network, which runs with other weights and with embeddings that we supply.

    Attributes:
        framework: Its name in a model's `origin`.
        model: The network as the user gave it, to be called but never changed.
        traceable: Whether `run` is JAX code. If not, the adapter implements `evaluate` and `vjp`.
        views: How `evaluate` and `vjp` get the weights that JAX holds.
        has_dropout: Whether a `seed` switches the network's own dropout on.
        averages_states: Whether a text's state is the mean over its tokens, as after attention, and not the last one.
        tolerance: How far two runs may differ by rounding.
        output_names: The names of its outputs, where it returns them as a list.
        start_token: The token that its decoder reads before a text, if it has a decoder.
        needs_code: Whether the user's `encode` or `output` is needed to run it, even if a tokenizer is saved with it.
    """

    framework: str
    model: UserObject
    traceable = True
    views = NumpyViews()
    has_dropout = False
    averages_states = False
    tolerance = 1e-4
    output_names: tuple[str, ...] = ()
    start_token: int | None = None
    needs_code = False

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @abc.abstractmethod
    def tables(self) -> Weights:
        """Its embedding tables, frozen or not."""

    @abc.abstractmethod
    def weights(self) -> Weights:
        """The arrays that training may change."""

    @abc.abstractmethod
    def rebuild(self, weights: Weights) -> Any:
        """A new object of the user's class, with these arrays in place of its own."""

    @abc.abstractmethod
    def answer(self, model: UserObject, encoded: Any) -> Any:
        """Calls the user's network, or a copy from `rebuild`, on what `encode` returned."""

    @abc.abstractmethod
    def convert(self, column: Any, example: Any) -> Any:
        """Converts an array to the type, dtype and device of `example`."""

    @abc.abstractmethod
    def run(self, spec: RunSpec, weights: Weights, feed: NetworkInputs) -> tuple[Any, list[Any]]:
        """The forward pass from embeddings. Returns the scores and, with `spec.with_states`, batch-first states."""

    @abc.abstractmethod
    def arrays(self, model: UserObject) -> Weights:
        """All weights of a rebuilt object, frozen or not."""

    @abc.abstractmethod
    def save(self, model: UserObject, folder: Path, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
        """Writes a rebuilt object in the framework's own format, with no pickle. `thresholds` are in output order."""

    @abc.abstractmethod
    def load(self, folder: Path) -> Any:
        """A new object with the weights that `save` wrote."""

    def reopen(self, folder: Path) -> Reopened:
        try:
            return Reopened(self.load(folder))
        except Exception as error:  # Each framework has errors of its own for weights that do not fit.
            raise UserError(f"The weights in {folder} do not fit {self.name}: {brief(error)}") from None

    def as_given(self, model: UserObject) -> Any:
        """Puts a rebuilt network back into the object that the user gave, such as a pipeline."""
        return model

    def last_layer(self, columns: int) -> tuple[str, str | None] | None:
        """The names of the `[columns, features]` weight and the bias of its last linear layer, where that is known."""
        return None

    def last_layer_inputs(
        self, model: UserObject, columns: int, texts: Sequence[str], encode: Encode | None
    ) -> Float[np.ndarray, "texts features"] | None:
        """The input of that layer for each text, in a network from `rebuild`."""
        return None

    def transformer_layers(self) -> contextlib.AbstractContextManager[Sequence[Any]]:
        """The PyTorch layers of its transformer, if it has one. Inside the context no other thread runs them."""
        return contextlib.nullcontext(())

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether two outputs are equal up to rounding."""
        return np.allclose(first, second, rtol=self.tolerance, atol=self.tolerance)

    def set_tolerance(self, encoded: Any) -> None:  # noqa: B027
        """Lets a framework whose precision shows only in a call adjust `tolerance`."""

    def encoding(self, encode: Encode | None) -> Encode:
        """From texts to the arguments of `answer`. Without `encode`, the network takes the texts themselves."""
        return encode or list

    def answer_texts(self, model: UserObject, texts: list[str], encode: Encode | None) -> Any:
        with user_code("encode"):
            encoded = self.encoding(encode)(texts)
        return self.answer(model, encoded)

    def probabilities(
        self, model: UserObject, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        """The framework's own prediction, which is the reference for every check."""
        with full_precision():
            return head.probabilities(head.output.rows(self.answer_texts(model, texts, encode), len(texts)))

    def evaluate(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, seed: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """`run`, from NumPy to NumPy."""
        with full_precision():
            return jax.device_get(self._compiled(spec, weights, feed))

    def vjp(
        self, spec: RunSpec, weights: Weights, feed: NetworkInputs, cotangent: np.ndarray, wrt_weights: bool, seed: int
    ) -> list[Any]:
        """The gradient of `sum(answer * cotangent)` for the vectors, in NumPy, and then, if asked, for each weight."""
        raise NotImplementedError

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return jax.jit(self.run, static_argnums=0)


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """JAX rounds float32 products on a GPU or TPU by default. Both sides of a comparison run without that."""
    return jax.default_matmul_precision("highest")


def arguments_for(function: Callable[..., Any], encoded: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns `args` and `kwargs`. A tuple or dict is unpacked if the signature allows, and else passed whole."""
    with contextlib.suppress(TypeError):
        if isinstance(encoded, Mapping):
            inspect.signature(function).bind_partial(**encoded)
            return (), dict(encoded)
        if type(encoded) is tuple:
            inspect.signature(function).bind_partial(*encoded)
            return encoded, {}
    return (encoded,), {}


@contextlib.contextmanager
def temporary_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Overrides one object's attribute or method inside the context, bypassing its `__setattr__`."""
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)
