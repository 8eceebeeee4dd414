"""Writing a teacher's word vectors into a student's embedding table."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.tokenizer import Tokenizer, WordTokenizer, normalize, split_words

Table = Float[np.ndarray, "words dim"]

# The teacher reads the words of the data, and so many others. The rest are inferred from their old vectors.
MAX_OTHER_WORDS = 25_000


def words_to_teach(student: Tokenizer, teacher: Tokenizer, texts: Sequence[str], can_add_words: bool) -> list[str]:
    """The texts' words, and then the teacher's in_texts. Unless it `can_add_words`, only those that the student has."""
    in_texts = dict.fromkeys(word for text in texts for word in split_words(text))
    others = dict.fromkeys(normalize(word) for word in teacher.whole_words().values() if word.isalpha())
    words = [*in_texts, *[word for word in others if word not in in_texts][:MAX_OTHER_WORDS]]
    return (
        words if can_add_words else [word for word, row in zip(words, _rows(student, words), strict=True) if row >= 0]
    )


def with_words(tokenizer: WordTokenizer, table: Table, words: Sequence[str]) -> tuple[WordTokenizer, Table]:
    """The vocabulary and table with those of the words that are new, each at the mean vector."""
    new = [word for word in words if word not in tokenizer.index]
    longer = dataclasses.replace(tokenizer, vocabulary=(*tokenizer.vocabulary, *new))
    return longer, np.concatenate([table, np.tile(table.mean(axis=0), (len(new), 1))])


def taught_table(
    tokenizer: Tokenizer,
    table: Table,
    used: Int[np.ndarray, " used"],
    words: Sequence[str],
    vectors: Float[np.ndarray, "words width"],
) -> Table:
    """The teacher's vectors reduced by PCA to the old table's width, and given its centre and scale.

    The PCA is fitted to the rows that are `used` in training. A row that the teacher did not read, such as a
    piece of a word, gets what a linear map makes of its old vector.
    """
    from sklearn.linear_model import Ridge

    rows = _rows(tokenizer, words)
    rows, places = np.unique(rows, return_index=True)
    vectors = vectors[places[rows >= 0]]
    rows = rows[rows >= 0]
    sample = vectors[np.isin(rows, used)]
    if len(sample) < 2:
        return table
    centre = sample.mean(axis=0)
    directions = min(table.shape[1], vectors.shape[1])
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, ::-1][:, :directions]
    known = np.pad((vectors - centre) @ axes, ((0, 0), (0, table.shape[1] - directions)))
    taught = Ridge().fit(table[rows], known).predict(table).reshape(table.shape)
    taught[rows] = known
    old = table[used] - table[used].mean(axis=0)
    taught = table[used].mean(axis=0) + taught * old.std() / max(float(taught[used].std()), 1e-12)
    # Row 0 is commonly the padding, which a model may rely on.
    taught[0] = table[0]
    return taught.astype(np.float32)


def _rows(tokenizer: Tokenizer, words: Sequence[str]) -> Int[np.ndarray, " words"]:
    """Each word's in_texts row of the table, or -1 if it has none."""
    if isinstance(tokenizer, WordTokenizer):
        return np.array([tokenizer.index.get(word, -1) for word in words], int)
    # A wrapped model's tokenizer is far quicker when it has met the words in batches.
    tokenizer.corpus(" " + word for word in words)
    pieces = map(tokenizer.word_ids, words)
    return np.array([ids[0] if len(ids) == 1 and ids[0] != tokenizer.unknown else -1 for ids in pieces], int)
