"""Sufficient input subsets of a whole corpus, in batches of similar length and bounded memory."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.special import expit, logit

from trader_jax.data.batching import pass_rows, slices
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.table import ModelScorer, Recurrence, TableModel
from trader_jax.probes import prefixes, sis
from trader_jax.probes.bisection import bisect_subsets
from trader_jax.probes.growing import grow_subsets
from trader_jax.probes.judging import Judge, judged, token_mask, under_masks
from trader_jax.probes.masking import Scorer, masked_probabilities
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.runtime.sharding import data_mesh, fetch, own_share, shard, side_by_side

# The exact search is cubic in the length. Past this many tokens the fast one takes over.
LONGEST_EXACT = 512
# A model with so many weights beside its table grows its subsets or, in a coarse search, bisects them.
LARGE_MODEL = 5_000_000
# Texts that share batches, between two checkpoints.
GROWN_TOGETHER, BISECTED_TOGETHER = 128, 1024


class Subset(NamedTuple):
    """Word positions, and the confidence that is left with all other words masked."""

    positions: tuple[int, ...]
    confidence: float


class Searched(NamedTuple):
    """`status` is `found`, `below_threshold`, `empty` (the fully masked text suffices) or `unconfirmed`.

    Under a budget it can also be `not_reached`.
    """

    status: str
    target: int
    confidence: float
    subsets: tuple[Subset, ...]
    passes: int


NOT_REACHED = Searched("not_reached", 0, 0.0, (), 0)
# Some rows, and the work that searches them.
_Part = tuple[np.ndarray, Callable[[], sis.Found]]


def class_odds(score: Scorer, batch: Batch, keep: Float[Array, "batch time"]) -> Float[Array, " batch"]:
    return prefixes.log_odds(score(batch.ids, batch.lengths, keep), batch.labels)


def _alone(judge: Judge, row: Batch) -> tuple[sis.Score, Bool[Array, " time"]]:
    """One text's confidence as a function of a mask over its words, and which words it has."""
    batch = jax.tree.map(lambda leaf: leaf[None], row)
    words = batch.word_numbers()
    return lambda keep: judge(batch, token_mask(keep[None], words))[0], jnp.arange(words.size) <= words.max()


@jax.jit(static_argnames=("exact_from", "drop", "chunk", "max_subsets"))
@jax.default_matmul_precision("highest")
def _search(
    judge: Judge, batch: Batch, thresholds: Array, exact_from: int, drop: float, chunk: int, max_subsets: int | None
) -> sis.Found:
    find = functools.partial(sis.fast_subset, exact_from=exact_from, drop=drop, chunk=chunk)
    return jax.vmap(lambda row, own: sis.collect(*_alone(judge, row), own, find, max_subsets))(batch, thresholds)


@jax.jit(static_argnames=("exact_from", "drop"))
@jax.default_matmul_precision("highest")
def _thin_out(judge: Judge, batch: Batch, thresholds: Array, exact_from: int, drop: float) -> tuple:
    return jax.vmap(lambda row, own: sis.thin_out(*_alone(judge, row), own, drop, exact_from))(batch, thresholds)


def _search_from_prefixes(
    model: Recurrence, judge: Judge, corpus: Corpus, thresholds: np.ndarray, exact_from: int | None, drop: float
) -> sis.Found:
    """First subsets, as `_search` finds them."""
    counts = corpus.word_counts
    keep = [np.arange(length) < count for length, count in zip(corpus.lengths, counts, strict=True)]
    sufficient, passes, start = list(keep), np.full(len(corpus), 2), exact_from or sis.EXACT_FROM
    long = np.flatnonzero((counts > start) & (exact_from is not None or corpus.lengths > LONGEST_EXACT))
    for rows, width in pass_rows(corpus.lengths[long]):
        some = long[rows[rows >= 0]]
        filled = np.pad(some, (0, max(4, 1 << (len(some) - 1).bit_length()) - len(some)), constant_values=-1)
        found = jax.device_get(_thin_out(judge, corpus.batch(filled, width), thresholds[filled], start, drop))
        for row, left, last, count in zip(some, *found, strict=False):
            keep[row], sufficient[row], passes[row] = left, last, 2 + count
    passes += prefixes.eliminate(model, corpus, keep, sufficient, thresholds)
    padded = [np.pad(own, (0, length)) for own, length in zip(sufficient, corpus.lengths, strict=True)]
    return sis.Found._make(([np.where(own, 0, -1) for own in padded], passes))


def _is_large(judge: Judge) -> bool:
    parts = jax.tree.leaves(judge, is_leaf=lambda part: isinstance(part, TableModel))
    return any(part.network_weights > LARGE_MODEL for part in parts if isinstance(part, TableModel))


def _grown(judge: Judge, corpus: Corpus, thresholds: np.ndarray, max_subsets: int | None) -> sis.Found:
    return grow_subsets(functools.partial(under_masks, judge, corpus), corpus.word_counts, thresholds, max_subsets)


def _bisected(judge: Judge, corpus: Corpus, thresholds: np.ndarray, drop: float) -> sis.Found:
    return bisect_subsets(functools.partial(under_masks, judge, corpus), corpus.word_counts, thresholds, drop)


def _blocks(corpus: Corpus, rows: np.ndarray, tokens: int, chunk: int) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Batches of one shape for each width. The widths are finer than for one pass, as a text is scored many times."""
    powers = 2 ** np.arange(3, 24)
    ladder = np.sort(np.concatenate([powers, 3 * powers]))
    rows = rows[np.argsort(corpus.lengths[rows], kind="stable")]
    widths = ladder[np.searchsorted(ladder, np.maximum(corpus.lengths[rows], 16))]
    for width in np.unique(widths).tolist():
        same = rows[widths == width]
        size = max(1, min(tokens // (width * chunk), 1 << (len(same) - 1).bit_length()))
        for some in slices(same, size):
            yield some, own_share(np.pad(some, (0, size - len(some)), constant_values=-1)), width


def search_subsets(
    score: Scorer,
    corpus: Corpus,
    threshold: float,
    *,
    exact: bool = False,
    max_subsets: int | None = 1,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> list[Searched]:
    """Finds, in each text of a corpus, sets of words that alone keep the predicted class.

    Each subset is confirmed by a forward pass of its own, apart from the search.

    Args:
        score: Logits from `(ids, lengths, keep)`: a model's `scorer()`, or `jax.tree_util.Partial` of your function.
        corpus: The texts. Their labels are not used.
        threshold: The probability that a subset must keep.
        exact: Use the exact search on long texts too, and not the gradient.
        max_subsets: The most subsets of one text. None finds all.
        progress: Is told of each batch.
        checkpointer: Keeps what is done, so that a stopped search can go on.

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
    corpus = corpus.relabelled(masked_probabilities(score, corpus, jax.random.key(0), 0).argmax(axis=-1))
    judge, start = jax.tree_util.Partial(class_odds, score), None if exact else sis.EXACT_FROM
    recurrence = score.recurrence() if isinstance(score, ModelScorer) else None
    found = search_rows(
        judge,
        corpus,
        logit(threshold),
        exact_from=start,
        max_subsets=max_subsets,
        recurrence=recurrence,
        progress=progress,
        checkpointer=checkpointer,
    )
    return [converted(text, expit) for text in found]


def converted(text: Searched, unit: Callable[[float], float]) -> Searched:
    """The same findings, with their confidences in another unit."""
    subsets = tuple(Subset(positions, float(unit(value))) for positions, value in text.subsets)
    return text._replace(confidence=float(unit(text.confidence)), subsets=subsets)


def search_rows(
    judge: Judge,
    corpus: Corpus,
    threshold: float,
    *,
    exact_from: int | None,
    drop: float = sis.DROP,
    max_subsets: int | None = 1,
    lenient: bool = False,
    recurrence: Recurrence | None = None,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> list[Searched]:
    """The search for any judge. With `exact_from` None it is exact throughout, and with 0 coarse throughout.

    With `lenient`, a text that is below the threshold only has to keep the confidence that it has. `recurrence` is
    the judge's classifier step by step, which makes the search for first subsets on one device faster.
    """
    counts = corpus.word_counts
    whole, masked = (
        under_masks(judge, corpus, [(row, np.full(count, keep)) for row, count in enumerate(counts)])
        for keep in (True, False)
    )
    thresholds = np.minimum(threshold, whole - 1e-3 if lenient else np.full(len(corpus), np.inf))
    status = np.select([whole < thresholds, masked >= thresholds], ["below_threshold", "empty"], "found")
    open_rows = np.flatnonzero(status == "found")

    # A CPU is fastest on batches that fit its cache. An accelerator needs large ones to be busy.
    tokens, chunk = (8192, 4) if jax.default_backend() == "cpu" else (1 << 18, 16)
    chunk = chunk if exact_from is None else min(chunk, max(exact_from, 1))
    name = checkpointer.name_for("subsets", (judge, vars(corpus), thresholds, repr((exact_from, drop, max_subsets))))
    # Each word's subset number stands at its text's offset. A text that has been searched has some passes.
    numbers, passes = checkpointer.restore(name) or (
        np.full(len(corpus.tokens), -1, np.int32),
        np.zeros(len(corpus), int),
    )
    advance = progress("Finding subsets", len(open_rows))

    def in_batch(own: np.ndarray, width: int) -> sis.Found:
        start = exact_from if exact_from is not None else width if width <= LONGEST_EXACT else sis.EXACT_FROM
        inputs = shard((corpus.batch(own, width), thresholds[own].astype(np.float32)))
        return fetch(_search(judge, *inputs, min(start, width), drop, chunk, max_subsets))

    def in_groups(search: Callable[..., sis.Found], groups: Iterable[np.ndarray]) -> Iterator[_Part]:
        return ((rows, functools.partial(search, corpus.take(rows), thresholds[rows])) for rows in groups)

    if exact_from and _is_large(judge):
        parts = in_groups(functools.partial(_grown, judge, max_subsets=max_subsets), slices(open_rows, GROWN_TOGETHER))
    elif exact_from == 0 and max_subsets == 1 and _is_large(judge):
        parts = in_groups(functools.partial(_bisected, judge, drop=drop), slices(open_rows, BISECTED_TOGETHER))
    elif recurrence is not None and max_subsets == data_mesh().size == 1:
        search = functools.partial(_search_from_prefixes, recurrence, judge, exact_from=exact_from, drop=drop)
        parts = in_groups(search, prefixes.pools(corpus, open_rows))
    else:
        parts = (
            (rows, functools.partial(in_batch, own, width))
            for rows, own, width in _blocks(corpus, open_rows, tokens, chunk)
        )
    left = [(rows, work) for rows, work in parts if not passes[rows].any()]
    if done := np.count_nonzero(passes):
        advance(int(done))
    with ThreadPoolExecutor(threads := side_by_side()) as pool:
        for first in range(0, len(left), threads):
            for rows, found in pool.map(lambda part: (part[0], part[1]()), left[first : first + threads]):
                for row, positions, count in zip(rows, found.positions, found.passes, strict=False):
                    start = corpus.offsets[row]
                    numbers[start : start + counts[row]], passes[row] = positions[: counts[row]], count
                if checkpointer.should_save(name) or passes[open_rows].all():
                    checkpointer.save(name, [numbers, passes])
                advance(len(rows))
    candidates = [
        (row, tuple(np.flatnonzero(own == number).tolist()))
        for row, own in enumerate(np.split(numbers, corpus.offsets[1:-1]))
        for number in range(own.max(initial=-1) + 1)
    ]

    confirmed: list[list[Subset]] = [[] for _ in status]
    for (row, positions), value in zip(candidates, judged(judge, corpus, candidates), strict=True):
        if value >= thresholds[row]:
            confirmed[row].append(Subset(positions, float(value)))
    return [
        Searched("unconfirmed" if state == "found" and not subsets else state, target, value, tuple(subsets), count)
        for state, target, value, subsets, count in zip(
            status.tolist(), corpus.labels.tolist(), whole.tolist(), confirmed, passes.tolist(), strict=True
        )
    ]


def random_subsets(
    corpus: Corpus, searched: Sequence[Searched], key: PRNGKeyArray, draws: int
) -> list[tuple[int, Sequence[int]]]:
    """The control: for each subset, `draws` random sets of as many words from the same text."""
    random, counts = np.random.default_rng(np.asarray(jax.random.key_data(key))), corpus.word_counts
    return [
        (row, random.choice(counts[row], len(subset.positions), replace=False).tolist())
        for row, text in enumerate(searched)
        for subset in text.subsets * draws
    ]
