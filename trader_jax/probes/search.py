"""Finds the sufficient input subsets of a whole corpus with a network, in batches of bounded memory.

A sufficient input subset is a set of words that keeps the prediction with all other words masked. `search_rows` chooses
the algorithm that suits the network, runs it on groups of texts, saves progress, and confirms each subset.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.special import expit, logit

from trader_jax.data.batching import pass_rows, slices
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.table import ModelScorer, Recurrence, TableModel
from trader_jax.probes import prefixes, sis
from trader_jax.probes.large_models import bisect_subsets, grow_subsets
from trader_jax.probes.masking import (
    ConfidenceFn,
    Scorer,
    evaluate_masks,
    evaluate_word_sets,
    masked_probabilities,
    token_mask,
)
from trader_jax.probes.probe import SisResult, Subset, random_controls
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.runtime.sharding import data_mesh, fetch, own_share, parallel_workers, shard

# A network with more weights than this, not counting its embeddings, gets the searches of `large_models.py`.
LARGE_MODEL = 5_000_000
# How many texts those searches take at a time. A checkpoint can be saved between two such groups.
GROWN_TOGETHER = 128
BISECTED_TOGETHER = 1024

Rows = Int[np.ndarray, " rows"]
Thresholds = Float[np.ndarray, " texts"]


class _SearchGroup(NamedTuple):
    """Rows that are searched together, and the call that does it."""

    rows: Rows
    run: Callable[[], sis.SearchOutput]


def search_subsets(
    score: Scorer,
    corpus: Corpus,
    threshold: float,
    *,
    exact: bool = False,
    max_subsets: int | None = 1,
    progress: Progress = silent,
    memory: Checkpointer = NO_CHECKPOINTS,
) -> list[SisResult]:
    """Finds, in each text of a corpus, sets of words that alone keep the predicted class.

    Each subset is confirmed by a forward pass of its own, apart from the search.

    Args:
        score: Logits from `(ids, lengths, keep)`: a model's `scorer()`, or `jax.tree_util.Partial` of your function.
        corpus: The texts. Their labels are not used.
        threshold: The probability that a subset must keep.
        exact: Use the exact search on long texts too, and not the gradient.
        max_subsets: The most subsets of one text. None finds all.
        progress: A callback for progress reports.
        memory: Saves progress, so that an interrupted search can resume.

    Returns:
        For each text its `status`, the predicted class as `target`, and its `subsets`.

    Example:
        >>> import jax, jax.numpy as jnp, trader_jax as tj
        >>> votes = jnp.array([[0.0, 0.0], [0.0, 0.5], [0.0, 4.0]])  # Each word's logits.
        >>> score = jax.tree_util.Partial(lambda ids, lengths, keep: (votes[ids] * keep[..., None]).sum(axis=1))
        >>> tj.search_subsets(score, tj.Corpus.from_texts([[1, 2, 1]]), 0.9)[0].subsets[0].positions
        (1,)
    """
    if not 0 < threshold < 1:
        raise UserError(f"The threshold is a probability above 0 and below 1, not {threshold}.")
    probabilities = masked_probabilities(score, corpus, jax.random.key(0), 0).astype(float)
    results = search_rows(
        jax.tree_util.Partial(class_odds, score),
        corpus.relabelled(probabilities.argmax(axis=-1)),
        logit(threshold),
        exact_from=None if exact else sis.EXACT_FROM,
        max_subsets=max_subsets,
        unmasked=logit(probabilities.max(axis=-1)),
        recurrence=score.recurrence() if isinstance(score, ModelScorer) else None,
        progress=progress,
        checkpointer=memory,
    )
    return [result.map_confidences(expit) for result in results]


def class_odds(score: Scorer, batch: Batch, keep: Float[Array, "batch time"]) -> Float[Array, " batch"]:
    """A classifier's confidence: the log-odds of each row's label."""
    return prefixes.log_odds(score(batch.ids, batch.lengths, keep), batch.labels)


def search_rows(
    confidence: ConfidenceFn,
    corpus: Corpus,
    threshold: float,
    *,
    exact_from: int | None,
    drop: float = sis.DROP,
    max_subsets: int | None = 1,
    lenient: bool = False,
    unmasked: Float[np.ndarray, " texts"] | None = None,
    recurrence: Recurrence | None = None,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> list[SisResult]:
    """Finds the subsets of each text for any measure of confidence, and so for any task.

    Args:
        confidence: Scores masked texts, for example by the log-odds of the predicted class.
        corpus: The texts, labelled with what `confidence` needs to know of each.
        threshold: The value of `confidence` that suffices.
        exact_from: The exact search takes over at this many words. With None it runs throughout, and with 0 never.
        drop: The share of the remaining words that a round of the fast search masks.
        max_subsets: The most subsets of one text. None finds all.
        lenient: A text that is below the threshold only has to keep the confidence that it has.
        unmasked: The confidence in each whole text, if that is known already.
        recurrence: The step function of the RNN behind `confidence`. It speeds up a search for one subset a text.
        progress: A callback for progress reports.
        checkpointer: Saves progress, so that an interrupted search can resume.
    """
    if unmasked is None:
        unmasked = _with_all_words(confidence, corpus, keep=True)
    fully_masked = _with_all_words(confidence, corpus, keep=False)
    thresholds = np.minimum(threshold, unmasked - 1e-3 if lenient else np.full(len(corpus), np.inf))
    statuses = np.select([unmasked < thresholds, fully_masked >= thresholds], ["below_threshold", "empty"], "found")
    rows = np.flatnonzero(statuses == "found")

    settings = repr((exact_from, drop, max_subsets))
    name = checkpointer.name_for("subsets", (confidence, vars(corpus), thresholds, settings))
    groups = _plan(confidence, corpus, rows, thresholds, exact_from, drop, max_subsets, recurrence)
    numbers, passes = _run_groups(groups, corpus, rows, progress, checkpointer, name)
    confirmed = _confirm(confidence, corpus, numbers, thresholds)

    results = []
    for row, status in enumerate(statuses.tolist()):
        if status == "found" and not confirmed[row]:
            status = "unconfirmed"
        target = corpus.labels[row].tolist()
        results.append(SisResult(status, target, float(unmasked[row]), tuple(confirmed[row]), int(passes[row])))
    return results


def random_subsets(
    corpus: Corpus, results: Sequence[SisResult], key: PRNGKeyArray, draws: int
) -> list[tuple[int, Sequence[int]]]:
    """The control: for each subset, `draws` random sets of as many words from the same text."""
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return random_controls(corpus.word_counts, results, random, draws)


def _with_all_words(confidence: ConfidenceFn, corpus: Corpus, keep: bool) -> Float[np.ndarray, " texts"]:
    """Each text's confidence with all its words kept, or all masked."""
    masks = [(row, np.full(count, keep)) for row, count in enumerate(corpus.word_counts)]
    return evaluate_masks(confidence, corpus, masks)


def _plan(
    confidence: ConfidenceFn,
    corpus: Corpus,
    rows: Rows,
    thresholds: Thresholds,
    exact_from: int | None,
    drop: float,
    max_subsets: int | None,
    recurrence: Recurrence | None,
) -> list[_SearchGroup]:
    """Chooses the algorithm, and splits the rows into the groups that it takes at a time."""

    def in_groups(
        search: Callable[[Corpus, Thresholds], sis.SearchOutput], parts: Iterable[Rows]
    ) -> list[_SearchGroup]:
        return [_SearchGroup(part, functools.partial(search, corpus.take(part), thresholds[part])) for part in parts]

    def grow(texts: Corpus, needed: Thresholds) -> sis.SearchOutput:
        evaluate = functools.partial(evaluate_masks, confidence, texts)
        return grow_subsets(evaluate, texts.word_counts, needed, max_subsets)

    def bisect(texts: Corpus, needed: Thresholds) -> sis.SearchOutput:
        evaluate = functools.partial(evaluate_masks, confidence, texts)
        return bisect_subsets(evaluate, texts.word_counts, needed, drop)

    if exact_from and _is_large(confidence):
        return in_groups(grow, slices(rows, GROWN_TOGETHER))
    if exact_from == 0 and max_subsets == 1 and _is_large(confidence):
        return in_groups(bisect, slices(rows, BISECTED_TOGETHER))
    if recurrence is not None and max_subsets == 1 and data_mesh().size == 1:
        search = functools.partial(_search_from_prefixes, recurrence, confidence, exact_from=exact_from, drop=drop)
        return in_groups(search, prefixes.pools(corpus, rows))
    return _compiled_groups(confidence, corpus, rows, thresholds, exact_from, drop, max_subsets)


def _is_large(confidence: ConfidenceFn) -> bool:
    leaves = jax.tree.leaves(confidence, is_leaf=lambda leaf: isinstance(leaf, TableModel))
    return any(leaf.network_weights > LARGE_MODEL for leaf in leaves if isinstance(leaf, TableModel))


def _run_groups(
    groups: list[_SearchGroup], corpus: Corpus, rows: Rows, progress: Progress, checkpointer: Checkpointer, name: str
) -> tuple[Int[np.ndarray, " tokens"], Int[np.ndarray, " texts"]]:
    """Runs the groups that the checkpoint does not hold yet.

    Returns:
        Each word's subset number or -1, stored from its text's offset in the corpus. Then each text's forward passes,
        which are 0 for a text that was not searched.
    """
    nothing_done = [np.full(len(corpus.tokens), -1, np.int32), np.zeros(len(corpus), int)]
    numbers, passes = checkpointer.restore(name) or nothing_done
    advance = progress("Finding subsets", len(rows))
    if passes.any():
        advance(int(np.count_nonzero(passes)))
    pending = [group for group in groups if not passes[group.rows].any()]
    counts = corpus.word_counts
    threads = parallel_workers()
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(pending), threads):
            running = pending[first : first + threads]
            for group, output in zip(running, pool.map(lambda group: group.run(), running), strict=True):
                # The output may have rows of padding at its end.
                for row, row_numbers, row_passes in zip(group.rows, output.positions, output.passes, strict=False):
                    start = corpus.offsets[row]
                    numbers[start : start + counts[row]] = row_numbers[: counts[row]]
                    passes[row] = row_passes
                if checkpointer.should_save(name) or passes[rows].all():
                    checkpointer.save(name, [numbers, passes])
                advance(len(group.rows))
    return numbers, passes


def _confirm(
    confidence: ConfidenceFn, corpus: Corpus, numbers: Int[np.ndarray, " tokens"], thresholds: Thresholds
) -> list[list[Subset]]:
    """Scores each subset once more, apart from the search, and keeps those that suffice."""
    candidates = []
    for row, row_numbers in enumerate(np.split(numbers, corpus.offsets[1:-1])):
        for number in range(row_numbers.max(initial=-1) + 1):
            candidates.append((row, tuple(np.flatnonzero(row_numbers == number).tolist())))
    confirmed: list[list[Subset]] = [[] for _ in range(len(corpus))]
    for (row, positions), value in zip(candidates, evaluate_word_sets(confidence, corpus, candidates), strict=True):
        if value >= thresholds[row]:
            confirmed[row].append(Subset(positions, float(value)))
    return confirmed


def _compiled_groups(
    confidence: ConfidenceFn,
    corpus: Corpus,
    rows: Rows,
    thresholds: Thresholds,
    exact_from: int | None,
    drop: float,
    max_subsets: int | None,
) -> list[_SearchGroup]:
    """The search of `sis.py`, vectorized over batches of texts of similar length."""
    # A CPU is fastest on batches that fit its cache. An accelerator needs large ones to be busy.
    on_cpu = jax.default_backend() == "cpu"
    tokens = 8192 if on_cpu else 1 << 18
    chunk = 4 if on_cpu else 16
    if exact_from is not None:
        chunk = min(chunk, max(exact_from, 1))

    def search(local_rows: Rows, width: int) -> sis.SearchOutput:
        start = exact_from
        if start is None:
            start = width if width <= sis.LONGEST_EXACT else sis.EXACT_FROM
        inputs = shard((corpus.batch(local_rows, width), thresholds[local_rows].astype(np.float32)))
        return fetch(_search_batch(confidence, *inputs, min(start, width), drop, chunk, max_subsets))

    return [
        _SearchGroup(part, functools.partial(search, local_rows, width))
        for part, local_rows, width in _length_buckets(corpus, rows, tokens, chunk)
    ]


def _length_buckets(corpus: Corpus, rows: Rows, tokens: int, chunk: int) -> Iterator[tuple[Rows, Rows, int]]:
    """For each batch: its rows, this process's share of them padded with -1, and its width.

    Each width has one batch shape. The widths are finer than for inference, as each text is scored many times.
    """
    powers = 2 ** np.arange(3, 24)
    allowed_widths = np.sort(np.concatenate([powers, 3 * powers]))
    rows = rows[np.argsort(corpus.lengths[rows], kind="stable")]
    widths = allowed_widths[np.searchsorted(allowed_widths, np.maximum(corpus.lengths[rows], 16))]
    for width in np.unique(widths).tolist():
        bucket = rows[widths == width]
        size = max(1, min(tokens // (width * chunk), prefixes.next_power_of_two(len(bucket))))
        for part in slices(bucket, size):
            yield part, own_share(np.pad(part, (0, size - len(part)), constant_values=-1)), width


def _single_text(confidence: ConfidenceFn, row: Batch) -> tuple[sis.Score, Bool[Array, " time"]]:
    """One text's confidence as a function of a mask over its words, and which positions of that mask are words."""
    batch = jax.tree.map(lambda leaf: leaf[None], row)
    words = batch.word_numbers()

    def score(keep: Array) -> Array:
        return confidence(batch, token_mask(keep[None], words))[0]

    return score, jnp.arange(words.size) <= words.max()


@jax.jit(static_argnames=("exact_from", "drop", "chunk", "max_subsets"))
@jax.default_matmul_precision("highest")
def _search_batch(
    confidence: ConfidenceFn,
    batch: Batch,
    thresholds: Array,
    exact_from: int,
    drop: float,
    chunk: int,
    max_subsets: int | None,
) -> sis.SearchOutput:
    find = functools.partial(sis.fast_subset, exact_from=exact_from, drop=drop, chunk=chunk)

    def search(row: Batch, threshold: Array) -> sis.SearchOutput:
        return sis.collect(*_single_text(confidence, row), threshold, find, max_subsets)

    return jax.vmap(search)(batch, thresholds)


@jax.jit(static_argnames=("exact_from", "drop"))
@jax.default_matmul_precision("highest")
def _shrink_batch(confidence: ConfidenceFn, batch: Batch, thresholds: Array, exact_from: int, drop: float) -> tuple:
    def shrink(row: Batch, threshold: Array) -> tuple:
        return sis.shrink_by_gradient(*_single_text(confidence, row), threshold, drop, exact_from)

    return jax.vmap(shrink)(batch, thresholds)


def _search_from_prefixes(
    recurrence: Recurrence,
    confidence: ConfidenceFn,
    corpus: Corpus,
    thresholds: Thresholds,
    exact_from: int | None,
    drop: float,
) -> sis.SearchOutput:
    """The first subset of each text, as `_search_batch` finds it, with the exact part done by `prefixes.py`."""
    counts = corpus.word_counts
    keep = [np.arange(length) < count for length, count in zip(corpus.lengths, counts, strict=True)]
    sufficient = list(keep)
    passes = np.full(len(corpus), sis.INITIAL_PASSES)
    start = exact_from or sis.EXACT_FROM
    long_rows = np.flatnonzero((counts > start) & (exact_from is not None or corpus.lengths > sis.LONGEST_EXACT))
    for indices, width in pass_rows(corpus.lengths[long_rows]):
        rows = long_rows[indices[indices >= 0]]
        size = max(4, prefixes.next_power_of_two(len(rows)))
        padded_rows = np.pad(rows, (0, size - len(rows)), constant_values=-1)
        shrunk = _shrink_batch(confidence, corpus.batch(padded_rows, width), thresholds[padded_rows], start, drop)
        for row, row_keep, row_sufficient, row_passes in zip(rows, *jax.device_get(shrunk), strict=False):
            keep[row] = row_keep
            sufficient[row] = row_sufficient
            passes[row] += row_passes
    passes += prefixes.eliminate(recurrence, corpus, keep, sufficient, thresholds)
    padded = [np.pad(mask, (0, length)) for mask, length in zip(sufficient, corpus.lengths, strict=True)]
    return sis.SearchOutput._make(([np.where(mask, 0, -1) for mask in padded], passes))
