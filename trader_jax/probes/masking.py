"""Masking by token or by whole word, and a model's scores under it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_model, map_texts
from trader_jax.runtime import noise
from trader_jax.runtime.sharding import shard

# Logits from `(ids, lengths, keep)`. A token's `keep` blends its embedding (1) with the replacement (0).
# It is a pytree, such as a `jax.tree_util.Partial`, so that its weights are not compiled in as constants.
Scorer = Callable[
    [Int[Array, "batch time"], Int[Array, " batch"], Float[Array, "batch time"]], Float[Array, "batch classes"]
]


def mask_tokens(
    key: PRNGKeyArray,
    maskable: Bool[ArrayLike, " n"],
    rate: Float[ArrayLike, ""],
    words: Int[ArrayLike, " n"] | None = None,
) -> Bool[Array, " n"]:
    """Chooses a share of one text's tokens to mask, at random. It works under `jit` and `vmap`.

    Args:
        key: Seeds the choice.
        maskable: The tokens that may be masked. The others, such as special tokens and padding, are always kept.
        rate: The share to mask. The count is rounded to the nearest, halves up.
        words: Each token's word number, below `n`. With it, `rate` of the words are masked, each with all its pieces.

    Returns:
        A mask that is True for the tokens that are kept.

    Example:
        >>> import jax, trader_jax as tj
        >>> keep = tj.mask_tokens(jax.random.key(0), [False, True, True, True, True], 0.5)
        >>> bool(keep[0]), int(keep.sum())
        (True, 3)
    """
    if isinstance(rate, int | float) and not 0 <= rate <= 1:
        raise ValueError(f"The rate is a share from 0 to 1, not {rate}.")
    maskable = jnp.asarray(maskable, bool)
    units = jnp.arange(len(maskable)) if words is None else jnp.where(maskable, jnp.asarray(words), 0)
    present = jnp.zeros_like(maskable).at[units].max(maskable)
    # The small term keeps 15% of 10 from landing just under 1.5 in float32.
    count = jnp.floor(rate * present.sum() + 0.5001)
    ranks = jnp.where(present, noise.uniform(key, present.shape, stream=7), 2).argsort().argsort()
    return ~(maskable & (ranks < count)[units])


def mask_batch(
    keys: PRNGKeyArray, batch: Batch, rate: Float[ArrayLike, ""], whole_words: Bool[ArrayLike, ""]
) -> Float[Array, "batch time"]:
    """A keep-mask for each text, from a key for each."""
    words = batch.word_numbers()
    units = jnp.where(whole_words, words, jnp.arange(words.shape[1])[None])
    return jax.vmap(mask_tokens, (0, 0, None, 0))(keys, words >= 0, rate, units) * batch.shown()


@jax.jit
def _row_masks(batch: Batch, rows: Array, key: PRNGKeyArray, rate: float, whole_words: bool) -> Array:
    return mask_batch(jax.vmap(jax.random.fold_in, (None, 0))(key, rows), batch, rate, whole_words)


def masked_corpus(corpus: Corpus, key: PRNGKeyArray, rate: float, whole_words: bool) -> Corpus:
    """The corpus with `rate` of each text hidden for good."""
    width = int(corpus.lengths.max())

    def masks(batch: Batch, rows: np.ndarray) -> Array:
        keep = _row_masks(batch, shard(rows), key, float(rate), whole_words)[:, :width]
        return jnp.pad(keep > 0, ((0, 0), (0, width - keep.shape[1])))

    return corpus.hiding(~map_texts(masks, corpus)[np.arange(width) < corpus.lengths[:, None]])


@jax.jit
@jax.default_matmul_precision("highest")
def _masked(score: Scorer, batch: Batch, rows: Array, key: PRNGKeyArray, rate: float, whole_words: bool) -> Array:
    return jax.nn.softmax(score(batch.ids, batch.lengths, _row_masks(batch, rows, key, rate, whole_words)))


def masked_probabilities(
    score: Scorer, corpus: Corpus, key: PRNGKeyArray, rate: float, *, whole_words: bool = False
) -> Float[np.ndarray, "texts classes"]:
    """Scores each text with `rate` of it masked. With one key, a higher rate hides all that a lower one does."""
    return map_model(
        lambda own, batch, rows: _masked(own, batch, shard(rows), key, float(rate), whole_words), score, corpus
    )
