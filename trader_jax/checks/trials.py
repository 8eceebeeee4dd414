"""Cheap trials of advice. Each says which held-out rows would be answered rightly if it were followed."""

import dataclasses
from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.editing import MAX_EDITED_TEXTS, remove_phrases, sample_rows
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import ScoredRows, answers_differ
from trader_jax.checks.significance import log_odds
from trader_jax.checks.word_index import Phrase
from trader_jax.stats.intervals import Interval

# What may be added to the log-odds of some classes: from nothing to a factor of 55, the smallest first.
OFFSETS = np.arange(0, 4.25, 0.25)
FOLDS = 5
# How far the real gain may be from a trial's, as a share of it, where the advice means training again.
RETRAINING_DOUBT = 0.4


@dataclasses.dataclass(frozen=True, eq=False)
class EditTrial:
    """The model's answers for edited texts.

    Attributes:
        rows: The held-out rows that were edited.
        right: Which of them are then answered rightly.
        scale: How many rows each stands for, if they are a sample of those that the edit would change.
    """

    rows: Int[np.ndarray, " some"]
    right: Bool[np.ndarray, " some"]
    scale: float = 1.0

    def forecast(self, inputs: CheckInputs, doubt: float = 0.0) -> Interval:
        before = ~inputs.held_out.wrong
        after = before.copy()
        after[self.rows] = self.right
        return Interval(*(self.scale * bound for bound in forecast_gain(inputs, before, after, doubt=doubt)))


def try_removing(inputs: CheckInputs, phrases: Collection[Phrase]) -> EditTrial:
    """Runs the model on the held-out texts without these phrases."""
    held_out = inputs.held_out
    changed = _rows_with(held_out, phrases)
    rows = sample_rows(changed, MAX_EDITED_TEXTS, inputs.random())
    after = held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], phrases) for row in rows])
    return EditTrial(rows, ~after.wrong, len(changed) / max(len(rows), 1))


def try_training_without(
    inputs: CheckInputs, phrases: Collection[Phrase]
) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]] | None:
    """Where a stand-in is right when it is fitted with these phrases in the texts, and without them.

    The stand-in is the reference on n-grams alone, so no text is encoded again. None without training rows.
    """
    reference = inputs.reference
    if reference is None or inputs.train is None or not reference.saw_training_rows:
        return None
    features = reference.features.without_encoder()
    numbers = []
    texts = []
    for rows, feature_rows in ((inputs.train, reference.train_rows), (inputs.held_out, reference.held_out_rows)):
        changed = _rows_with(rows, phrases)
        numbers += feature_rows[changed].tolist()
        texts += [remove_phrases(rows.data.texts[row], phrases) for row in changed]

    right = []
    for version in (features, features.edited(np.array(numbers, int), texts)):
        stand_in = reference.model.refit(features=version, ngrams_only=True, recalibrate=True)
        answers = reference.decide(stand_in.probabilities(reference.held_out_rows))
        right.append(~answers_differ(answers, inputs.held_out.classes))
    return right[0], right[1]


def try_favouring(inputs: CheckInputs, classes: list[int]) -> tuple[float, Bool[np.ndarray, " rows"]]:
    """Raises the odds of some classes by one factor, which is what weighting their training rows mostly does.

    Returns:
        The factor that is best for all rows, and which rows are right under the one that is best for the other folds.
    """
    held_out = inputs.held_out
    right = np.array([_right_when_favoured(held_out, classes, offset) for offset in OFFSETS])
    folds = held_out.resampler.folds(held_out.strata, FOLDS, inputs.seed)
    cross_validated = np.zeros(len(held_out), bool)
    for fold in range(FOLDS):
        best = right[:, folds != fold].sum(axis=1).argmax()
        cross_validated[folds == fold] = right[best, folds == fold]
    return float(np.exp(OFFSETS[right.sum(axis=1).argmax()])), cross_validated


def _right_when_favoured(held_out: ScoredRows, classes: list[int], offset: float) -> Bool[np.ndarray, " rows"]:
    if not offset:
        return ~held_out.wrong
    probabilities: Float[np.ndarray, "rows labels"] = held_out.probabilities.astype(float)
    if held_out.model.multi_label:
        probabilities[:, classes] = 1 / (1 + np.exp(-log_odds(probabilities[:, classes]) - offset))
    else:
        probabilities[:, classes] *= np.exp(offset)
    return ~answers_differ(held_out.model.decide(probabilities), held_out.classes)


def _rows_with(rows: ScoredRows, phrases: Collection[Phrase]) -> Int[np.ndarray, " some"]:
    return np.flatnonzero(np.any([rows.word_index.containing(phrase) for phrase in phrases], axis=0))
