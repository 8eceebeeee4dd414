"""What the reference model reads: TF-IDF of word and character n-grams, and a frozen encoder's vectors.

They are computed once for all texts of a job. Every fit then takes row numbers.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt64
from scipy import sparse

from trader_jax.data.tokenizer import PAIR_MARK, fingerprint, split_words
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.kernels import GaussianKernel, Kernel, LinearKernel, Rows, SparseKernel, Vectors, chunks
from trader_jax.reference.shares import Matrix, SharedMatrix, appended, own_part, own_rows, reordered, row_by_row
from trader_jax.runtime.processes import summed
from trader_jax.runtime.progress import Progress, silent

NGRAMS = "ngrams"
RELATION = "relation"
LINEAR = "linear"
# Each kernel on the encoder's vectors, and the layers that it reads.
ENCODER_KERNELS = {"last_layer": slice(-1, None), "layers": slice(None)}

# N-grams are hashed, so there is no vocabulary to build or store.
_WORD_COLUMNS = 2**20
_CHARACTER_COLUMNS = 2**18
# Words that a job may read in all, shared equally among its texts. A word has some 15 character n-grams.
_WORD_BUDGET = 16_000_000
_CHARACTER_WORD_BUDGET = 1_600_000
_MOST_CHARACTER_WORDS = 64
# Means and deviations are taken over at most this many rows.
_STATISTICS_ROWS = 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Vectorizer:
    """All that is needed to give a new text its features.

    Attributes:
        encoder: The frozen encoder, if there is one.
        is_pair: Whether a text is two, joined by `PAIR_MARK`.
        max_words: Word n-grams come from so many words at the start of a text.
        max_character_words: The same for character n-grams.
        idf: The inverse document frequency of each hashed n-gram.
        centre: The encoder's mean vectors.
        relation_mean: The mean of each measure of how a pair's texts relate.
        relation_scale: What each such measure is divided by.
    """

    encoder: FrozenEncoder | None
    is_pair: bool
    max_words: int
    max_character_words: int
    idf: Float[np.ndarray, " columns"]
    centre: Float[np.ndarray, "layers dim"] | None = None
    relation_mean: Float[np.ndarray, " measures"] | float = 0.0
    relation_scale: Float[np.ndarray, " measures"] | float = 1.0

    def features(self, texts: Sequence[str], progress: Progress = silent) -> "TextFeatures":
        counts = [_count_ngrams(side, self.max_words, self.max_character_words) for side in _sides(texts, self.is_pair)]
        return _assemble(self, texts, counts, progress)


@dataclasses.dataclass(frozen=True, eq=False)
class TextFeatures:
    """The features of numbered texts. `text_features` makes them.

    Attributes:
        vectorizer: The statistics that they were made with.
        fingerprints: Equal for copies of a text.
        ngrams: TF-IDF rows of length one: one matrix, or one for each text of a pair. On several hosts, each process
            holds its share of a job's rows.
        encodings: The encoder's vectors, likewise. Empty without an encoder.
    """

    vectorizer: Vectorizer
    fingerprints: UInt64[np.ndarray, " rows"]
    ngrams: tuple[Matrix, ...]
    encodings: tuple[Float[np.ndarray, "rows layers dim"], ...]
    _kernels: dict[int | None, dict[str, Kernel]] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.fingerprints)

    @property
    def is_pair(self) -> bool:
        return self.vectorizer.is_pair

    def of(self, texts: Sequence[str], progress: Progress = silent) -> "TextFeatures":
        """The features of other texts, with the same statistics."""
        return self.vectorizer.features(texts, progress)

    def without_encoder(self) -> "TextFeatures":
        """A copy with only the n-grams, whose further texts cost no encoding."""
        vectorizer = dataclasses.replace(self.vectorizer, encoder=None)
        return dataclasses.replace(self, vectorizer=vectorizer, encodings=())

    def extended(self, texts: Sequence[str], progress: Progress = silent) -> "TextFeatures":
        """A copy with further rows."""
        if not len(texts):
            return self
        new = self.of(texts, progress)
        ngrams = [appended(*both) for both in zip(self.ngrams, new.ngrams, strict=True)]
        encodings = [np.concatenate(both) for both in zip(self.encodings, new.encodings, strict=True)]
        fingerprints = np.concatenate([self.fingerprints, new.fingerprints])
        return TextFeatures(self.vectorizer, fingerprints, tuple(ngrams), tuple(encodings))

    def edited(self, rows: Rows, texts: Sequence[str]) -> "TextFeatures":
        """A copy in which these rows have other texts."""
        if len(rows) != len(texts):
            raise ValueError(f"{len(rows)} rows were given {len(texts)} texts.")
        if not len(rows):
            return self
        both = self.extended(texts)
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        ngrams = tuple(reordered(side, order) for side in both.ngrams)
        encodings = tuple(side[order] for side in both.encodings)
        return TextFeatures(self.vectorizer, both.fingerprints[order], ngrams, encodings)

    def kernels(self, side: int | None = None) -> dict[str, Kernel]:
        """The kernels by name, on whole texts or on text 0 or 1 of each pair."""
        if side is not None and not (self.is_pair and side in (0, 1)):
            raise ValueError("`side` is 0 or 1, and only pairs have sides.")
        if side not in self._kernels:
            self._kernels[side] = self._make_kernels(side)
        return self._kernels[side]

    def _make_kernels(self, side: int | None) -> dict[str, Kernel]:
        # No kernel refers back to this object. A cycle would keep their Gram matrices until a garbage collection.
        chosen = slice(None) if side is None else slice(side, side + 1)
        ngrams = self.ngrams[chosen]
        matrix = row_by_row(_pair_ngrams, *ngrams) if len(ngrams) == 2 else ngrams[0]
        kernels: dict[str, Kernel] = {NGRAMS: SparseKernel(matrix)}
        if self.encodings:
            for name, layers in ENCODER_KERNELS.items():
                vectors = functools.partial(_encoder_vectors, self.encodings[chosen], self.vectorizer.centre, layers)
                kernels[name] = GaussianKernel(vectors)
        # Without the encoder, the measures that its statistics were taken of are missing.
        if len(ngrams) == 2 and (self.encodings or self.vectorizer.centre is None):
            measures = _relation(self, np.arange(len(self)))
            scaled = (measures - self.vectorizer.relation_mean) / self.vectorizer.relation_scale
            kernels[RELATION] = GaussianKernel(scaled.__getitem__)
        return kernels


class MatrixFeatures:
    """Any dense features for a linear fit, such as the inputs of a model's last layer.

    Args:
        matrix: One row for each text. It is centred, and scaled to a mean squared length of one.
    """

    def __init__(self, matrix: Vectors):
        matrix = np.asarray(matrix, np.float32)
        if matrix.ndim != 2 or not np.isfinite(matrix).all():
            raise ValueError("The features must be a matrix of finite numbers.")
        scale = float(np.sqrt(matrix.var(axis=0).sum()))
        self.kernel = LinearKernel(matrix, matrix.mean(axis=0), scale or 1.0)
        self.fingerprints = np.array([fingerprint(row.tobytes().hex()) for row in matrix], np.uint64)

    def __len__(self) -> int:
        return len(self.fingerprints)

    def kernels(self, side: int | None = None) -> dict[str, Kernel]:
        if side is not None:
            raise ValueError("A feature matrix has no sides.")
        return {LINEAR: self.kernel}


Features = TextFeatures | MatrixFeatures


def text_features(
    texts: Sequence[str],
    encoder: FrozenEncoder | None = None,
    *,
    fit_rows: Rows | None = None,
    progress: Progress = silent,
) -> TextFeatures:
    """Vectorises and encodes all texts of a job.

    Args:
        texts: Row `i` is `texts[i]`. They count as pairs if most of them have a `PAIR_MARK`.
        encoder: Without one, there are only n-grams.
        fit_rows: The rows that document frequencies and means are taken from. By default all.
        progress: Is told of the encoding.

    Example:
        >>> list(text_features(["good film", "bad film"]).kernels())
        ['ngrams']
    """
    if not len(texts):
        raise ValueError("There are no texts.")
    fit_rows = np.arange(len(texts)) if fit_rows is None else np.asarray(fit_rows)
    is_pair = sum(PAIR_MARK in text for text in texts) > len(texts) / 2
    sides = _sides(texts, is_pair)
    text_count = len(sides) * len(texts)
    max_words = max(_WORD_BUDGET // text_count, 64)
    max_character_words = min(max(_CHARACTER_WORD_BUDGET // text_count, 8), _MOST_CHARACTER_WORDS)
    counts = [_count_own_ngrams(side, max_words, max_character_words) for side in sides]
    vectorizer = Vectorizer(encoder, is_pair, max_words, max_character_words, _idf(counts, fit_rows))
    features = _assemble(vectorizer, texts, counts, progress)

    sample = np.random.default_rng(0).permutation(fit_rows)[:_STATISTICS_ROWS]
    if features.encodings:
        means = [side[sample].mean(axis=0, dtype=np.float32) for side in features.encodings]
        vectorizer = dataclasses.replace(vectorizer, centre=np.mean(means, axis=0))
    if is_pair:
        measures = _relation(dataclasses.replace(features, vectorizer=vectorizer), sample)
        scale = np.maximum(measures.std(axis=0), 1e-3) * measures.shape[1] ** 0.5
        vectorizer = dataclasses.replace(vectorizer, relation_mean=measures.mean(axis=0), relation_scale=scale)
    return dataclasses.replace(features, vectorizer=vectorizer)


def _sides(texts: Sequence[str], is_pair: bool) -> list[list[str]]:
    if not is_pair:
        return [[text.replace(PAIR_MARK, " ") for text in texts]]
    parts = [text.partition(PAIR_MARK) for text in texts]
    return [[first for first, _, _ in parts], [second.replace(PAIR_MARK, " ") for _, _, second in parts]]


def _count_own_ngrams(texts: Sequence[str], max_words: int, max_character_words: int) -> Matrix:
    is_own = own_rows(len(texts))
    if is_own is None:
        return _count_ngrams(texts, max_words, max_character_words)
    return SharedMatrix(_count_ngrams(list(itertools.compress(texts, is_own)), max_words, max_character_words), is_own)


def _count_ngrams(texts: Sequence[str], max_words: int, max_character_words: int) -> sparse.csr_matrix:
    """Counts of words and word pairs, and beside them those of 2 to 5 characters within a word."""
    from sklearn.feature_extraction import FeatureHasher

    word_hasher = FeatureHasher(_WORD_COLUMNS, input_type="string", alternate_sign=False, dtype=np.float32)
    character_hasher = FeatureHasher(_CHARACTER_COLUMNS, input_type="string", alternate_sign=False, dtype=np.float32)
    parts = []
    for chunk in chunks(len(texts), 8192):
        # A lone surrogate cannot be hashed.
        split = [split_words(text.encode(errors="replace").decode())[:max_words] or [""] for text in texts[chunk]]
        words = word_hasher.transform([*each, *map(" ".join, itertools.pairwise(each))] for each in split)
        # Each distinct word is cut into character n-grams only once.
        numbers: dict[str, int] = {}
        heads = [each[:max_character_words] for each in split]
        columns = [numbers.setdefault(word, len(numbers)) for head in heads for word in head]
        starts = np.cumsum([0, *map(len, heads)])
        uses = sparse.csr_matrix((np.ones(len(columns), np.float32), columns, starts))
        characters = uses @ sparse.csr_matrix(character_hasher.transform(map(_character_ngrams, numbers)))
        parts.append(sparse.hstack([sparse.csr_matrix(words), characters], "csr"))
    return sparse.vstack(parts, "csr")


def _character_ngrams(word: str) -> list[str]:
    spaced = f" {word[:30]} "
    return [spaced[start : start + size] for size in range(2, 6) for start in range(len(spaced) - size + 1)]


def _idf(counts: list[Matrix], rows: Rows) -> Float[np.ndarray, " columns"]:
    frequencies = np.zeros(counts[0].shape[1])
    for side, chunk in itertools.product(counts, chunks(len(rows), 8192)):
        frequencies += np.bincount(own_part(side, rows[chunk])[1].indices, minlength=len(frequencies))
    if isinstance(counts[0], SharedMatrix):
        frequencies = summed(frequencies)
    return (1 + np.log((1 + len(counts) * len(rows)) / (1 + frequencies))).astype(np.float32)


def _assemble(vectorizer: Vectorizer, texts: Sequence[str], counts: list[Matrix], progress: Progress) -> TextFeatures:
    for side in counts:
        own = side.own if isinstance(side, SharedMatrix) else side
        _weigh_in_place(own, vectorizer.idf, vectorizer.max_character_words)
    encodings = []
    if vectorizer.encoder is not None:
        encodings = [vectorizer.encoder.encode(side, progress) for side in _sides(texts, vectorizer.is_pair)]
    fingerprints = np.array([fingerprint(text.encode(errors="replace").decode()) for text in texts], np.uint64)
    return TextFeatures(vectorizer, fingerprints, tuple(counts), tuple(encodings))


def _weigh_in_place(counts: sparse.csr_matrix, idf: Float[np.ndarray, " columns"], max_character_words: int) -> None:
    """Turns counts into sublinear TF-IDF of length one. In a short text, words and characters count alike.

    The characters of a long text cover only its start, and count by the square of the share that they cover. At equal
    weight they cost five points on film reviews.
    """
    for chunk in chunks(counts.shape[0]):
        starts = counts.indptr[chunk.start : chunk.stop + 1]
        entries = slice(starts[0], starts[-1])
        columns = counts.indices[entries]
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        is_character = columns >= _WORD_COLUMNS
        # A text of n words has n - 1 pairs of them.
        words = (np.bincount(rows, counts.data[entries] * ~is_character) + 1) / 2
        character_share = (np.minimum(max_character_words / words, 1) ** 2 / 2)[rows]
        values = (1 + np.log(counts.data[entries])) * idf[columns]
        parts = 2 * rows + is_character
        shares = np.where(is_character, character_share, 1 - character_share)
        counts.data[entries] = values * np.sqrt(shares / np.bincount(parts, values**2)[parts])
    counts.sort_indices()


def _pair_ngrams(first: sparse.csr_matrix, second: sparse.csr_matrix) -> sparse.csr_matrix:
    """Each text's n-grams, and those that only the second has. The second text often carries most of the label."""
    added = second - second.multiply(first > 0)
    return sparse.hstack([first * 0.5, second * 0.5**0.5, added * 0.5**0.5], "csr", dtype=np.float32)


def _encoder_vectors(
    encodings: tuple[Float[np.ndarray, "all layers dim"], ...],
    centre: Float[np.ndarray, "layers dim"] | None,
    layers: slice,
    rows: Rows,
) -> Vectors:
    """Centred unit vectors. A pair has `u, v, |u - v|, u * v`, as in Conneau et al. (2017)."""
    parts = [_unit((side[rows].astype(np.float32) - centre)[:, layers]) for side in encodings]
    if len(parts) == 2:
        first, second = parts
        parts = [first, second, np.abs(first - second), _unit(first * second)]
    joined = np.concatenate(parts, axis=1)
    return joined.reshape(len(rows), -1) / joined.shape[1] ** 0.5


def _unit(vectors: Float[np.ndarray, "*batch dim"]) -> Float[np.ndarray, "*batch dim"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def _relation(features: TextFeatures, rows: Rows) -> Float[np.ndarray, "rows measures"]:
    """How alike a pair's texts are: cosines, how much of each lies in the other, and the ratio of their lengths."""
    parts = []
    for chunk in chunks(len(rows)):
        measures = []
        for columns in (slice(_WORD_COLUMNS), slice(_WORD_COLUMNS, None)):
            first, second = (side[rows[chunk]][:, columns] for side in features.ngrams)
            measures.append(first.multiply(second).sum(axis=1))
            measures.append(first.power(2).multiply(second > 0).sum(axis=1))
            measures.append(second.power(2).multiply(first > 0).sum(axis=1))
        measures.append(np.log(first.getnnz(axis=1) / second.getnnz(axis=1)))
        if features.encodings:
            centre = features.vectorizer.centre
            first, second = (_unit(side[rows[chunk]].astype(np.float32) - centre) for side in features.encodings)
            measures.append((first * second).sum(axis=-1))
        parts.append(np.column_stack([np.asarray(measure) for measure in measures]))
    return np.concatenate(parts, dtype=np.float32)
