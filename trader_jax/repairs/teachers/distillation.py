"""Builds the rows for knowledge distillation: texts with a stronger model's probabilities, and its word vectors."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.data.tokenizer import split_words
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.remedies.base import TrainingInputs, editable_tokenizer
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.augmentation import synthetic_texts
from trader_jax.repairs.teachers.pretrained import word_vectors
from trader_jax.repairs.teachers.tables import taught_table, with_words, words_to_teach

Probabilities = Float[np.ndarray, "texts classes"]

# As many synthetic texts are made as there are real ones, within these limits.
MIN_SYNTHETIC = 4000
MAX_SYNTHETIC = 20_000
# In synthetic texts, each of the `REPLACEABLE_WORDS` commonest words may be swapped for one of its nearest neighbours.
REPLACEABLE_WORDS = 5000
NEIGHBOURS = 8
# Texts are labelled in chunks of this size, to show progress.
_CHUNK = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class Tutor:
    """What a student learns from.

    Attributes:
        model: Labels further texts. It is the reference model, a fine-tuned teacher, or their mixture.
        on_training_rows: A second opinion on each training row, from a model that left it out.
        word_encoder: Gives lone words their vectors.
    """

    model: Model
    on_training_rows: Probabilities | None
    word_encoder: TextModel | FrozenEncoder | None


def soft_targets(inputs: TrainingInputs, tutor: Tutor) -> Probabilities:
    """Half of a row's target is its label, and half the second opinion. That keeps a wrong label from being learned."""
    labels = inputs.targets
    one_hot = np.eye(len(tutor.model.labels), dtype=np.float32)[labels] if labels.ndim == 1 else labels
    if tutor.on_training_rows is None:
        return one_hot.astype(np.float32)
    return ((one_hot + tutor.on_training_rows) / 2).astype(np.float32)


def with_labelled_texts(subject: Subject, inputs: TrainingInputs, tutor: Tutor, texts: Sequence[str]) -> TrainingInputs:
    """The training rows with soft targets, followed by these texts with the tutor's probabilities."""
    parts = [soft_targets(inputs, tutor)]
    advance = subject.progress("Labelling texts for the student", len(texts))
    # Texts of similar length share a chunk, which saves padding.
    texts = sorted(texts, key=len)
    for start in range(0, len(texts), _CHUNK):
        parts.append(tutor.model.probabilities(texts[start : start + _CHUNK]).astype(np.float32))
        advance(len(parts[-1]))
    sources = np.concatenate([inputs.sources, np.full(len(texts), -1)])
    return dataclasses.replace(inputs, texts=[*inputs.texts, *texts], targets=np.concatenate(parts), sources=sources)


def student_inputs(subject: Subject, inputs: TrainingInputs, tutor: Tutor, unlabelled: Sequence[str]) -> TrainingInputs:
    """For a small network: the encoder's word vectors as its table, and real and synthetic texts with soft targets."""
    assert subject.network and inputs.tokenizer is not None and inputs.table is not None
    real = [*inputs.texts, *unlabelled]
    neighbours = {}
    if tutor.word_encoder:
        editable = editable_tokenizer(subject.network.template, inputs)
        words = words_to_teach(inputs.tokenizer, tutor.word_encoder.tokenizer, real, can_add_words=bool(editable))
        if words:
            advance = subject.progress("Reading words for the student", 1)
            vectors = word_vectors(tutor.word_encoder, words)
            advance(1)
            tokenizer, table = (
                with_words(editable, inputs.table, words) if editable else (inputs.tokenizer, inputs.table)
            )
            table = taught_table(
                tokenizer, table, tokenizer.corpus(inputs.texts).relabelled(inputs.targets), words, vectors
            )
            inputs = dataclasses.replace(inputs, tokenizer=tokenizer, table=table)
            neighbours = _neighbours(real, words, vectors)
    count = int(np.clip(len(real), MIN_SYNTHETIC, MAX_SYNTHETIC))
    made = synthetic_texts(real, count, subject.network.problem.schedule.random("lessons"), neighbours)
    return with_labelled_texts(subject, inputs, tutor, [*unlabelled, *made])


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
