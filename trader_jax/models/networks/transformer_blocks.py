"""A transformer's shape, and one of its layers: attention, then a feed-forward network."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from trader_jax.models.networks.layers import WeightSource, layer_norm, linear, param
from trader_jax.models.networks.packing import FlatTokens, TokenLayout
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
# On a CPU, a feed-forward network of at least this many units is quicker in parts.
WIDE_FEED_FORWARD = 2048
FEED_FORWARD_PARTS = 4
FeedForward = Callable[[FlatTokens], FlatTokens]


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """A transformer's shape.

    Attributes:
        family: The `model_type` of its Hugging Face config.
        inner: The width of the feed-forward layer.
        epsilon: The epsilon of the layer norms.
        positions: The number of position embeddings.
        first_position: The position id of the first token.
        segments: The number of token type embeddings.
        head: `classification`, `regression`, `language` (modelling), or `vector` for sentence embeddings.
        separator: The token that ends a pair's first text, or -1 if the model has no use for segments.
        pad: The padding token, or -1. Trailing ones are not attended to. Their count encodes how many
            `separator` tokens occur literally inside the first text, and so do not start the second segment.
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
        """Whether attention uses relative positions, as in XLNet."""
        return self.family == "xlnet"

    @property
    def has_segments(self) -> bool:
        return self.segments > 1 or self.relative

    @property
    def reads(self) -> str:
        """How the head pools the tokens' states."""
        return self.pooling or ("last" if self.causal or self.relative else "first")

    @property
    def reads_first_token(self) -> bool:
        """Whether the head needs the first token's final state only, as in BERT."""
        return self.head != "language" and self.reads == "first" and not (self.causal or self.relative)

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

    def __init__(self, source: WeightSource, name: str, config: TransformerConfig):
        shape = (config.heads, config.dim // config.heads)
        self.distance = linear(source, f"{name}.distance", config.dim, config.dim, bias=False)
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
    """One layer. `merge` is attention's output projection; `expand` and `contract` are the feed-forward layers."""

    def __init__(self, source: WeightSource, name: str, config: TransformerConfig):
        self.config = config
        self.query = linear(source, f"{name}.query", config.dim, config.dim, bias=not config.relative)
        self.key = linear(source, f"{name}.key", config.dim, config.dim, bias=not config.relative)
        self.value = linear(source, f"{name}.value", config.dim, config.dim, bias=not config.relative)
        self.merge = linear(source, f"{name}.merge", config.dim, config.dim, bias=not config.relative)
        self.relative = RelativeScores(source, name, config) if config.relative else None
        self.expand = linear(source, f"{name}.expand", config.dim, config.inner)
        self.contract = linear(source, f"{name}.contract", config.inner, config.dim)
        self.attention_norm = layer_norm(source, f"{name}.attention_norm", config.dim, config.epsilon)
        self.feed_norm = layer_norm(source, f"{name}.feed_norm", config.dim, config.epsilon)

    def _attend(self, queries: FlatTokens, x: FlatTokens, layout: TokenLayout) -> FlatTokens:
        """Attention, before its output projection."""
        query, key, value = (
            layout.split_heads(flat, self.config.heads) for flat in (queries, self.key(x), self.value(x))
        )
        scores = jnp.einsum("bhid,bhjd->bhij", query, key)
        if self.relative is not None:
            scores += self.relative(query.swapaxes(1, 2), key.swapaxes(1, 2), layout.segments)
        scores = scores * query.shape[-1] ** -0.5 + jnp.where(layout.attention_mask, 0, -1e30)
        # The softmax is normalised after the product with the values, where there are fewer numbers to divide.
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        return layout.merge_heads(weights @ value / weights.sum(axis=-1, keepdims=True))

    def _attention(self, x: FlatTokens, layout: TokenLayout) -> FlatTokens:
        return self.merge(self._attend(self.query(x), x, layout))

    def feed_forward(self, x: FlatTokens) -> FlatTokens:
        return self.contract(ACTIVATIONS[self.config.activation](self.expand(x)))

    def __call__(
        self,
        x: FlatTokens,
        layout: TokenLayout,
        drop: Drop,
        site: Int[Array, ""] | int,
        feed_forward: FeedForward | None = None,
    ) -> FlatTokens:
        """`x` has all texts' tokens in one flat array. `drop` is dropout, and `site` selects its random mask."""
        feed_forward = feed_forward or self.feed_forward
        if self.config.norm_first:
            x += drop(self._attention(self.attention_norm(x), layout), site)
            return x + drop(feed_forward(self.feed_norm(x)), site + 1)
        x = self.attention_norm(x + drop(self._attention(x, layout), site))
        return self.feed_norm(x + drop(feed_forward(x), site + 1))

    def first_states(self, x: FlatTokens, layout: TokenLayout, feed_forward: FeedForward) -> Float[Array, "batch dim"]:
        """What the block gives for each text's first token alone, which is all that BERT's head reads."""
        first = layout.first(x)
        context = self._attend(layout.repeat(self.query(first)), x, layout)
        x = self.attention_norm(first + self.merge(layout.first(context)))
        return self.feed_norm(x + feed_forward(x))


def layer_for_scoring(blocks: Block, layer: Int[Array, ""] | int) -> tuple[Block, FeedForward]:
    """One layer of stacked blocks, and its feed-forward network, which runs in parts if it is wide.

    XLA copies a layer's weights out of the stack. A part's copy and activations stay in the processor's cache.
    """
    block = jax.tree.map(lambda stack: stack[layer], blocks)
    config = blocks.config
    if config.inner < WIDE_FEED_FORWARD or config.inner % FEED_FORWARD_PARTS:
        return block, block.feed_forward
    units = config.inner // FEED_FORWARD_PARTS

    def part(start: Array) -> Block:
        own = jax.tree.map(lambda leaf: leaf, block)
        expand = jax.lax.dynamic_slice(blocks.expand.kernel[...], (layer, 0, start), (1, config.dim, units))
        contract = jax.lax.dynamic_slice(blocks.contract.kernel[...], (layer, start, 0), (1, units, config.dim))
        own.expand.kernel = nnx.Param(expand[0])
        own.expand.bias = nnx.Param(jax.lax.dynamic_slice_in_dim(block.expand.bias[...], start, units))
        own.contract.kernel = nnx.Param(contract[0])
        own.contract.bias = nnx.Param(block.contract.bias[...] / FEED_FORWARD_PARTS)
        return own

    def feed_forward(x: FlatTokens) -> FlatTokens:
        def add(total: FlatTokens, start: Array) -> tuple[FlatTokens, None]:
            return total + part(start).feed_forward(x), None

        return jax.lax.scan(add, jnp.zeros_like(x), jnp.arange(0, config.inner, units))[0]

    return block, feed_forward
