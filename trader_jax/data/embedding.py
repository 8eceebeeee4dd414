"""Builds a new model's vocabulary and embedding table, from `--vectors` or from the training texts."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trader_jax.data.learned_vectors import DIM, learn_vectors
from trader_jax.data.tokenizer import UNKNOWN, WordTokenizer, split_words
from trader_jax.data.vectors import VectorSource
from trader_jax.errors import quoted

LOW_COVERAGE = 0.8
WORDS_TO_LEARN_FROM = 10_000_000


@dataclasses.dataclass(frozen=True)
class VectorFacts:
    """How well vectors suit the texts. `coverage` is a share of all tokens, and `word_coverage` of distinct words."""

    source: str
    words: int
    dim: int
    coverage: float
    word_coverage: float
    missing: list[str]
    duplicates: int
    skipped: int

    def warnings(self) -> list[str]:
        notes = []
        if self.coverage < LOW_COVERAGE:
            notes.append(
                f"The vectors cover only {self.coverage:.0%} of the words in the texts. "
                f"The commonest that they lack: {quoted(self.missing[:8])}."
            )
        if self.duplicates or self.skipped:
            notes.append(
                f"Vectors left out: {self.duplicates} of repeated words, {self.skipped} of words not in UTF-8."
            )
        return notes


class Embedding(NamedTuple):
    tokenizer: WordTokenizer
    table: Float[np.ndarray, "words dim"]
    facts: VectorFacts
    notes: list[str]


def build_embedding(
    source: VectorSource | None, texts: Iterable[str], max_length: int, seed: int, learned_dim: int = DIM
) -> Embedding:
    """Builds the tokenizer and the table. Without a `source`, vectors are learned from `texts`.

    The table's rows are the unknown word, the source's words, and then the words that occur twice in `texts` but that
    the source lacks. Those get random vectors.
    """
    shared: dict[str, str] = {}
    counts = Counter[str]()
    words = []
    sampled_words = 0
    for text in map(split_words, texts):
        counts.update(text)
        if not source and sampled_words < WORDS_TO_LEARN_FROM:
            words.append([shared.setdefault(word, word) for word in text])
            sampled_words += len(text)
    vectors = source.read(counts) if source else learn_vectors(words, seed, learned_dim)
    known = set(vectors.words)
    missing = [(word, count) for word, count in counts.most_common() if word not in known]
    facts = VectorFacts(
        source=source.name if source else "learned",
        words=vectors.distinct,
        dim=vectors.table.shape[1],
        coverage=1 - sum(count for _, count in missing) / max(counts.total(), 1),
        word_coverage=1 - len(missing) / max(len(counts), 1),
        missing=[word for word, _ in missing[:20]],
        duplicates=vectors.duplicates,
        skipped=vectors.skipped,
    )

    added = [word for word, count in missing if count > 1]
    centre = vectors.table.mean(axis=0)
    spread = vectors.table.std()
    random_vectors = centre + 0.5 * spread * np.random.default_rng(seed).normal(size=(len(added), len(centre)))
    others = np.array([word != UNKNOWN for word in vectors.words])
    table = np.concatenate([centre[None], vectors.table[others], random_vectors], dtype=np.float32)
    vocabulary = (UNKNOWN, *(word for word in vectors.words if word != UNKNOWN), *added)
    return Embedding(WordTokenizer(vocabulary, max_length), table, facts, facts.warnings() if source else [])
