"""What a framework must offer for its networks to be wrapped."""

import abc
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, brief
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Classes, Head
from trader_jax.models.wrap.layout import Layout
from trader_jax.models.wrap.outputs import Selector

# Arrays by their names in the user's model.
Weights = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What stays the same from one run of a network to the next.

    Attributes:
        layout: Its arguments.
        table: The name of its table of words.
        words: The rows of that table.
        output: Picks the answer from what it returns.
        tagged: Whether it is given `words` plus each token's place instead of its id. That serves a network that sorts
            or reshapes its ids before it looks them up.
        watch: Whether its states are wanted.
    """

    layout: Layout
    table: str
    words: int
    output: Selector
    tagged: bool = False
    watch: bool = False

    def locate(self, ids: Any, places: Any) -> Any:
        """The rows of `Feed.vectors` for the ids that reach the table."""
        return (ids - self.words) * (ids // self.words > 0) if self.tagged else places


class Feed(NamedTuple):
    """One batch. The table is swapped for `vectors`: the padding's vector, and then one for each token."""

    vectors: Any
    columns: list[Any]
    places: Any


class Reopened(NamedTuple):
    """A network as it is loaded from a folder, and the folder's own `encode` if it holds a tokenizer."""

    network: Any
    encode: Encode | None = None


class Adapter(abc.ABC):
    """A private copy of a user's network, which runs with other weights and with any vectors in place of its words.

    Attributes:
        framework: Its name in a model's `origin`.
        model: The network as the user gave it, to be called but never changed.
        traceable: Whether `run` is JAX code. If not, the adapter implements `evaluate` and `pull_back`.
        has_dropout: Whether a `seed` switches the network's own dropout on.
        averages_states: Whether a text's state is the mean over its tokens, as after attention, and not the last one.
        tolerance: How far two runs may differ by rounding.
        output_names: The names of its outputs, where it returns them as a list.
        start_token: The token that its decoder reads before a text, if it has a decoder.
        needs_code: Whether the user's `encode` or `output` is needed to run it, even if a tokenizer is saved with it.
    """

    framework: str
    model: Any
    traceable = True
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
    def answer(self, model: Any, encoded: Any) -> Any:
        """Calls such an object as its user would."""

    @abc.abstractmethod
    def convert(self, column: Any, example: Any) -> Any:
        """An array as an argument like `example`."""

    @abc.abstractmethod
    def run(self, plan: Plan, weights: Weights, feed: Feed) -> tuple[Any, list[Any]]:
        """The answer, and if they are watched the outputs of its recurrent or attention layers, rows first."""

    @abc.abstractmethod
    def arrays(self, model: Any) -> Weights:
        """All weights of a rebuilt object, frozen or not."""

    @abc.abstractmethod
    def save(self, model: Any, folder: Path, classes: Classes, thresholds: tuple[float, ...]) -> None:
        """Writes a rebuilt object in the framework's own format, with no pickle. `thresholds` go by its outputs."""

    @abc.abstractmethod
    def load(self, folder: Path) -> Any:
        """A new object with the weights that `save` wrote."""

    def reopen(self, folder: Path) -> Reopened:
        try:
            return Reopened(self.load(folder))
        except Exception as error:  # Each framework has errors of its own for weights that do not fit.
            raise UserError(f"The weights in {folder} do not fit {self.name}: {brief(error)}") from None

    def as_given(self, model: Any) -> Any:
        """A rebuilt object inside whatever the user's network came in, such as a pipeline."""
        return model

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        return np.allclose(first, second, rtol=self.tolerance, atol=self.tolerance)

    def set_tolerance(self, encoded: Any) -> None:  # noqa: B027
        """For a framework whose precision shows only in a call."""

    def encoding(self, encode: Encode | None) -> Encode:
        """From texts to the arguments of `answer`. Without `encode`, the network takes the texts themselves."""
        return encode or list

    def answer_texts(self, model: Any, texts: list[str], encode: Encode | None) -> Any:
        with user_code("encode"):
            encoded = self.encoding(encode)(texts)
        return self.answer(model, encoded)

    def probabilities(
        self, model: Any, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        """The framework's own answer, against which everything else is checked."""
        with full_precision():
            return head.probabilities(head.output.rows(self.answer_texts(model, texts, encode), len(texts)))

    def evaluate(self, plan: Plan, weights: Weights, feed: Feed, seed: int = 0) -> tuple[np.ndarray, list[np.ndarray]]:
        """`run`, from NumPy to NumPy."""
        with full_precision():
            return jax.device_get(self._compiled(plan, weights, feed))

    def pull_back(
        self, plan: Plan, weights: Weights, feed: Feed, cotangent: np.ndarray, of_weights: bool, seed: int
    ) -> list[np.ndarray]:
        """The gradient of `sum(answer * cotangent)` for the vectors and then, if asked, for each weight."""
        raise NotImplementedError

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return jax.jit(self.run, static_argnums=0)


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """JAX rounds float32 products on a GPU or TPU by default. Both sides of a comparison run without that."""
    return jax.default_matmul_precision("highest")


def arguments_for(function: Callable[..., Any], encoded: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spreads a tuple or a dict over the function's parameters, unless it takes the whole as one."""
    spread = ((), dict(encoded)) if isinstance(encoded, Mapping) else (encoded, {}) if type(encoded) is tuple else None
    with contextlib.suppress(TypeError):
        if spread and inspect.signature(function).bind_partial(*spread[0], **spread[1]):
            return spread
    return (encoded,), {}


@contextlib.contextmanager
def shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives one object another attribute or method for a while, unseen by its framework's `__setattr__`."""
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)
