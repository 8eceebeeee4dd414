"""TF-IDF with logistic regression: the baseline of every report, and the linear teacher of a repair."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from trader_jax.data.corpus import Corpus
from trader_jax.data.tokenizer import fingerprint, split_words
from trader_jax.reference.softmax_regression import fit_softmax
from trader_jax.stats.resampling import Resampler

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

# Each text's class, or for multi-label data its row of zeros and ones.
Targets = Int[np.ndarray, "texts *classes"]
WeightsAndBias = tuple[Float[np.ndarray, "classes features"], Float[np.ndarray, " classes"]]

# scikit-learn's `C`.
INVERSE_PENALTY = 10.0
# A linear model is fitted in memory, so a larger data set is sampled down to this size.
LINEAR_ROWS = 100_000
# On more text than this, character n-grams cost minutes.
MAX_CHARACTERS = 3_000_000
# From this many rows on, a word or word pair that occurs in only one is left out.
MANY_ROWS = 10_000
# With this many weights, our solver is several times as quick as scikit-learn's.
MANY_WEIGHTS = 200_000


@dataclasses.dataclass(frozen=True, eq=False)
class NgramModel:
    """A linear model of TF-IDF weights. Its logits take a softmax, or for several labels a text a sigmoid each."""

    vectorizers: tuple["TfidfVectorizer", ...]
    weights: Float[np.ndarray, "features classes"]
    bias: Float[np.ndarray, " classes"]

    def logits(self, texts: Iterable[str] | Iterable[np.ndarray]) -> Float[np.ndarray, "texts classes"]:
        """Takes strings, or arrays of token ids if it comes from `fit_token_ngrams`."""
        features = sparse.hstack([vectorizer.transform(texts) for vectorizer in self.vectorizers]).tocsr()
        return features @ self.weights + self.bias


def fit_ngrams(texts: Sequence[str], targets: Targets, classes: int, resampler: Resampler | None = None) -> NgramModel:
    """Fits the model to words and word pairs. Character n-grams are added unless they do worse on held-out rows.

    Args:
        texts: The training texts.
        targets: Their labels.
        classes: The number of classes or labels.
        resampler: Knows which rows must be held out together. Without it, only equal texts are.
    """
    rows = np.random.default_rng(0).permutation(len(texts))[:LINEAR_ROWS]
    texts = [texts[row] for row in rows.tolist()]
    targets = targets[rows]
    vectorizers = [tfidf_vectorizer(_words_and_pairs, min_df=_min_df(len(texts)))]
    features = vectorizers[0].fit_transform(texts)
    if sum(map(len, texts)) <= MAX_CHARACTERS and any(map(str.strip, texts)):
        characters = tfidf_vectorizer("char_wb", ngram_range=(2, 5), max_features=30_000)
        with_characters = sparse.hstack([features, characters.fit_transform(texts)]).tocsr()
        resampler = resampler.take(rows) if resampler else Resampler(np.array(list(map(fingerprint, texts)), np.uint64))
        held_out = resampler.split(np.zeros(len(texts)), [0.75, 0.25], seed=0) == 1
        if _held_out_hits(with_characters, targets, held_out) >= _held_out_hits(features, targets, held_out):
            vectorizers.append(characters)
            features = with_characters
    weights, bias = fit_logistic(features, targets, classes)
    return NgramModel(tuple(vectorizers), weights.T, bias)


def fit_token_ngrams(corpus: Corpus, classes: int) -> NgramModel:
    """Fits the model to token ids and their pairs, for data that comes without its texts."""
    corpus = corpus.at_most(LINEAR_ROWS)
    vectorizer = tfidf_vectorizer(_ids_and_pairs, min_df=_min_df(len(corpus)))
    features = vectorizer.fit_transform(corpus[row] for row in range(len(corpus)))
    weights, bias = fit_logistic(features, corpus.labels, classes)
    return NgramModel((vectorizer,), weights.T, bias)


def tfidf_vectorizer(analyzer: str | Callable, **settings: Any) -> "TfidfVectorizer":
    """scikit-learn's vectorizer, with logarithmic term frequencies."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, **settings)


def token_tfidf(
    corpus: Corpus, vocabulary_size: int
) -> tuple[sparse.csr_matrix, Int[np.ndarray, " used"], Float[np.ndarray, " words"]]:
    """TF-IDF of single tokens with raw counts, so that a text's features are a sum over its tokens.

    Returns:
        The features, the token id of each of their columns, and the inverse document frequency of every id.
    """
    from sklearn.preprocessing import normalize

    used, columns = np.unique(corpus.tokens, return_inverse=True)
    counts = sparse.csr_matrix((np.ones(len(columns)), columns, corpus.offsets), (len(corpus), len(used)), copy=True)
    counts.sum_duplicates()
    document_frequency = np.zeros(vocabulary_size)
    document_frequency[used] = counts.getnnz(axis=0)
    idf = np.log((1 + len(corpus)) / (1 + document_frequency)) + 1
    return normalize(counts.multiply(idf[used]).tocsr()), used, idf


def fit_logistic(features: sparse.csr_matrix, targets: Targets, classes: int, balance: float = 0.0) -> WeightsAndBias:
    """Logistic regression: multinomial for one class a text, and one against the rest for multi-label data.

    Each row is weighted by its class's size to the power `-balance`. So 0 is unweighted, and 1 is balanced.
    """
    if targets.ndim == 1:
        return _fit_multinomial(features, targets, classes, balance)
    fits = [_fit_multinomial(features, column, 2, balance) for column in targets.T]
    return np.stack([weights[1] - weights[0] for weights, _ in fits]), np.array([bias[1] - bias[0] for _, bias in fits])


def _fit_multinomial(
    features: sparse.csr_matrix, labels: Int[np.ndarray, " texts"], classes: int, balance: float
) -> WeightsAndBias:
    weights = np.zeros((classes, features.shape[1]))
    # A class without rows keeps this low logit.
    bias = np.full(classes, -10.0)
    present, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(present) == 1:
        bias[present] = 0
        return weights, bias
    row_weights = sizes[numbers] ** -float(balance)
    row_weights /= row_weights.mean()
    if len(present) > 2 and len(present) * features.shape[1] >= MANY_WEIGHTS:
        weights[present], bias[present] = fit_softmax(features, numbers, row_weights, INVERSE_PENALTY)
        return weights, bias

    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=500).fit(features, labels, row_weights)
    # For two classes scikit-learn gives a single logit, which is split between them.
    shares = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
    weights[present] = shares[:, None] * model.coef_
    bias[present] = shares * model.intercept_
    return weights, bias


def _min_df(rows: int) -> int:
    return 2 if rows >= MANY_ROWS else 1


def _words_and_pairs(text: str) -> list[str]:
    """The empty term gives even a text without words a feature."""
    words = split_words(text)
    return [*words, *map(" ".join, itertools.pairwise(words))] or [""]


def _ids_and_pairs(ids: np.ndarray) -> list[int]:
    """A pair is coded as one integer that is larger than any id."""
    tokens = ids.tolist()
    return tokens + [(first + 1) << 32 | second for first, second in itertools.pairwise(tokens)]


def _held_out_hits(features: sparse.csr_matrix, targets: Targets, held_out: Bool[np.ndarray, " texts"]) -> int:
    """How many held-out rows get a right top answer. Ridge regression stands in for logistic, as it is faster."""
    from scipy.sparse.linalg import LinearOperator, cg

    if held_out.all() or not held_out.any():
        return 0
    one_hot = (targets if targets.ndim == 2 else np.eye(targets.max() + 1)[targets]).astype(np.float32)
    known = features[~held_out].astype(np.float32)
    means = one_hot[~held_out].mean(axis=0)
    centred = one_hot[~held_out] - means

    def times_penalised_gram(flat: np.ndarray) -> np.ndarray:
        products = known @ (known.T @ flat.reshape(centred.shape))
        return (products - products.mean(axis=0)).ravel() + flat

    # All classes are solved as one system, since a pass over the features costs more than a further column does.
    system = LinearOperator((centred.size, centred.size), times_penalised_gram, dtype=np.float32)
    weights = known.T @ cg(system, centred.ravel(), rtol=0.02, maxiter=100)[0].reshape(centred.shape)
    answers = (features[held_out] @ weights + means - (known @ weights).mean(axis=0)).argmax(axis=1)
    return int(one_hot[np.flatnonzero(held_out), answers].sum())
