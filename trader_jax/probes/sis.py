"""Sufficient input subsets (Carter et al., 2019) of one input, under `jit` and `vmap`.

A set of positions is sufficient if the score reaches a threshold with all other positions masked. The exact search is
backward elimination. The fast one first masks many positions a round, ranked by the gradient.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Score = Callable[[Array], Float[Array, ""]]

# Candidates that are scored together. Memory is this many forward passes, however long the input.
CHUNK = 32
# The share of the remaining positions that a gradient round masks.
DROP = 0.04
# The decay of the running mean of gradients that ranks the positions.
MOMENTUM = 0.8
# The fast search hands over to the exact one when this many positions are left.
EXACT_FROM = 32
# The exact search is cubic in the length. Texts of more tokens than this always get the fast one.
LONGEST_EXACT = 512
# The retry in `shrink_by_gradient` moves mask values this far from 0 and 1, where gradients better predict a removal.
RETRY_SOFTNESS = 0.35
# The retry stops once it is down to this share of the smallest sufficient set so far.
RETRY_STOP = 0.7
# A pass with a gradient is counted as this many forward passes.
GRADIENT_COST = 3
# Every search begins by scoring the whole input and the fully masked one.
INITIAL_PASSES = 2


class SearchOutput(NamedTuple):
    """A search's result, and the forward passes that it took.

    `positions` is a mask for one subset. For several, it has each position's subset number, or -1.
    """

    positions: Array
    passes: Int[Array, ""]


def sis_collection(score: Score, active: Bool[ArrayLike, " n"], threshold: Float[ArrayLike, ""]) -> Int[Array, " n"]:
    """Finds disjoint sets of positions that each keep an input's score, with all other positions masked.

    This is the exact search, of about n²/2 scores for a subset. It works under `jit` and `vmap`.

    Args:
        score: Maps a boolean mask of the kept positions to a scalar.
        active: The positions to search. The others are always False in the mask.
        threshold: A score at or above it is sufficient. If the fully masked input is, there is no subset.

    Returns:
        Each position's subset number, in the order found, or -1.

    Example:
        >>> import jax.numpy as jnp, trader_jax as tj
        >>> weights = jnp.array([3.0, 0.0, 1.0, 2.0])
        >>> tj.sis_collection(lambda keep: keep @ weights, [True] * 4, 3.0).tolist()
        [0, -1, 1, 1]
    """
    return collect(score, jnp.asarray(active, bool), threshold, exact_subset).positions


def fast_sis(
    score: Score,
    active: Bool[ArrayLike, " n"],
    threshold: Float[ArrayLike, ""],
    *,
    drop: float = DROP,
    exact_from: int = EXACT_FROM,
    max_subsets: int | None = None,
) -> Int[Array, " n"]:
    """Finds sufficient subsets as `sis_collection` does, but faster on long inputs, by following the gradient.

    Each round keeps the positions that a running mean of the gradient ranks highest, so a masked one can come back.
    Every subset is checked with a hard mask, so it is truly sufficient.

    Args:
        score: Maps a float mask of the kept positions to a scalar, and has a gradient. A logit ranks better than a
            probability, whose gradient vanishes.
        active: The positions to search.
        threshold: A score at or above it is sufficient.
        drop: The share of the remaining positions that a round masks.
        exact_from: The exact search takes over when this many are left.
        max_subsets: Stop after this many. None finds all.

    Returns:
        Each position's subset number, in the order found, or -1.

    Example:
        >>> import jax.numpy as jnp, trader_jax as tj
        >>> weights = jnp.array([3.0, 0.0, 1.0, 2.0])
        >>> tj.fast_sis(lambda keep: keep @ weights, [True] * 4, 3.0, max_subsets=1).tolist()
        [0, -1, -1, -1]
    """
    if not 0 < drop < 1 or exact_from < 0:
        raise ValueError("`drop` lies between 0 and 1, and `exact_from` is not negative.")
    find = functools.partial(fast_subset, drop=drop, exact_from=exact_from)

    def score_mask(keep: Array) -> Array:
        return score(keep.astype(float))

    return collect(score_mask, jnp.asarray(active, bool), threshold, find, max_subsets).positions


def collect(
    score: Score,
    active: Bool[Array, " n"],
    threshold: Float[ArrayLike, ""],
    find: Callable[[Score, Array, ArrayLike], SearchOutput],
    max_subsets: int | None = None,
) -> SearchOutput:
    """Finds disjoint subsets with `find`, for as long as the remaining positions are sufficient."""
    numbers = jnp.full(active.shape, -1, jnp.int32)
    if not len(active):
        return SearchOutput(numbers, jnp.int32(0))
    nothing, everything = jax.vmap(score)(jnp.stack([jnp.zeros_like(active), active])) >= threshold

    def take_one(carry: tuple) -> tuple:
        go_on, number, numbers, passes = carry
        # Under `vmap`, inputs that are done still come here. Given nothing to search, they delay no other.
        subset = find(score, active & (numbers < 0) & go_on, threshold)
        numbers = jnp.where(subset.positions, number, numbers)
        passes = passes + subset.passes
        if max_subsets == 1:
            return jnp.bool(False), number, numbers, passes
        rest = active & (numbers < 0)
        go_on = rest.any() & (score(rest) >= threshold) & (number + 1 < (max_subsets or len(active)))
        return go_on, number + 1, numbers, passes + 1

    start = (active.any() & everything & ~nothing, jnp.int32(0), numbers, jnp.int32(INITIAL_PASSES))
    _, _, numbers, passes = jax.lax.while_loop(lambda carry: carry[0], take_one, start)
    return SearchOutput(numbers, passes)


def exact_subset(score: Score, start: Bool[Array, " n"], threshold: ArrayLike, chunk: int = CHUNK) -> SearchOutput:
    """Masks one position at a time, always the one that leaves the score highest, and keeps the last sufficient set."""
    return _eliminate(score, start, start, threshold, chunk)


def _eliminate(score: Score, keep: Array, sufficient: Array, threshold: ArrayLike, chunk: int) -> SearchOutput:
    def remove_one(carry: tuple) -> tuple:
        keep, sufficient, passes = carry
        position, value = _best_removal(score, keep, min(chunk, len(keep)))
        smaller = keep.at[position].set(False)
        return smaller, jnp.where(value >= threshold, smaller, sufficient), passes + keep.sum(dtype=jnp.int32)

    start = (keep, sufficient, jnp.int32(0))
    _, sufficient, passes = jax.lax.while_loop(lambda carry: carry[0].sum() > 1, remove_one, start)
    return SearchOutput(sufficient, passes)


def _best_removal(score: Score, keep: Bool[Array, " n"], chunk: int) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Scores only the positions that remain, a chunk at a time. Ties go to the lowest index, and NaN ranks last."""
    size = len(keep)
    remaining = keep.sum()
    candidates = jnp.flatnonzero(keep, size=-(-size // chunk) * chunk)
    dtype = jnp.result_type(jax.eval_shape(score, keep).dtype, jnp.float32)

    def score_chunk(number: Array, values: Array) -> Array:
        positions = jax.lax.dynamic_slice_in_dim(candidates, number * chunk, chunk)
        scores = jax.vmap(score)(keep & (jnp.arange(size) != positions[:, None]))
        return jax.lax.dynamic_update_slice_in_dim(values, scores.astype(dtype), number * chunk, 0)

    values = jax.lax.fori_loop(0, -(-remaining // chunk), score_chunk, jnp.zeros(len(candidates), dtype))
    best = jnp.where((jnp.arange(len(values)) < remaining) & ~jnp.isnan(values), values, -jnp.inf).argmax()
    return candidates[best], values[best]


def fast_subset(
    score: Score,
    start: Bool[Array, " n"],
    threshold: ArrayLike,
    *,
    drop: float = DROP,
    exact_from: int = EXACT_FROM,
    chunk: int = CHUNK,
) -> SearchOutput:
    """Shrinks `start` by the gradient, and finishes with the exact search. `score` takes boolean and float masks."""
    if len(start) <= exact_from:
        return exact_subset(score, start, threshold, chunk)
    keep, sufficient, passes = shrink_by_gradient(score, start, threshold, drop, exact_from)
    found = _eliminate(score, keep, sufficient, threshold, chunk)
    return SearchOutput(found.positions, passes + found.passes)


def shrink_by_gradient(
    score: Score, start: Bool[Array, " n"], threshold: ArrayLike, drop: float, exact_from: int
) -> tuple[Bool[Array, " n"], Bool[Array, " n"], Int[Array, ""]]:
    """Masks `drop` of the positions a round, ranked by the gradient, until `exact_from` are left.

    Where many positions each add a little, the gradient at the mask itself ranks them poorly, and sufficiency is lost
    early. A retry with soft masks then continues from the last sufficient set. With `exact_from` 0 there is no retry.

    Returns:
        The positions that are left, the last set that was sufficient, and the forward passes.
    """
    rounds = functools.partial(_gradient_rounds, score, start, threshold, drop, max(exact_from, 1))
    left, sufficient, passes = rounds(start, softness=0, stop_share=0)
    if not exact_from:
        return left, sufficient, passes
    _, sufficient, more = rounds(sufficient, softness=RETRY_SOFTNESS, stop_share=RETRY_STOP)
    return left, sufficient, passes + more


def _gradient_rounds(
    score: Score,
    start: Bool[Array, " n"],
    threshold: ArrayLike,
    drop: float,
    fewest: int,
    initial: Bool[Array, " n"],
    *,
    softness: float,
    stop_share: float,
) -> tuple[Bool[Array, " n"], Bool[Array, " n"], Int[Array, ""]]:
    """Shrinks the sufficient set `initial` to `fewest` positions. Any position of `start` can come back."""

    # With a soft mask, the score at the hard mask needs a pass of its own.
    cost = GRADIENT_COST + 1 if softness else GRADIENT_COST

    def value_and_gradient(keep: Array) -> tuple[Array, Array]:
        if not softness:
            return jax.value_and_grad(score)(keep.astype(float))
        return score(keep.astype(float)), jax.grad(score)(start * jnp.where(keep, 1 - softness, softness))

    def shrink(carry: tuple) -> tuple:
        keep, sufficient, passes, importance, _ = carry
        value, gradient = value_and_gradient(keep)
        size = keep.sum()
        sufficient = jnp.where(value >= threshold, keep, sufficient)
        count = jnp.clip(jnp.ceil(drop * size), 0, jnp.maximum(size - fewest, 0))
        gradient = jnp.where(start, jnp.nan_to_num(gradient), 0)
        importance = MOMENTUM * importance + gradient / (jnp.abs(gradient).sum() + 1e-30)
        ranks = jnp.where(start, -importance, jnp.inf).argsort().argsort()
        keep = jnp.where(count > 0, ranks < size - count, keep)
        go_on = (size > fewest) & (size > stop_share * sufficient.sum())
        return keep, sufficient, passes + cost, importance, go_on

    first = (initial, initial, jnp.int32(0), jnp.zeros(start.shape), initial.sum() > fewest)
    return jax.lax.while_loop(lambda carry: carry[-1], shrink, first)[:3]
