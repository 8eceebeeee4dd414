"""The `suspects` of an audit: the shortcuts that `check` finds too, each with figures that describe it."""

import dataclasses
from typing import cast

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.analysis import MAX_TRAINING_ROWS
from trader_jax.checks.rows import LabelledRows, ScoredRows
from trader_jax.checks.shortcuts.associations import added_precision
from trader_jax.checks.shortcuts.finder import find_shortcuts
from trader_jax.checks.shortcuts.shortcut import Shortcut
from trader_jax.checks.word_index import WordIndex
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import rows_with_keys
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.stats.neighbours import neighbours

# A word's neighbours are the nearest words among those that this many texts contain.
NEIGHBOURS = 10
MIN_NEIGHBOUR_TEXTS = 3


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A shortcut, as `audit` reports it.

    The figures count the labels of the model's training rows. Without those, they count the model's own answers
    or, if most rows were not scored, the labels of those rows.

    Attributes:
        word: The word or phrase in lower case, with " + " between two words that act together.
        label: The class that it moves the model toward.
        score: `coverage` times `sway`.
        sway: How far inserting it moves other texts to that class: 0 is not at all, and 1 is all the way.
        coverage: The share of the class's texts that contain it.
        lean: 0 if its texts have the class no more often than other texts, and 1 if all of them have it.
        neighbour_lean: The mean `lean` of its `neighbours`, or 0.
        neighbours: The nearest words in the model's vectors from before training. Empty if it has no such vectors.
    """

    word: str
    label: str
    score: float
    sway: float
    coverage: float
    lean: float
    neighbour_lean: float
    neighbours: list[str]


def find_suspects(model: Model, rows: Dataset, seed: int, max_scored_rows: int = 10_000) -> list[Suspect]:
    """Finds a model's shortcuts, in the order in which `check` names them.

    Args:
        model: Any classifier that gives probabilities.
        rows: Labelled rows, with or without those that it was trained on. The words that are found may go into a
            repair, so these must not be the rows that the repair will be judged on.
        seed: Fixes all randomness.
        max_scored_rows: The model is run on a random sample of at most this many of the rows that are new to it.
    """
    is_training = _training_rows(model, rows)
    others = rows if is_training.all() else rows.take(~is_training)
    held_out = ScoredRows.of(model, others.sample(max_scored_rows, seed), "validation")
    if not is_training.any() and len(held_out) <= len(rows) / 2:
        # Rows that are not scored cost no call of the model, and their labels can still suggest candidates.
        is_training = ~np.isin(rows.fingerprints, held_out.data.fingerprints)
    train = None
    if is_training.any():
        data = rows.take(is_training).sample(MAX_TRAINING_ROWS, seed)
        train = LabelledRows(model, data, "train", model.classes(data.labels))

    word_index = (train or held_out).word_index
    classes = train.has_label if train else held_out.predicts_label
    shortcuts = find_shortcuts(held_out, train, seed).shortcuts
    return [_describe(shortcut, model, word_index, classes[:, shortcut.label]) for shortcut in shortcuts]


def _training_rows(model: Model, rows: Dataset) -> Bool[np.ndarray, " rows"]:
    """The rows in the model's record. Without a record, those beside a validation split, as `check` assumes too."""
    if model.record.trained:
        return rows_with_keys(rows, model.record.trained)
    is_validation = rows.splits == "validation"
    return ~is_validation if is_validation.any() else np.zeros(len(rows), bool)


def _describe(shortcut: Shortcut, model: Model, word_index: WordIndex, in_class: Bool[np.ndarray, " texts"]) -> Suspect:
    has_words = word_index.containing(*shortcut.phrases)
    coverage = float((has_words & in_class).sum() / max(in_class.sum(), 1))
    nearest = _nearest_words(shortcut, model, word_index)
    neighbour_leans = [_lean(word_index.containing((word,)), in_class) for word in nearest]
    return Suspect(
        word=shortcut.name.lower(),
        label=model.labels[shortcut.label],
        score=coverage * shortcut.shift,
        sway=shortcut.shift,
        coverage=coverage,
        lean=_lean(has_words, in_class),
        neighbour_lean=float(np.mean(neighbour_leans)) if nearest else 0.0,
        neighbours=nearest,
    )


def _lean(has_words: Bool[np.ndarray, " texts"], in_class: Bool[np.ndarray, " texts"]) -> float:
    prior = in_class.mean()
    # Two pseudo-counts at the prior keep a rare word from reaching 1.
    share = ((has_words & in_class).sum() + 2 * prior) / (has_words.sum() + 2)
    return float(added_precision(share, prior))


def _nearest_words(shortcut: Shortcut, model: Model, word_index: WordIndex) -> list[str]:
    """The frequent words whose original vectors are nearest to the mean vector of the shortcut's words."""
    if not model.can(Ability.VECTORS):
        return []
    network = cast(TextModel, model)
    own_words = [word for phrase in shortcut.phrases for word in phrase]
    frequent = [word for word in word_index.words if word_index.frequency(word) >= MIN_NEIGHBOUR_TEXTS]
    others = [word for word in frequent if word not in own_words]
    table = network.original_table
    words = []
    vectors = []
    for word in [" ".join(own_words), *others]:
        ids = network.tokenizer.word_ids(word)
        if (ids != network.tokenizer.unknown).any():
            words.append(word)
            vectors.append(table[ids].mean(axis=0))
        elif not words:
            return []  # The model has no vector for the shortcut itself.
    (nearest,) = neighbours(np.array(vectors), np.array([0]), np.arange(len(words)), NEIGHBOURS)
    return [words[index] for index in nearest]
