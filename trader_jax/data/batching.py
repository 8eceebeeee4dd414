"""Groups texts into batches that have little padding and few distinct shapes, since JAX compiles each shape."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Int

MAX_BUCKETS = 4
# Each padded width (bucket) costs a compilation, so one more has to save this share of the padded tokens.
WORTHWHILE_SAVING = 0.1
SAMPLED_BATCHES = 500
TOKENS_PER_PASS = 16_384
# Yields batches of row numbers, given the texts' lengths and the batch size.
Batcher = Callable[[np.ndarray, int, np.random.Generator], Iterator[np.ndarray]]
Items = TypeVar("Items", list, np.ndarray)


class Packing(NamedTuple):
    """The fixed sizes of a batch whose padding is removed.

    Attributes:
        tokens: The most real tokens that a batch can have.
        rows: The number of attention rows, if several short texts are to share one.
    """

    tokens: int
    rows: int | None = None


def place_after(end: Any, length: Any, width: int) -> Any:
    """Where the next text starts, in rows of `width` that are filled up to `end`. A text never spans two rows.

    It has no branch, so that it works on Python integers and on traced JAX scalars.
    """
    overflows = end % width + length > width
    return end + overflows * (-end % width)


def slices(items: Items, size: int) -> list[Items]:
    """The items in order, `size` at a time. The last part may be smaller."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def bucket_widths(lengths: Int[np.ndarray, " texts"], most: int = MAX_BUCKETS) -> tuple[int, ...]:
    """The few widths, multiples of eight, that leave the least padding."""
    rounded = np.maximum(-(-lengths // 8) * 8, 8)
    options = np.unique(np.quantile(rounded, np.linspace(0, 1, 21), method="higher")).astype(int)
    counts = np.bincount(np.searchsorted(options, rounded), minlength=len(options))

    def tokens(widths: tuple[int, ...]) -> int:
        return int(counts @ np.asarray(widths)[np.searchsorted(widths, options)])

    *narrower, widest = options.tolist()
    best: tuple[int, ...] = (widest,)
    for extra in range(1, min(most, MAX_BUCKETS, len(options))):
        finer = min(((*some, widest) for some in itertools.combinations(narrower, extra)), key=tokens)
        if tokens(finer) > (1 - WORTHWHILE_SAVING) * tokens(best):
            break
        best = finer
    return best


def batch_widths(lengths: Int[np.ndarray, " texts"], batch_size: int) -> tuple[int, ...]:
    """As `bucket_widths`, but fitted to the longest text of each training batch. For models with slow steps."""
    batches = itertools.islice(training_rows(lengths, batch_size, np.random.default_rng(0)), SAMPLED_BATCHES)
    return bucket_widths(np.array([lengths.max(), *(lengths[rows].max() for rows in batches)]))


def scan_widths(lengths: Int[np.ndarray, " texts"]) -> tuple[int, ...]:
    """The widths for an RNN. On a CPU its scan skips padding, so one or two powers of two are enough."""
    if jax.default_backend() != "cpu":
        return bucket_widths(lengths)
    usual = pass_width(np.quantile(lengths, 0.75))
    widest = pass_width(lengths.max())
    return (2 * usual, widest) if widest >= 8 * usual else (widest,)


def training_rows(
    lengths: Int[np.ndarray, " texts"], batch_size: int, random: np.random.Generator
) -> Iterator[Int[np.ndarray, " batch"]]:
    """Yields full batches of similar length forever, in random order. Each epoch covers every row.

    Noise is added to the lengths before sorting, more in a small corpus, so that batches differ between epochs. The
    last batch is filled up with random rows.
    """
    length_noise = np.clip(20 * batch_size / len(lengths), 0.05, 0.7)
    while True:
        by_length = np.argsort(np.log1p(lengths) + random.uniform(0, length_noise, len(lengths)))
        top_up = random.choice(len(lengths), -len(lengths) % batch_size)
        yield from random.permutation(np.concatenate([by_length, top_up]).reshape(-1, batch_size))


def _strata(lengths: Int[np.ndarray, " texts"], batch_size: int) -> list[Int[np.ndarray, " rows"]]:
    """The rows in `batch_size` equal groups, from the shortest texts to the longest."""
    return np.array_split(np.resize(np.argsort(lengths, kind="stable"), max(len(lengths), batch_size)), batch_size)


def mixed_rows(
    lengths: Int[np.ndarray, " texts"], batch_size: int, random: np.random.Generator
) -> Iterator[Int[np.ndarray, " batch"]]:
    """Yields batches forever with one text from each length quantile, so all have about the same number of tokens."""

    def endless(rows: np.ndarray) -> Iterator[int]:
        while True:
            yield from random.permutation(rows)

    return map(np.array, zip(*map(endless, _strata(lengths, batch_size)), strict=True))


def mixed_packing(lengths: Int[np.ndarray, " texts"], batch_size: int, width: int) -> Packing:
    """The `Packing` that fits every batch of `mixed_rows`: that of the longest text from each quantile."""
    longest = [int(lengths[rows].max()) for rows in _strata(lengths, batch_size)]
    end = functools.reduce(lambda end, length: place_after(end, length, width) + length, longest, 0)
    return Packing(max(-(-sum(longest) // 16), 1) * 16, max(-(-end // width), 1))


def pass_width(length: float) -> int:
    """The padded width for scoring a text: the same few widths for every corpus, so compilations are reused."""
    return max(16, 1 << (int(length) - 1).bit_length())


def pass_rows(lengths: Int[np.ndarray, " texts"]) -> Iterator[tuple[Int[np.ndarray, " batch"], int]]:
    """Every row once, longest first, in batches with their widths. Filler rows (-1) come last."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        width = pass_width(lengths[order[0]])
        size = int(np.clip(TOKENS_PER_PASS // width, 1, 64))
        rows = order[:size]
        order = order[size:]
        yield np.pad(rows, (0, size - len(rows)), constant_values=-1), width
