"""A transformer's shape, and one of its layers: attention, then a feed-forward network."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from trader_jax.models.networks.layers import Source, layer_norm, linear, param
from trader_jax.models.networks.packing import Flat, Layout
from trader_jax.models.networks.table import Drop

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # The same as jax.nn.gelu, whose erfc takes twice as long on a CPU.
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu_fast": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}
GPT1 = "openai-gpt"
GPT_FAMILIES = (GPT1, "gpt2")


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """A transformer's shape.

    Attributes:
        head: `classification`, `regression`, `language`, or `vector` for a sentence encoder as it is.
        separator: The token that ends a pair's first text, or -1 if the model has no use for segments.
        pad: The padding token, or -1. At the end of a row it is not read. Each one there stands for a `separator`
            that was written inside the first text, and so does not end it.
        pooling: A sentence encoder's `mean`, `max`, `first` or `last`. Empty for the family's own head.
        unit_length: Whether a sentence encoder's vectors are scaled to length one.
        pooling_layer: Whether the head reads a `mean` or `first` pooling through `networks.pooling_layer`.
    """

    family: str
    dim: int
    layers: int
    heads: int
    inner: int
    activation: str
    epsilon: float
    head: str
    outputs: int
    positions: int = 0
    first_position: int = 0
    segments: int = 0
    separator: int = -1
    pad: int = -1
    pooling: str = ""
    unit_length: bool = False
    pooling_layer: bool = False

    @property
    def causal(self) -> bool:
        """Whether a token sees only those before it."""
        return self.family in GPT_FAMILIES

    @property
    def norm_first(self) -> bool:
        """GPT-2 normalises before each sublayer rather than after."""
        return self.family == "gpt2"

    @property
    def relative(self) -> bool:
        return self.family == "xlnet"

    @property
    def has_segments(self) -> bool:
        return self.segments > 1 or self.relative

    @property
    def reads(self) -> str:
        """How the head pools the tokens' states."""
        return self.pooling or ("last" if self.causal or self.relative else "first")

    @property
    def pooler(self) -> str | None:
        """The activation of the dense layer before the head, if there is such a layer."""
        return None if self.pooling or self.causal else self.pooler_activation

    @property
    def pooler_activation(self) -> str:
        return "relu" if self.family == "distilbert" else "tanh"

    @property
    def head_scale(self) -> float:
        """Brings the entries of a unit vector to a variance of one. Else a new head would learn too slowly."""
        return self.dim**0.5 if self.unit_length else 1.0


class RelativeScores(nnx.Module):
    """XLNet's terms for the distance between two tokens, and for whether they share a segment."""

    def __init__(self, source: Source, name: str, plan: TransformerConfig):
        shape = (plan.heads, plan.dim // plan.heads)
        self.distance = linear(source, f"{name}.distance", plan.dim, plan.dim, bias=False)
        self.content_bias = param(source, f"{name}.content_bias", *shape)
        self.distance_bias = param(source, f"{name}.distance_bias", *shape)
        self.segment_bias = param(source, f"{name}.segment_bias", *shape)
        self.segment = param(source, f"{name}.segment", 2, *shape)

    def __call__(
        self,
        query: Float[Array, "batch time heads width"],
        key: Float[Array, "batch time heads width"],
        segments: Int[Array, "batch time"],
    ) -> Float[Array, "batch heads time time"]:
        _, time, heads, width = query.shape
        angles = jnp.arange(1 - time, time)[:, None] * 1e4 ** -(jnp.arange(0, heads * width, 2) / (heads * width))
        distances = self.distance(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)).reshape(-1, heads, width)
        by_distance = jnp.einsum("bihd,rhd->bhir", query + self.distance_bias[...], distances)
        places = jnp.arange(time)
        same, other = jnp.einsum("bihd,shd->sbhi", query + self.segment_bias[...], self.segment[...])[..., None]
        return (
            jnp.einsum("hd,bjhd->bhj", self.content_bias[...], key)[:, :, None]
            + by_distance[:, :, places[:, None], places[:, None] - places + time - 1]
            + jnp.where(segments[:, None, :, None] == segments[:, None, None, :], same, other)
        )


class Block(nnx.Module):
    def __init__(self, source: Source, name: str, plan: TransformerConfig):
        self.plan = plan
        self.query, self.key, self.value, self.merge = (
            linear(source, f"{name}.{part}", plan.dim, plan.dim, bias=not plan.relative)
            for part in ("query", "key", "value", "merge")
        )
        self.relative = RelativeScores(source, name, plan) if plan.relative else None
        self.expand = linear(source, f"{name}.expand", plan.dim, plan.inner)
        self.contract = linear(source, f"{name}.contract", plan.inner, plan.dim)
        self.attention_norm, self.feed_norm = (
            layer_norm(source, f"{name}.{part}", plan.dim, plan.epsilon) for part in ("attention_norm", "feed_norm")
        )

    def _attend(self, x: Flat, layout: Layout, first_only: bool) -> Flat:
        def by_head(padded: Array) -> Array:
            return padded.reshape(*padded.shape[:2], self.plan.heads, -1)

        key, value = (by_head(layout.pad(part(x))) for part in (self.key, self.value))
        query = by_head(self.query(layout.pad(x)[:, :1]) if first_only else layout.pad(self.query(x)))
        scores = jnp.einsum("bihd,bjhd->bhij", query, key)
        if self.relative is not None:
            scores += self.relative(query, key, layout.segments)
        weights = jax.nn.softmax(jnp.where(layout.visible, scores / query.shape[-1] ** 0.5, -1e30))
        read = jnp.einsum("bhij,bjhd->bihd", weights, value)
        return self.merge(read.reshape(len(read), -1) if first_only else layout.flatten(read))

    def _feed(self, x: Flat) -> Flat:
        return self.contract(ACTIVATIONS[self.plan.activation](self.expand(x)))

    def __call__(self, x: Flat, layout: Layout, drop: Drop, place: Int[Array, ""] | int) -> Flat:
        if self.plan.norm_first:
            x += drop(self._attend(self.attention_norm(x), layout, False), place)
            return x + drop(self._feed(self.feed_norm(x)), place + 1)
        x = self.attention_norm(x + drop(self._attend(x, layout, False), place))
        return self.feed_norm(x + drop(self._feed(x), place + 1))

    def first_states(self, x: Flat, layout: Layout) -> Float[Array, "batch dim"]:
        """What the block gives for each text's first token alone, which is all that BERT's head reads."""
        x = self.attention_norm(layout.pad(x)[:, 0] + self._attend(x, layout, True))
        return self.feed_norm(x + self._feed(x))
