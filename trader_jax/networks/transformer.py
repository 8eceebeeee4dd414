"""BERT, DistilBERT, RoBERTa, GPT-2 and XLNet: one stack of blocks, and the switches in which they differ."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from trader_jax.networks.table import Drop, TableModel, Vectors, keep_all, real_tokens

# Gives a weight from its name and shape. Kernels are `[inputs, outputs]`.
Source = Callable[[str, tuple[int, ...]], ArrayLike]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """`head` is `classification`, `regression` or `language`. The token `separator` ends a pair's first text."""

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

    @property
    def causal(self) -> bool:
        """GPT-2 looks back only, and normalises before each sublayer rather than after."""
        return self.family == "gpt2"

    @property
    def relative(self) -> bool:
        return self.family == "xlnet"

    @property
    def pooler(self) -> str | None:
        return {"gpt2": None, "distilbert": "relu"}.get(self.family, "tanh")


def param(source: Source, name: str, *shape: int) -> nnx.Param:
    return nnx.Param(jnp.asarray(source(name, shape)))


class Dense(nnx.Module):
    def __init__(self, source: Source, name: str, inputs: int, outputs: int, bias: bool = True):
        self.kernel = param(source, f"{name}.kernel", inputs, outputs)
        self.bias = param(source, f"{name}.bias", outputs) if bias else None

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return x @ self.kernel[...] + (0 if self.bias is None else self.bias[...])


class Norm(nnx.Module):
    def __init__(self, source: Source, name: str, dim: int, epsilon: float = 1e-5):
        self.scale, self.bias = param(source, f"{name}.scale", dim), param(source, f"{name}.bias", dim)
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        centred = x - x.mean(axis=-1, keepdims=True)
        return (
            centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + self.epsilon) * self.scale[...]
            + self.bias[...]
        )


class RelativeScores(nnx.Module):
    """XLNet's terms for the distance between two tokens, and for whether they share a segment."""

    def __init__(self, source: Source, name: str, plan: Blueprint):
        shape = (plan.heads, plan.dim // plan.heads)
        self.distance = Dense(source, f"{name}.distance", plan.dim, plan.dim, bias=False)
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
    def __init__(self, source: Source, name: str, plan: Blueprint):
        self.plan = plan
        self.query, self.key, self.value, self.merge = (
            Dense(source, f"{name}.{part}", plan.dim, plan.dim, bias=not plan.relative)
            for part in ("query", "key", "value", "merge")
        )
        self.relative = RelativeScores(source, name, plan) if plan.relative else None
        self.expand = Dense(source, f"{name}.expand", plan.dim, plan.inner)
        self.contract = Dense(source, f"{name}.contract", plan.inner, plan.dim)
        self.attention_norm, self.feed_norm = (
            Norm(source, f"{name}.{part}", plan.dim, plan.epsilon) for part in ("attention_norm", "feed_norm")
        )

    def _attend(
        self, x: Vectors, visible: Bool[Array, "batch 1 #time time"], segments: Int[Array, "batch time"]
    ) -> Vectors:
        query, key, value = (
            part(x).reshape(*x.shape[:2], self.plan.heads, -1) for part in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("bihd,bjhd->bhij", query, key)
        if self.relative is not None:
            scores += self.relative(query, key, segments)
        weights = jax.nn.softmax(jnp.where(visible, scores / query.shape[-1] ** 0.5, -1e30))
        return self.merge(jnp.einsum("bhij,bjhd->bihd", weights, value).reshape(x.shape))

    def _feed(self, x: Vectors) -> Vectors:
        return self.contract(ACTIVATIONS[self.plan.activation](self.expand(x)))

    def __call__(self, x: Vectors, visible: Array, segments: Array, drop: Drop, place: Int[Array, ""]) -> Vectors:
        if self.plan.causal:
            x += drop(self._attend(self.attention_norm(x), visible, segments), place)
            return x + drop(self._feed(self.feed_norm(x)), place + 1)
        x = self.attention_norm(x + drop(self._attend(x, visible, segments), place))
        return self.feed_norm(x + drop(self._feed(x), place + 1))


class Transformer(TableModel):
    """The blocks' weights are stacked and scanned, so compiling takes no longer for more layers."""

    kind = "transformer"

    def __init__(self, plan: Blueprint, words: int, source: Source):
        self.architecture = plan
        self.table = param(source, "table", words, plan.dim)
        self.positions = param(source, "positions", plan.positions, plan.dim) if plan.positions else None
        self.segments = param(source, "segments", plan.segments, plan.dim) if plan.segments else None
        self.norm = None if plan.relative else Norm(source, "norm", plan.dim, plan.epsilon)
        blocks = [Block(source, f"{layer}", plan) for layer in range(plan.layers)]
        self.blocks = jax.tree.map(lambda *layers: jnp.stack(layers), *blocks)

        language, masked = plan.head == "language", not (plan.causal or plan.relative)
        self.pooler = Dense(source, "pooler", plan.dim, plan.dim) if plan.pooler and not language else None
        self.head = None if language else Dense(source, "head", plan.dim, plan.outputs, bias=not plan.causal)
        self.transform = Dense(source, "transform", plan.dim, plan.dim) if language and masked else None
        self.transform_norm = Norm(source, "transform_norm", plan.dim, plan.epsilon) if language and masked else None
        self.word_bias = param(source, "word_bias", words) if language and not plan.causal else None

    @property
    def task_name(self) -> str | None:
        return "regressor" if self.architecture.head == "regression" else None

    def body(self) -> "Transformer":
        """A copy that can only `encode`: it has neither table nor head."""
        body = jax.tree.map(lambda leaf: leaf, self)
        for name in ("table", "pooler", "head", "transform", "transform_norm", "word_bias"):
            setattr(body, name, None)
        return body

    def with_body(self, other: "Transformer") -> "Transformer":
        """A copy with this model's head, and all else from `other`."""
        model, other = jax.tree.map(lambda leaf: leaf, (self, other))
        for name in ("table", "positions", "segments", "norm", "blocks"):
            setattr(model, name, getattr(other, name))
        return model

    def encode(
        self, vectors: Vectors, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"], drop: Drop = keep_all
    ) -> Vectors:
        plan, places = self.architecture, jnp.arange(ids.shape[1])
        ends = ids == plan.separator
        segments = jnp.cumsum(ends, axis=1) - ends
        visible = real_tokens(lengths, ids.shape[1])[:, None, None] & (
            places <= places[:, None] if plan.causal else True
        )
        x = vectors
        if self.positions is not None:
            # Padding may reach past the last position. Real tokens never do: the tokenizer cuts them.
            x += self.positions[...][jnp.minimum(places + plan.first_position, plan.positions - 1)]
        if self.segments is not None:
            x += self.segments[...][jnp.minimum(segments, plan.segments - 1)]
        x = drop(x if self.norm is None or plan.causal else self.norm(x), 0)

        def apply(x: Vectors, layer: tuple[Block, Array]) -> tuple[Vectors, None]:
            return layer[0](x, visible, segments, drop, layer[1]), None

        x = jax.lax.scan(apply, x, (self.blocks, 2 + 2 * jnp.arange(plan.layers)))[0]
        return self.norm(x) if self.norm is not None and plan.causal else x

    def read(
        self, vectors: Vectors, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"], drop: Drop = keep_all
    ) -> Float[Array, "batch outputs"]:
        """A text's logits or regression value; with a language head, `[batch, time, words]` logits."""
        plan, x = self.architecture, self.encode(vectors, ids, lengths, drop)
        if self.head is None:
            if self.transform is not None and self.transform_norm is not None:
                x = self.transform_norm(ACTIVATIONS[plan.activation](self.transform(x)))
            return x @ self.table[...].T + (0 if self.word_bias is None else self.word_bias[...])
        pooled = x[jnp.arange(len(x)), jnp.maximum(lengths - 1, 0)] if plan.causal or plan.relative else x[:, 0]
        if self.pooler is not None and plan.pooler:
            pooled = ACTIVATIONS[plan.pooler](self.pooler(pooled))
        # An empty text would otherwise be read off its padding.
        return self.head(drop(jnp.where(lengths[:, None] > 0, pooled, 0), 1))
