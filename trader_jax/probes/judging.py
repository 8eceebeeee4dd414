"""A model's confidence in the texts of a corpus, with only some of their words left."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_model
from trader_jax.runtime.sharding import shard

# What a subset has to keep, from a batch and its tokens' keep-mask. It is a pytree, as a `Scorer` is.
Judge = Callable[[Batch, Float[Array, "batch time"]], Float[Array, " batch"]]
Picks = Sequence[tuple[int, Sequence[int]]]


def token_mask(
    keep_words: Float[Array, "*batch time"], words: Int[Array, "*batch time"]
) -> Float[Array, "*batch time"]:
    """Spreads a mask over words to their tokens. Special tokens and padding are kept."""
    return jnp.where(words >= 0, jnp.take_along_axis(keep_words.astype(jnp.float32), jnp.maximum(words, 0), -1), 1)


@jax.jit(static_argnames="slope")
@jax.default_matmul_precision("highest")
def _confidence(judge: Judge, batch: Batch, keep_words: Float[Array, "batch time"], slope: bool) -> Array:
    def values(keep: Array) -> Array:
        return judge(batch, token_mask(keep, batch.word_numbers()))

    return jax.grad(lambda keep: values(keep).sum())(keep_words) if slope else values(keep_words)


def under_masks(
    judge: Judge, corpus: Corpus, masks: Sequence[tuple[int, np.ndarray]], slope: bool = False
) -> Float[np.ndarray, "masks *words"]:
    """For each `(row, mask over its words)`, the row's confidence or, with `slope`, its gradient by the mask."""
    longest = int(corpus.lengths.max(initial=0))

    def confidence(own: Judge, batch: Batch, numbers: np.ndarray) -> Array:
        keep = np.zeros((len(numbers), batch.ids.shape[1]), np.float32)
        for place in np.flatnonzero(numbers >= 0):
            mask = masks[numbers[place]][1]
            keep[place, : len(mask)] = mask
        found = _confidence(own, batch, shard(keep), slope)
        return jnp.pad(found, ((0, 0), (0, longest)))[:, :longest] if slope else found

    return map_model(confidence, judge, corpus.take(np.array([row for row, _ in masks], int))).astype(float)


def judged(judge: Judge, corpus: Corpus, subsets: Picks) -> Float[np.ndarray, " subsets"]:
    """For each `(row, word positions)`, the row's confidence with only those words left."""
    return under_masks(judge, corpus, [(row, np.bincount(np.array(some, int)) > 0) for row, some in subsets])
