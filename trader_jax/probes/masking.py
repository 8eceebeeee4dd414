"""Masks tokens or whole words, and scores a network on the masked texts."""

from collections.abc import Callable, Sequence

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
# The model's confidence, such as the predicted class's log-odds, from a batch and its tokens' keep-mask.
# It is a pytree, as a `Scorer` is.
ConfidenceFn = Callable[[Batch, Float[Array, "batch time"]], Float[Array, " batch"]]
# Sets of words, each as `(row, word positions)`.
WordSets = Sequence[tuple[int, Sequence[int]]]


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
    """The corpus with `rate` of each text masked, in the same way whenever it is read."""
    width = int(corpus.lengths.max())

    def masks(batch: Batch, rows: np.ndarray) -> Array:
        keep = _row_masks(batch, shard(rows), key, float(rate), whole_words)[:, :width]
        return jnp.pad(keep > 0, ((0, 0), (0, width - keep.shape[1])))

    return corpus.hiding(~map_texts(masks, corpus)[np.arange(width) < corpus.lengths[:, None]])


@jax.jit
@jax.default_matmul_precision("highest")
def _masked_softmax(
    score: Scorer, batch: Batch, rows: Array, key: PRNGKeyArray, rate: float, whole_words: bool
) -> Array:
    return jax.nn.softmax(score(batch.ids, batch.lengths, _row_masks(batch, rows, key, rate, whole_words)))


def masked_probabilities(
    score: Scorer, corpus: Corpus, key: PRNGKeyArray, rate: float, *, whole_words: bool = False
) -> Float[np.ndarray, "texts classes"]:
    """Scores each text with `rate` of it masked. With one key, a higher rate masks all that a lower one does."""

    def on_batch(replicated: Scorer, batch: Batch, rows: np.ndarray) -> Array:
        return _masked_softmax(replicated, batch, shard(rows), key, float(rate), whole_words)

    return map_model(on_batch, score, corpus)


def token_mask(
    keep_words: Float[Array, "*batch time"], words: Int[Array, "*batch time"]
) -> Float[Array, "*batch time"]:
    """Spreads a mask over words to their tokens, given each token's word number. Special tokens and padding stay."""
    return jnp.where(words >= 0, jnp.take_along_axis(keep_words.astype(jnp.float32), jnp.maximum(words, 0), -1), 1)


@jax.jit(static_argnames="gradient")
@jax.default_matmul_precision("highest")
def _evaluate_batch(
    confidence: ConfidenceFn, batch: Batch, keep_words: Float[Array, "batch time"], gradient: bool
) -> Array:
    def values(keep: Array) -> Array:
        return confidence(batch, token_mask(keep, batch.word_numbers()))

    return jax.grad(lambda keep: values(keep).sum())(keep_words) if gradient else values(keep_words)


def evaluate_masks(
    confidence: ConfidenceFn, corpus: Corpus, masks: Sequence[tuple[int, np.ndarray]], gradient: bool = False
) -> Float[np.ndarray, "masks *words"]:
    """For each `(row, mask over its words)`, the row's confidence or, with `gradient`, its gradient w.r.t. the mask."""
    longest = int(corpus.lengths.max(initial=0))

    def on_batch(replicated: ConfidenceFn, batch: Batch, mask_numbers: np.ndarray) -> Array:
        keep = np.zeros((len(mask_numbers), batch.ids.shape[1]), np.float32)
        for index in np.flatnonzero(mask_numbers >= 0):
            _, mask = masks[mask_numbers[index]]
            keep[index, : len(mask)] = mask
        values = _evaluate_batch(replicated, batch, shard(keep), gradient)
        return jnp.pad(values, ((0, 0), (0, longest)))[:, :longest] if gradient else values

    rows = np.array([row for row, _ in masks], int)
    return map_model(on_batch, confidence, corpus.take(rows)).astype(float)


def evaluate_word_sets(confidence: ConfidenceFn, corpus: Corpus, sets: WordSets) -> Float[np.ndarray, " sets"]:
    """For each `(row, word positions)`, the row's confidence with only those words left."""
    masks = [(row, np.bincount(np.array(positions, int)) > 0) for row, positions in sets]
    return evaluate_masks(confidence, corpus, masks)
