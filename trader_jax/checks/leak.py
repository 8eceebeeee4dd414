"""Held-out texts that are copies, or near copies, of training texts.

This is no `Check`, since it must see the texts of the test split. It takes no label of theirs.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt8, UInt32

from trader_jax.checks.base import MOST_EXAMPLES, Cause, Scored
from trader_jax.checks.wording import words_of
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK

# Near copies share this much of their distinct words (Jaccard), and have enough words for that to mean something.
NEAR, FEWEST_WORDS = 0.8, 5
# With these, MinHash misses about one near copy in 10,000.
BANDS, BAND_WIDTH = 18, 4
# Chance matches grow with the square of the rows, so words are compared only where this share of the hashes agrees.
# That is four standard deviations under `NEAR`.
LEAST_AGREEMENT = 0.6
# Fewer copies than this share of a split are measured, and are no cause.
LEAST_SHARE, FEWEST_COPIES = 0.02, 3
NO_COPY = -1
_CHUNK = 20_000
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=BANDS * BAND_WIDTH, dtype=np.uint64) * 2 + 1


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
        unlike = (sketches[rows] == their_sketches[matches[rows, bands]]).mean(axis=1) < LEAST_AGREEMENT
        matches[rows[unlike], bands[unlike]] = NO_COPY
        for row in np.flatnonzero((sources == NO_COPY) & (matches != NO_COPY).any(axis=1)).tolist():
            words = _distinct_words(texts[row])
            for match in sorted(set(matches[row].tolist()) - {NO_COPY}):
                others = _distinct_words(train.texts[start + match])
                if len(words) >= FEWEST_WORDS and len(words & others) >= NEAR * len(words | others):
                    sources[row] = start + match
                    break
    return np.split(sources, np.cumsum([len(split) for split in splits])[:-1])


def leak_cause(
    held_out: Scored, sources: Int[np.ndarray, " rows"], train: Dataset, in_test: Bool[np.ndarray, " test"]
) -> Cause | None:
    """The errors that copies hide: those that they would have at the rate of the other held-out rows.

    Args:
        held_out: The validation rows, with any copies that the splitter left out.
        sources: `find_copies` of those rows.
        train: The training rows.
        in_test: Which test rows are copies.
    """
    copied = sources != NO_COPY
    counts = {"validation": (int(copied.sum()), len(copied)), "test": (int(in_test.sum()), len(in_test))}
    leaking = {split: own for split, own in counts.items() if own[0] >= max(FEWEST_COPIES, LEAST_SHARE * own[1])}
    if not leaking:
        return None
    hidden, evidence = 0.0, [f"A near copy shares {NEAR:.0%} or more of its distinct words with a training text."]
    if copied.any() and not copied.all():
        on_copies, on_rest = held_out.wrong[copied].mean(), held_out.wrong[~copied].mean()
        hidden = max(float(on_rest - on_copies), 0) * int(copied.sum())
        evidence.append(f"In validation, {on_copies:.1%} of the copies are wrong, and {on_rest:.1%} of the others.")
    amounts = " and ".join(f"{copies:,} of {rows:,} {split} texts" for split, (copies, rows) in leaking.items())
    return Cause(
        "leak",
        f"{amounts} are copies or near copies of training texts, so a score on them flatters the model.",
        hidden,
        tuple(leaking),
        "Remove the copies before you split the data. If they come from one author or thread, name that column with "
        "--group_column.",
        tuple(evidence),
        tuple(
            held_out.example(row, _source_note(train, sources[row])) for row in np.flatnonzero(copied)[:MOST_EXAMPLES]
        ),
        hidden=hidden,
    )


def _source_note(train: Dataset, row: int) -> str:
    text = train.texts[row][:200].replace(PAIR_MARK, "\n")
    return f"Training {train.location(row)}: {text!r}"


def _distinct_words(text: str) -> set[str]:
    return {word for word in words_of(text) if word[0].isalnum()}


def _min_hashes(texts: Sequence[str]) -> tuple[UInt32[np.ndarray, "texts bands"], UInt8[np.ndarray, "texts hashes"]]:
    """Each band's key, and a byte of each hash. Texts with mostly the same words are likely to share some key."""
    keys, sketches = np.zeros((len(texts), BANDS), np.uint32), np.zeros((len(texts), len(_MULTIPLIERS)), np.uint8)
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
