"""What a teacher hands to a student: many texts with its probabilities, and a vector for each word."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from trader_jax.data.tokenizer import split_words
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.repairs.teachers.made_up import made_up_texts
from trader_jax.repairs.teachers.pretrained import FineTuned
from trader_jax.training.tasks.links import Link

Targets = Int[np.ndarray, "texts *classes"]
Probabilities = Float[np.ndarray, "texts classes"]

FEWEST_MADE_UP, MOST_MADE_UP, MADE_UP_PER_TEXT = 10_000, 50_000, 2
# The linear model's possible shares in the answers.
LINEAR_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
# Fragments mostly get the commonest class, so answers are divided by the classes' sizes to this power.
BALANCE = 0.25
REWORDED, NEIGHBOURS = 5000, 8


@dataclasses.dataclass(frozen=True, eq=False)
class Lessons:
    """Labelled by an encoder, by TF-IDF with logistic regression, or by both.

    Attributes:
        texts: The training texts, the unlabelled ones, and made-up ones.
        probabilities: What to answer for each.
        linear_share: How much of that comes from the linear model.
        words: The words that have `vectors`. There are none without an encoder.
    """

    texts: list[str]
    probabilities: Probabilities
    linear_share: float
    words: Sequence[str]
    vectors: Float[np.ndarray, "words width"]


def prepare_lessons(
    teacher: FineTuned | None,
    link: Link,
    classes: int,
    train: tuple[Sequence[str], Targets],
    validation: tuple[Sequence[str], Targets],
    unlabelled: Sequence[str],
    words: Sequence[str],
    random: np.random.Generator,
) -> Lessons:
    """Has the teachers label real and made-up texts. The validation rows only choose how the two are mixed."""
    linear, real = fit_ngrams(*train, classes), [*train[0], *unlabelled]
    share, vectors, neighbours = 1.0, np.zeros((0, 0)), {}
    if teacher:
        both = [link.probabilities(each.logits(validation[0])) for each in (teacher, linear)]
        share = _linear_share(both[0], both[1], _marks(validation[1], classes))
        vectors = teacher.word_vectors(words)
        neighbours = _neighbours(real, words, vectors)
    count = int(np.clip(MADE_UP_PER_TEXT * len(real), FEWEST_MADE_UP, MOST_MADE_UP))
    texts = [*real, *made_up_texts(real, count, random, neighbours)]
    probabilities = share * link.probabilities(linear.logits(texts))
    if teacher and share < 1:
        probabilities += (1 - share) * link.probabilities(teacher.logits(texts))
    if train[1].ndim == 1:
        probabilities /= np.maximum(np.bincount(train[1], minlength=classes), 1) ** BALANCE
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    probabilities[: len(train[0])] = (probabilities[: len(train[0])] + _marks(train[1], classes)) / 2
    return Lessons(texts, probabilities.astype(np.float32), share, words if teacher else (), vectors)


def _marks(targets: Targets, classes: int) -> Probabilities:
    return np.eye(classes)[targets] if targets.ndim == 1 else targets


def _linear_share(encoder: Probabilities, linear: Probabilities, marks: Probabilities) -> float:
    """By the Brier score, which a few dozen rows estimate far better than accuracy."""
    return min(LINEAR_SHARES, key=lambda share: float((((1 - share) * encoder + share * linear - marks) ** 2).sum()))


def _neighbours(
    texts: Sequence[str], words: Sequence[str], vectors: Float[np.ndarray, "words width"]
) -> dict[str, list[str]]:
    """The nearest other words of the texts' commonest ones."""
    from sklearn.neighbors import NearestNeighbors

    places, counts = {word: n for n, word in enumerate(words)}, Counter(w for text in texts for w in split_words(text))
    asked = [word for word, _ in counts.most_common(REWORDED) if word in places and word.isalpha()]
    if not asked:
        return {}
    centred = vectors - vectors.mean(axis=0)
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(words)), metric="cosine").fit(centred)
    nearest = index.kneighbors(centred[[places[word] for word in asked]], return_distance=False)
    return {word: [words[other] for other in row[1:]] for word, row in zip(asked, nearest, strict=True)}
