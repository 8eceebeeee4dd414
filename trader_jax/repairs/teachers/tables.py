"""Writing a teacher's word vectors into a student's embedding table."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.corpus import Corpus
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer, normalize, split_words
from trader_jax.reference.ngrams import token_tfidf

Table = Float[np.ndarray, "words dim"]

# The teacher embeds so many of the data's commonest words, and of others. The rest are inferred from their old vectors.
MAX_TEXT_WORDS = 15_000
MAX_OTHER_WORDS = 10_000


def words_to_teach(student: Tokenizer, teacher: Tokenizer, texts: Sequence[str], can_add_words: bool) -> list[str]:
    """The texts' words, and then the teacher's. Without `can_add_words`, only those that the student has."""
    in_texts = dict(Counter(word for text in texts for word in split_words(text)).most_common(MAX_TEXT_WORDS))
    others = dict.fromkeys(normalize(word) for word in teacher.whole_words().values() if word.isalpha())
    words = [*in_texts, *[word for word in others if word not in in_texts][:MAX_OTHER_WORDS]]
    return (
        words if can_add_words else [word for word, row in zip(words, _rows(student, words), strict=True) if row >= 0]
    )


def with_words(tokenizer: WordTokenizer, table: Table, words: Sequence[str]) -> tuple[WordTokenizer, Table]:
    """The vocabulary and table extended by the new words, each initialised to the mean vector."""
    new = [word for word in words if word not in tokenizer.index]
    longer = dataclasses.replace(tokenizer, vocabulary=(*tokenizer.vocabulary, *new))
    return longer, np.concatenate([table, np.tile(table.mean(axis=0), (len(new), 1))])


def taught_table(
    tokenizer: Tokenizer, table: Table, train: Corpus, words: Sequence[str], vectors: Float[np.ndarray, "words width"]
) -> Table:
    """The teacher's vectors, reduced to the old table's width and given its centre and scale.

    A row that the teacher did not read, such as a piece of a word, is predicted from its old vector.
    """
    from sklearn.linear_model import Ridge

    used = train.used_ids()
    rows = _rows(tokenizer, words)
    rows, places = np.unique(rows, return_index=True)
    vectors = vectors[places[rows >= 0]]
    rows = rows[rows >= 0]
    is_used = np.isin(rows, used)
    if is_used.sum() < 2:
        return table
    centre = vectors[is_used].mean(axis=0)
    directions = min(table.shape[1], vectors.shape[1])
    used_vectors = np.zeros((len(used), vectors.shape[1]), np.float32)
    used_vectors[np.searchsorted(used, rows[is_used])] = vectors[is_used] - centre
    axes = telling_directions(token_tfidf(train, len(table))[0] @ used_vectors, train.labels)[:, :directions]
    known = np.pad((vectors - centre) @ axes, ((0, 0), (0, table.shape[1] - directions)))
    taught = Ridge().fit(table[rows], known).predict(table).reshape(table.shape)
    taught[rows] = known
    old = table[used] - table[used].mean(axis=0)
    taught = table[used].mean(axis=0) + taught * old.std() / max(float(taught[used].std()), 1e-12)
    # Row 0 is commonly the padding, which a model may rely on.
    taught[0] = table[0]
    return taught.astype(np.float32)


def telling_directions(
    texts: Float[np.ndarray, "texts width"], labels: Int[np.ndarray, "texts *classes"]
) -> Float[np.ndarray, "width width"]:
    """Orthogonal directions, those first in which the texts' vectors and their classes' means vary most.

    Both count equally. Plain PCA would drop directions that are small, but tell the classes apart.
    """
    centred = texts - texts.mean(axis=0)
    members = np.eye(labels.max() + 1, dtype=np.float32)[labels] if labels.ndim == 1 else labels
    scaled_means = members.T @ centred / np.sqrt(np.maximum(members.sum(axis=0), 1))[:, None]
    scatters = (centred.T @ centred, scaled_means.T @ scaled_means)
    return np.linalg.eigh(sum(each / max(np.trace(each), 1e-12) for each in scatters))[1][:, ::-1]


def _rows(tokenizer: Tokenizer, words: Sequence[str]) -> Int[np.ndarray, " words"]:
    """Each word's row in the embedding table, or -1 if it has none."""
    if isinstance(tokenizer, WordTokenizer):
        return np.array([tokenizer.index.get(word, -1) for word in words], int)
    # Encoding all words in one batch first makes the lookups far quicker for a user's own tokenizer.
    tokenizer.corpus(" " + word for word in words)
    pieces = map(tokenizer.word_ids, words)
    return np.array([ids[0] if len(ids) == 1 and ids[0] != tokenizer.unknown else -1 for ids in pieces], int)
