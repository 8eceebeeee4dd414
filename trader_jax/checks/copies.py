"""Finds the held-out texts that are copies, or near copies, of training texts, with MinHash."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt8, UInt32

from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.word_index import words_of
from trader_jax.data.dataset import Dataset

# Near copies share this much of their distinct words (Jaccard), and have enough words for that to mean something.
MIN_JACCARD = 0.8
MIN_WORDS = 5
# With these, MinHash misses about one near copy in 10,000.
BANDS = 18
BAND_WIDTH = 4
# Chance matches grow with the square of the rows, so words are compared only where this share of the hashes agrees.
# That is four standard deviations under `MIN_JACCARD`.
MIN_AGREEMENT = 0.6
NO_COPY = -1
_CHUNK = 20_000
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=BANDS * BAND_WIDTH, dtype=np.uint64) * 2 + 1


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingCopies:
    """Which held-out rows copy training rows. It holds neither the texts nor the labels of the test rows.

    Attributes:
        train: All training rows.
        validation: The validation rows, including exact copies, which the other checks leave out.
        sources: For each validation row, the index in `train` of the row that it copies, or `NO_COPY`.
        in_test: Which test rows are copies.
    """

    train: Dataset
    validation: ScoredRows
    sources: Int[np.ndarray, " rows"]
    in_test: Bool[np.ndarray, " test_rows"]

    @property
    def in_validation(self) -> Bool[np.ndarray, " rows"]:
        return self.sources != NO_COPY


def find_copies(splits: Sequence[Dataset], train: Dataset) -> list[Int[np.ndarray, " rows"]]:
    """Finds a training row that each held-out text copies, in time that is nearly linear in the rows.

    Args:
        splits: The rows to look up.
        train: The rows that they may copy.

    Returns:
        For each split, a place in `train` for each of its rows, or `NO_COPY`.

    Example:
        >>> train = Dataset.of(["A long and rather dull film", "Fine"])
        >>> find_copies([Dataset.of(["FINE", "A long and rather dull film!!", "A dull film"])], train)[0].tolist()
        [1, 0, -1]
    """
    texts = [text for split in splits for text in split.texts]
    sources = _look_up(np.concatenate([split.fingerprints for split in splits]), train.fingerprints)
    wanted, sketches = _min_hashes(texts)
    for start in range(0, len(train), _CHUNK):
        offered, their_sketches = _min_hashes(train.texts[start : start + _CHUNK])
        matches = np.stack([_look_up(wanted[:, band], offered[:, band]) for band in range(BANDS)], axis=1)
        rows, bands = np.nonzero((matches != NO_COPY) & (sources == NO_COPY)[:, None])
        unlike = (sketches[rows] == their_sketches[matches[rows, bands]]).mean(axis=1) < MIN_AGREEMENT
        matches[rows[unlike], bands[unlike]] = NO_COPY
        for row in np.flatnonzero((sources == NO_COPY) & (matches != NO_COPY).any(axis=1)).tolist():
            words = _distinct_words(texts[row])
            for match in sorted(set(matches[row].tolist()) - {NO_COPY}):
                others = _distinct_words(train.texts[start + match])
                if len(words) >= MIN_WORDS and len(words & others) >= MIN_JACCARD * len(words | others):
                    sources[row] = start + match
                    break
    return np.split(sources, np.cumsum([len(split) for split in splits])[:-1])


def _distinct_words(text: str) -> set[str]:
    return {word for word in words_of(text) if word[0].isalnum()}


def _min_hashes(texts: Sequence[str]) -> tuple[UInt32[np.ndarray, "texts bands"], UInt8[np.ndarray, "texts hashes"]]:
    """Each band's key, and a byte of each hash. Texts with mostly the same words are likely to share some key."""
    keys = np.zeros((len(texts), BANDS), np.uint32)
    sketches = np.zeros((len(texts), len(_MULTIPLIERS)), np.uint8)
    for row, text in enumerate(texts):
        hashes = [zlib.crc32(word.encode(errors="replace")) for word in _distinct_words(text)] or [0]
        least = (np.array(hashes, np.uint64)[:, None] * _MULTIPLIERS).min(axis=0)
        keys[row] = (least * _MULTIPLIERS[::-1]).reshape(BANDS, BAND_WIDTH).sum(axis=1) >> np.uint64(32)
        sketches[row] = least >> np.uint64(32)
    return keys, sketches


def _look_up(keys: Int[np.ndarray, " keys"], among: Int[np.ndarray, " among"]) -> Int[np.ndarray, " keys"]:
    distinct, first = np.unique(among, return_index=True)
    places = np.minimum(np.searchsorted(distinct, keys), len(distinct) - 1)
    return np.where(distinct[places] == keys, first[places], NO_COPY)
