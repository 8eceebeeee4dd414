"""Texts as token ids, stored without padding. Very large token arrays are memory-mapped."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Ragged = Iterable[Sequence[int] | np.ndarray]
# In place of a word number, this marks a token that is always masked.
HIDDEN = -2
TOKENS_IN_MEMORY = 1 << 24
Tokens = Int[np.ndarray, " tokens"]


class Batch(NamedTuple):
    """Texts as token ids, padded on the right to one width. `Corpus.batch` makes one.

    Args:
        ids: The token ids, with zeros as padding.
        lengths: The number of real tokens in each text.
        labels: Each text's class index, or its multi-hot vector.
        weights: 1 for a text, and 0 for a row that only fills the batch.
        words: Each token's word within its text, and -1 for a special token. Without it, each token is a word.

    Example:
        >>> import numpy as np, trader_jax as tj
        >>> batch = tj.Corpus.from_texts([[5, 6, 7], [8]], [1, 0]).batch(np.arange(2), width=3)
        >>> batch.ids.tolist(), batch.lengths.tolist()
        ([[5, 6, 7], [8, 0, 0]], [3, 1])
    """

    ids: Int[Array, "batch time"]
    lengths: Int[Array, " batch"]
    labels: Int[Array, "batch *classes"]
    weights: Float[Array, " batch"]
    words: Int[Array, "batch time"] | None = None

    def word_numbers(self) -> Int[Array, "batch time"]:
        """Each token's word, and -1 for special tokens and padding."""
        positions = jnp.arange(self.ids.shape[1])[None]
        return jnp.where(positions < self.lengths[:, None], positions if self.words is None else self.words, -1)

    def shown(self) -> Float[Array, "batch time"]:
        """A mask that is 0 for tokens marked as `HIDDEN`, and 1 elsewhere."""
        return (self.word_numbers() != HIDDEN).astype(jnp.float32)

    def narrowed(self, width: int) -> "Batch":
        """The same batch, cut to `width` columns."""
        return self._replace(ids=self.ids[:, :width], words=None if self.words is None else self.words[:, :width])


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """Labelled texts as token ids, end to end and without padding. `from_texts` makes one from lists of ids.

    Args:
        tokens: The ids of all texts. Text `i` is `tokens[offsets[i]:offsets[i + 1]]`.
        offsets: Where each text starts, and where the last ends.
        labels: Each text's class index, or its multi-hot vector.
        words: Each token's word within its text, and -1 for a special token. Without it, each token is a word.
        limit: The length that no text exceeds, where that is known.
        truncated: How many texts were cut to `limit`.

    Example:
        >>> import trader_jax as tj
        >>> corpus = tj.Corpus.from_texts([[5, 6, 7], [8]], labels=[1, 0])
        >>> len(corpus), corpus[1].tolist(), corpus.lengths.tolist()
        (2, [8], [3, 1])
    """

    tokens: Int[np.ndarray, " tokens"]
    offsets: Int[np.ndarray, " texts_and_one"]
    labels: Int[np.ndarray, "texts *classes"]
    words: Int[np.ndarray, " tokens"] | None = None
    limit: int | None = None
    truncated: int = 0

    @classmethod
    def from_texts(cls, texts: Ragged, labels: Iterable[int] | None = None, words: Ragged | None = None) -> "Corpus":
        """Packs lists of token ids. Labels are class indices or multi-hot vectors, and zero when left out."""
        buffer = TokenBuffer()
        lengths = [0]
        for text in texts:
            buffer.add(np.asarray(text))
            lengths.append(len(text))
        classes = np.zeros(len(lengths) - 1, np.int32) if labels is None else np.array(list(labels), np.int32)
        if len(classes) != len(lengths) - 1 or (classes < 0).any():
            raise ValueError("Each text needs one label, and labels are class indices from 0.")
        return cls(
            buffer.finish(), np.cumsum(lengths), classes, None if words is None else packed(map(np.asarray, words))
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> Int[np.ndarray, " length"]:
        return self.tokens[self.offsets[row] : self.offsets[row + 1]]

    def __add__(self, other: "Corpus") -> "Corpus":
        labels = np.concatenate([self.labels, other.labels])
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        words = None if self.words is None or other.words is None else packed(blocks(self.words, other.words))
        return Corpus(
            packed(blocks(self.tokens, other.tokens)),
            offsets,
            labels,
            words,
            self.limit if self.limit == other.limit else None,
        )

    @property
    def lengths(self) -> Int[np.ndarray, " texts"]:
        return np.diff(self.offsets)

    def word_numbers(self, row: int) -> Int[np.ndarray, " length"]:
        """For each token of a text, the number of the word that it belongs to."""
        start, end = self.offsets[row : row + 2]
        return np.arange(end - start) if self.words is None else self.words[start:end]

    @property
    def word_counts(self) -> Int[np.ndarray, " texts"]:
        return np.array([self.word_numbers(row).max(initial=-1) + 1 for row in range(len(self))], int)

    def token_counts(self) -> Int[np.ndarray, " ids"]:
        """How often each token id occurs."""
        size = int(self.tokens.max(initial=0)) + 1
        return sum((np.bincount(block, minlength=size) for block in blocks(self.tokens)), np.zeros(size, int))

    def used_ids(self) -> Int[np.ndarray, " used"]:
        return np.flatnonzero(self.token_counts())

    def at_most(self, count: int) -> "Corpus":
        """A fixed random sample of at most `count` texts."""
        return self if len(self) <= count else self.take(np.random.default_rng(0).choice(len(self), count, False))

    def copies(self) -> Int[np.ndarray, " texts"]:
        """For each text, the first row with the same tokens."""
        first: dict[bytes, int] = {}
        return np.array([first.setdefault(self[row].tobytes(), row) for row in range(len(self))], int)

    def relabelled(self, labels: np.ndarray) -> "Corpus":
        """A copy with other labels: class numbers, or floats for regression."""
        return dataclasses.replace(self, labels=labels.astype(np.float32 if labels.dtype.kind == "f" else np.int32))

    def hiding(self, hidden: Bool[np.ndarray, " tokens"]) -> "Corpus":
        """A copy in which the marked tokens are always masked."""
        words = packed(map(self.word_numbers, range(len(self))))
        return dataclasses.replace(self, words=np.where(hidden, HIDDEN, words).astype(np.int32))

    def reduced(self, kept: dict[int, Sequence[int]]) -> "Corpus":
        """In each row that `kept` names, masks every word but those at the given positions."""
        hidden = np.zeros(len(self.tokens), bool)
        for row, positions in kept.items():
            words = self.word_numbers(row)
            hidden[self.offsets[row] : self.offsets[row + 1]] = (words >= 0) & ~np.isin(words, positions)
        return self.hiding(hidden)

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Corpus":
        words = None if self.words is None else map(self.word_numbers, rows)
        taken = Corpus.from_texts((self[row] for row in rows), None, words)
        return dataclasses.replace(taken, labels=self.labels[rows], limit=self.limit)

    def batch(self, rows: Int[np.ndarray, "*rows"], width: int) -> Batch:
        """Pads the given rows to `width`. Row -1 is an empty text of weight zero."""
        present = rows >= 0
        rows = np.where(present, rows, 0)
        lengths = np.where(present, self.offsets[rows + 1] - self.offsets[rows], 0).astype(np.int32)
        real = np.arange(width) < lengths[..., None]
        places = (self.offsets[rows][..., None] + np.arange(width))[real]

        def padded(per_token: np.ndarray) -> np.ndarray:
            result = np.zeros(real.shape, np.int32)
            result[real] = per_token[places]
            return result

        words = None if self.words is None else padded(self.words)
        return Batch._make((padded(self.tokens), lengths, self.labels[rows], present.astype(np.float32), words))


class TokenBuffer:
    """Concatenates token arrays, in memory or, past `TOKENS_IN_MEMORY`, in a memory-mapped temporary file."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._file: IO[bytes] | None = None

    def add(self, tokens: Tokens) -> None:
        self._held += np.asarray(tokens, np.int32).tobytes()
        if len(self._held) > 4 * TOKENS_IN_MEMORY:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._held)
            self._held.clear()

    def finish(self) -> Tokens:
        if self._file is None:
            return np.frombuffer(self._held, np.int32)
        with self._file as file:
            file.write(self._held)
            file.flush()
            return np.asarray(np.memmap(file, np.int32, "r"))


def packed(arrays: Iterable[Tokens]) -> Tokens:
    """Concatenates token arrays through a `TokenBuffer`."""
    buffer = TokenBuffer()
    for array in arrays:
        buffer.add(array)
    return buffer.finish()


def blocks(*arrays: Tokens) -> Iterator[Tokens]:
    """The arrays in slices that are small enough to copy."""
    size = max(TOKENS_IN_MEMORY // 4, 1)
    return (array[start : start + size] for array in arrays for start in range(0, len(array), size))
