"""What a teacher hands to a student: many texts with its probabilities, and a vector for each word."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.tokenizer import split_words
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.repairs.teachers.augmentation import synthetic_texts
from trader_jax.repairs.teachers.pretrained import FineTunedTeacher
from trader_jax.training.tasks.losses import LinkFunction

Targets = Int[np.ndarray, "texts *classes"]
Probabilities = Float[np.ndarray, "texts classes"]

# How many synthetic texts are made for each real one, and their least and greatest number.
SYNTHETIC_PER_TEXT = 2
MIN_SYNTHETIC = 10_000
MAX_SYNTHETIC = 50_000
# The linear model's possible shares in the targets.
LINEAR_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
# Fragments of texts mostly get the commonest class, so the targets are divided by the classes' sizes to this power.
CLASS_BALANCE = 0.25
# So many of the commonest words may be replaced in synthetic texts, each by one of so many nearest words.
REPLACEABLE_WORDS = 5000
NEIGHBOURS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class DistillationSet:
    """Texts with soft targets. They are labelled by an encoder, by TF-IDF with logistic regression, or by both.

    Attributes:
        texts: The training texts, the unlabelled ones, and synthetic ones.
        probabilities: What to answer for each.
        linear_share: How much of that comes from the linear model.
        words: The words that have `vectors`. There are none without an encoder.
        vectors: The encoder's vector for each of them.
    """

    texts: list[str]
    probabilities: Probabilities
    linear_share: float
    words: Sequence[str]
    vectors: Float[np.ndarray, "words width"]


def build_distillation_set(
    teacher: FineTunedTeacher | None,
    link: LinkFunction,
    classes: int,
    train: tuple[Sequence[str], Targets],
    validation: tuple[Sequence[str], Targets],
    unlabelled: Sequence[str],
    words: Sequence[str],
    random: np.random.Generator,
) -> DistillationSet:
    """Has the teachers label real and synthetic texts. The validation rows only choose how the two are mixed."""
    train_texts, train_targets = train
    validation_texts, validation_targets = validation
    linear = fit_ngrams(train_texts, train_targets, classes)
    real = [*train_texts, *unlabelled]
    share = 1.0
    vectors = np.zeros((0, 0))
    neighbours = {}
    if teacher:
        by_encoder = link.probabilities(teacher.logits(validation_texts))
        by_linear = link.probabilities(linear.logits(validation_texts))
        share = _linear_share(by_encoder, by_linear, _one_hot(validation_targets, classes))
        vectors = teacher.word_vectors(words)
        neighbours = _neighbours(real, words, vectors)

    count = int(np.clip(SYNTHETIC_PER_TEXT * len(real), MIN_SYNTHETIC, MAX_SYNTHETIC))
    texts = [*real, *synthetic_texts(real, count, random, neighbours)]
    probabilities = share * link.probabilities(linear.logits(texts))
    if teacher and share < 1:
        probabilities += (1 - share) * link.probabilities(teacher.logits(texts))
    if train_targets.ndim == 1:
        probabilities /= np.maximum(np.bincount(train_targets, minlength=classes), 1) ** CLASS_BALANCE
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    # Where a text has a label, that makes up half of its target.
    labelled = slice(len(train_texts))
    probabilities[labelled] = (probabilities[labelled] + _one_hot(train_targets, classes)) / 2
    return DistillationSet(texts, probabilities.astype(np.float32), share, words if teacher else (), vectors)


def _one_hot(targets: Targets, classes: int) -> Probabilities:
    return np.eye(classes)[targets] if targets.ndim == 1 else targets


def _linear_share(encoder: Probabilities, linear: Probabilities, one_hot: Probabilities) -> float:
    """The share whose mixture has the best Brier score, which a few dozen rows estimate far better than accuracy."""
    return min(LINEAR_SHARES, key=lambda share: float((((1 - share) * encoder + share * linear - one_hot) ** 2).sum()))


def _neighbours(
    texts: Sequence[str], words: Sequence[str], vectors: Float[np.ndarray, "words width"]
) -> dict[str, list[str]]:
    """For each of the texts' commonest words, the other words with the nearest vectors."""
    from sklearn.neighbors import NearestNeighbors

    positions = {word: position for position, word in enumerate(words)}
    counts = Counter(word for text in texts for word in split_words(text))
    common = [word for word, _ in counts.most_common(REPLACEABLE_WORDS) if word in positions and word.isalpha()]
    if not common:
        return {}
    centred = vectors - vectors.mean(axis=0)
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(words)), metric="cosine").fit(centred)
    nearest = index.kneighbors(centred[[positions[word] for word in common]], return_distance=False)
    return {word: [words[other] for other in row[1:]] for word, row in zip(common, nearest, strict=True)}
