"""The exact search for sufficient input subsets (backward elimination), for a model that reads from left to right.

It finds few words that keep the prediction when all others are masked, by masking the least needed word each round.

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
    """Each label's log-odds. They rank as its probability does, but neither round to 1 nor lose their gradient."""
    is_label = jnp.arange(logits.shape[-1])[None] == labels[:, None]
    return logits.sum(axis=-1, where=is_label) - jax.nn.logsumexp(logits, axis=-1, where=~is_label)


def next_power_of_two(count: int) -> int:
    """Padding to these sizes limits how many shapes are compiled."""
    return 1 << (count - 1).bit_length()


class _Pool(NamedTuple):
    """Texts, concatenated and padded. The last token is padding, and unused indices point at it.

    Attributes:
        ends: For each token, the index after its text's last.
        labels: For each token, its text's label.
        words: For each token, the index of its word's first token. -1 for a token that cannot be masked.
        by_remainder: The tokens, from those with the most tokens after them in their text to those with the fewest.
        starts: The index of each text's first token.
    """

    ends: Int[Array, " tokens"]
    labels: Int[Array, " tokens"]
    words: Int[Array, " tokens"]
    by_remainder: Int[Array, " tokens"]
    starts: Int[Array, " texts"]


def _pool_tokens() -> int:
    return 2048 if jax.default_backend() == "cpu" else 1 << 16


def _block_size() -> int:
    """How many candidate removals are scored in one batch."""
    return 48 if jax.default_backend() == "cpu" else 1 << 14


def pools(corpus: Corpus, rows: Int[np.ndarray, " rows"]) -> Iterator[Int[np.ndarray, " some"]]:
    """Splits the rows into groups of similar length, each of which fits one pool."""
    rows = rows[np.argsort(corpus.lengths[rows], kind="stable")]
    while len(rows):
        count = max(1, int(np.searchsorted(corpus.lengths[rows].cumsum(), _pool_tokens())))
        yield rows[:count]
        rows = rows[count:]


@jax.jit
@jax.default_matmul_precision("highest")
def _projected(model: Recurrence, ids: Int[Array, " tokens"]) -> Float[Array, "tokens_and_one inputs"]:
    return model.project(ids)


@jax.jit(static_argnames="block")
@jax.default_matmul_precision("highest")
def _score_removals(
    model: Recurrence,
    inputs: Array,
    pool: _Pool,
    shown: Bool[Array, " tokens"],
    tried: Bool[Array, " tokens"],
    block: int,
) -> Float[Array, " tokens"]:
    """At each token of `tried`, the log-odds with its word masked too. The last row of `inputs` is the mask's."""
    size = len(shown)

    def run(state: Any, first: Array, word: Array, record: Any) -> tuple[Any, Any]:
        left = pool.ends[first] - first

        def advance(taken: Array, carry: tuple) -> tuple:
            state, record = carry
            real = taken < left
            index = jnp.where(real, first + taken, size - 1)
            if record is not None:
                record = jax.tree.map(lambda all_states, current: all_states.at[index].set(current), record, state)
            new = model.step(state, inputs[jnp.where(shown[index] & (pool.words[index] != word), index, size)])
            return jax.tree.map(lambda after, before: jnp.where(real[:, None], after, before), new, state), record

        return jax.lax.fori_loop(0, left.max(), advance, (state, record))

    # The state before each token, from one run over each text. No token has the word index -2, so none is masked.
    states_before = run(model.start(len(pool.starts)), pool.starts, jnp.int32(-2), model.start(size))[1]
    chosen = jnp.flatnonzero(tried[pool.by_remainder], size=size + block, fill_value=size - 1)

    def score_block(number: Array, values: Array) -> Array:
        first = pool.by_remainder[jax.lax.dynamic_slice_in_dim(chosen, number * block, block)]
        state = run(jax.tree.map(lambda all_states: all_states[first], states_before), first, first, None)[0]
        return values.at[first].set(log_odds(model.read(state), pool.labels[first]))

    return jax.lax.fori_loop(0, -(-tried.sum() // block), score_block, jnp.zeros(size))


def eliminate(
    model: Recurrence, corpus: Corpus, keep: list[np.ndarray], sufficient: list[np.ndarray], thresholds: np.ndarray
) -> Int[np.ndarray, " texts"]:
    """Masks one word of each text a round, always the one that leaves the log-odds highest.

    Args:
        model: The classifier, step by step.
        corpus: The texts of one pool, labelled with the class to keep.
        keep: For each text, a mask of the words to start from.
        sufficient: For each text, a mask of words that suffice. Smaller ones replace these in the list.
        thresholds: The log-odds that suffice.

    Returns:
        The forward passes for each text.
    """
    count = len(corpus.tokens)
    size = max(_pool_tokens(), next_power_of_two(count + 1))
    text_of_token = np.repeat(np.arange(len(corpus)), corpus.lengths)
    starts = corpus.offsets[:-1]

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, size - count))

    # A word is identified by the index of its first token.
    words = np.full(size, -1)
    words_of_text = []
    kept = np.zeros(size, bool)
    for row, start in enumerate(starts):
        numbers = corpus.word_numbers(row)
        distinct, first_tokens = np.unique(numbers, return_index=True)
        text_words = start + first_tokens[distinct >= 0]
        words[start : start + len(numbers)] = np.where(numbers >= 0, text_words[numbers], -1)
        kept[text_words] = keep[row][: len(text_words)]
        words_of_text.append(text_words)
    ends = padded(corpus.offsets[1:][text_of_token])
    labels = padded(corpus.labels[text_of_token])
    by_remainder = np.argsort(-np.maximum(ends - np.arange(size), 0), kind="stable")
    padding_texts = max(16, next_power_of_two(len(corpus))) - len(corpus)
    padded_starts = np.pad(starts, (0, padding_texts), constant_values=size - 1)
    pool = jax.device_put(_Pool._make((ends, labels, words, by_remainder, padded_starts)))
    inputs = _projected(model, padded(corpus.tokens))

    passes = np.zeros(len(corpus), int)
    while True:
        words_left = np.bincount(text_of_token, kept[:count], len(corpus)).astype(int)
        unfinished = words_left > 1
        if not unfinished.any():
            return passes
        tried = kept & padded(unfinished[text_of_token])
        values = np.asarray(_score_removals(model, inputs, pool, kept[words] | (words < 0), tried, _block_size()))
        values = np.where(tried, np.nan_to_num(values, nan=float(np.finfo(np.float32).min)), -np.inf)
        for row in np.flatnonzero(unfinished).tolist():
            text_words = words_of_text[row]
            best = text_words[values[text_words].argmax()]
            kept[best] = False
            if values[best] >= thresholds[row]:
                sufficient[row] = kept[text_words]
        passes[unfinished] += words_left[unfinished]
