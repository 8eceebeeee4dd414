"""The exact subset search for a model that reads from left to right.

Masking a word changes nothing before it, so each candidate starts from the state that its text had there. The
candidates of many texts are pooled and sorted by the tokens they have left, so that no step is spent on padding.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.models.networks.table import Recurrence


def log_odds(logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]) -> Float[Array, " batch"]:
    """They rank as the label's probability does, but neither round to 1 nor lose their gradient."""
    own = jnp.arange(logits.shape[-1])[None] == labels[:, None]
    return logits.sum(axis=-1, where=own) - jax.nn.logsumexp(logits, axis=-1, where=~own)


class _Pool(NamedTuple):
    """Texts end to end. Each token has its text's end and label, and in `words` the place of its word's first token."""

    ends: Int[Array, " tokens"]
    labels: Int[Array, " tokens"]
    words: Int[Array, " tokens"]
    by_remainder: Int[Array, " tokens"]
    starts: Int[Array, " texts"]


def _sizes() -> tuple[int, int]:
    """The tokens in a pool, and the candidates that run together."""
    return (2048, 48) if jax.default_backend() == "cpu" else (1 << 16, 1 << 14)


def pools(corpus: Corpus, rows: Int[np.ndarray, " rows"]) -> Iterator[Int[np.ndarray, " some"]]:
    rows = rows[np.argsort(corpus.lengths[rows], kind="stable")]
    while len(rows):
        count = max(1, int(np.searchsorted(corpus.lengths[rows].cumsum(), _sizes()[0])))
        yield rows[:count]
        rows = rows[count:]


@jax.jit
@jax.default_matmul_precision("highest")
def _projected(model: Recurrence, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one inputs"]:
    return model.project(ids)


@jax.jit(static_argnames="block")
@jax.default_matmul_precision("highest")
def _removals(
    model: Recurrence,
    inputs: Array,
    pool: _Pool,
    shown: Bool[Array, " tokens"],
    tried: Bool[Array, " tokens"],
    block: int,
) -> Float[Array, " tokens"]:
    """At each token of `tried`, the log-odds with its word masked too. The last of `inputs` is a masked token's."""
    size = len(shown)

    def run(state: Any, first: Array, word: Array, record: Any) -> tuple[Any, Any]:
        left = pool.ends[first] - first

        def advance(taken: Array, carry: tuple) -> tuple:
            state, record = carry
            real = taken < left
            place = jnp.where(real, first + taken, size - 1)
            if record is not None:
                record = jax.tree.map(lambda every, own: every.at[place].set(own), record, state)
            new = model.step(state, inputs[jnp.where(shown[place] & (pool.words[place] != word), place, size)])
            return jax.tree.map(lambda after, before: jnp.where(real[:, None], after, before), new, state), record

        return jax.lax.fori_loop(0, left.max(), advance, (state, record))

    entering = run(model.start(len(pool.starts)), pool.starts, jnp.int32(-2), model.start(size))[1]
    chosen = jnp.flatnonzero(tried[pool.by_remainder], size=size + block, fill_value=size - 1)

    def score_block(number: Array, values: Array) -> Array:
        first = pool.by_remainder[jax.lax.dynamic_slice_in_dim(chosen, number * block, block)]
        state = run(jax.tree.map(lambda every: every[first], entering), first, first, None)[0]
        return values.at[first].set(log_odds(model.read(state), pool.labels[first]))

    return jax.lax.fori_loop(0, -(-tried.sum() // block), score_block, jnp.zeros(size))


def eliminate(
    model: Recurrence, corpus: Corpus, keep: list[np.ndarray], sufficient: list[np.ndarray], thresholds: np.ndarray
) -> Int[np.ndarray, " texts"]:
    """Masks one word of each text a round, from the word masks `keep`. Updates `sufficient`, and returns the passes."""
    count, starts = len(corpus.tokens), corpus.offsets[:-1]
    # The last place is spare: runs that have ended, and those that fill a block, point at it.
    size = max(_sizes()[0], 1 << count.bit_length())
    text_of = np.repeat(np.arange(len(corpus)), corpus.lengths)
    words, firsts = np.full(size, -1), []
    for row, start in enumerate(starts):
        numbers = corpus.word_numbers(row)
        firsts.append(start + np.unique(numbers, return_index=True)[1][int(numbers.min() < 0) :])
        words[start : start + len(numbers)] = np.where(numbers >= 0, firsts[-1][numbers], -1)
    ends, labels, ids = (
        np.pad(each, (0, size - count)) for each in (corpus.offsets[1:][text_of], corpus.labels[text_of], corpus.tokens)
    )
    by_remainder = np.argsort(-np.maximum(ends - np.arange(size), 0), kind="stable")
    spare_texts = max(16, 1 << (len(corpus) - 1).bit_length()) - len(corpus)
    pool = jax.device_put(
        _Pool._make((ends, labels, words, by_remainder, np.pad(starts, (0, spare_texts), constant_values=size - 1)))
    )
    inputs, passes, kept = _projected(model, ids), np.zeros(len(corpus), int), np.zeros(size, bool)
    for own, mask in zip(firsts, keep, strict=True):
        kept[own] = mask[: len(own)]

    while (going := (left := np.bincount(text_of, kept[:count], len(corpus)).astype(int)) > 1).any():
        tried = kept & np.pad(going[text_of], (0, size - count))
        values = np.asarray(_removals(model, inputs, pool, kept[words] | (words < 0), tried, _sizes()[1]))
        values = np.where(tried, np.nan_to_num(values, nan=float(np.finfo(np.float32).min)), -np.inf)
        for row in np.flatnonzero(going).tolist():
            best = firsts[row][values[firsts[row]].argmax()]
            kept[best] = False
            if values[best] >= thresholds[row]:
                sufficient[row] = kept[firsts[row]]
        passes += left * going
    return passes
