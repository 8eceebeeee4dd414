"""Each row's likeliest true class, by the second opinions that can be had on its label.

Real mistakes are systematic, so a model of the same labels learns them. Knowledge from outside helps: a teacher's
sentence vectors, or a validation split that was labelled with more care.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Int
from scipy import special, stats

from trader_jax.checks.label_noise import (
    USUAL_NOISE,
    LabelNoise,
    Labels,
    Logits,
    calibrated,
    counted_transition,
    even_noise,
    fit_transition,
    posterior,
    standardized,
)
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.second_opinion import (
    FOLDS,
    Features,
    centroid_logits,
    linear_logits,
    out_of_fold,
    sentence_features,
    text_features,
)
from trader_jax.data.groups import joint_resampler

# The share of wrong labels that a fit starts from, where nothing suggests another.
SOME_NOISE = 0.1
# Class means ignore the classes' sizes, which is only safe where none is this many times another.
UNEVEN = 3
# A trusted row counts as so many others.
TRUST = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class OutOfFoldModels:
    """The training rows and then the held-out ones, with the features that second opinions are formed from."""

    views: list[Features]
    given: Labels
    folds: Int[np.ndarray, " rows"]
    held_out: Bool[np.ndarray, " rows"]
    classes: int

    @classmethod
    def of(cls, inputs: CheckInputs) -> "OutOfFoldModels":
        parts = [rows for rows in (inputs.train, inputs.held_out) if rows]
        texts = [text for rows in parts for text in rows.data.texts]
        vectors = inputs.encoder(texts) if inputs.encoder else None
        views = [text_features(texts), *([] if vectors is None else [sentence_features(vectors)])]
        given = np.concatenate([rows.classes for rows in parts])
        # A group shares a fold, so that no row is judged by a model that saw its group.
        folds = joint_resampler([rows.data for rows in parts]).folds(given, FOLDS, inputs.seed)
        held_out = np.arange(len(texts)) >= len(texts) - len(inputs.held_out)
        return cls(views, given, folds, held_out, len(inputs.model.labels))

    @functools.cached_property
    def regressions(self) -> list[Logits]:
        return [out_of_fold(view, self.given, self.folds, self.classes, 1.0) for view in self.views]

    @functools.cached_property
    def means(self) -> list[Logits]:
        return [centroid_logits(view, self.given, self.folds, self.classes) for view in self.views]

    def opinion(self, share: float = SOME_NOISE) -> Logits:
        """The logits of each row's true class, without its own label, if this share of the labels is wrong."""
        sizes = np.bincount(self.given)
        even = sizes.max() <= UNEVEN * sizes[sizes > 0].min()
        kinds = [self.regressions, self.means] if even else [self.regressions]
        return np.mean([calibrated(sources, self.given, share) for sources in kinds], axis=0)

    def held_out_is_cleaner(self, compared: Bool[np.ndarray, " rows"]) -> float:
        """The p-value of the `compared` held-out labels being easier to predict than the training labels."""
        logits = calibrated(self.regressions, self.given, USUAL_NOISE)
        fit = special.log_softmax(logits, axis=1)[np.arange(len(self.given)), self.given]
        return float(stats.ttest_ind(fit[compared], fit[~self.held_out], alternative="greater").pvalue)

    def held_out_differs(self, compared: Bool[np.ndarray, " rows"]) -> float:
        """The p-value of the `compared` held-out rows being labelled by other rules: they are confused otherwise."""
        predicted = self.opinion().argmax(axis=1)
        tests = []
        for label in range(self.classes):
            sides = (compared, ~self.held_out)
            counts = np.array(
                [np.bincount(predicted[side & (self.given == label)], None, self.classes) for side in sides]
            )
            # The chi-squared test needs about five rows in each cell.
            counts = counts[:, counts.sum(axis=0) * counts.sum(axis=1).min() >= 5 * max(counts.sum(), 1)]
            if counts.shape[1] > 1 and counts.any(axis=1).all():
                tests.append(stats.chi2_contingency(counts))
        return float(stats.chi2.sf(sum(t.statistic for t in tests), sum(t.dof for t in tests))) if tests else 1.0

    def noise(self, share: float = SOME_NOISE) -> LabelNoise:
        """Judges all labels alike."""
        return fit_transition(self.opinion(share), self.given, share)

    def noise_by_held_out_rows(self) -> LabelNoise:
        """Learns the classes from the held-out rows alone, and again with the training rows as they correct them."""
        trusted = self.held_out
        given = self.given
        classes = self.classes
        first = [linear_logits(view[trusted], given[trusted], view[~trusted], classes, 30) for view in self.views]
        truth, _ = fit_transition(np.mean(first, axis=0), given[~trusted], 3 * SOME_NOISE)
        labels = np.concatenate([truth.argmax(axis=1), given[trusted]])
        weights = np.concatenate([truth.max(axis=1) ** 2, np.full(trusted.sum(), TRUST)])
        folds = np.where(trusted, -1, self.folds)
        second = [out_of_fold(view, labels, folds, classes, 10, weights)[~trusted] for view in self.views]
        return self._with_held_out(fit_transition(np.mean(second, axis=0), given[~trusted], 3 * SOME_NOISE))

    def patterned_noise(self) -> LabelNoise:
        """For mistakes that classifiers learn: the held-out rows teach how to turn their opinions into true classes."""
        trusted = self.held_out
        given = self.given
        classes = self.classes
        # The training rows are one more fold, which the held-out rows judge but do not learn from.
        folds = np.where(trusted, self.folds, FOLDS)
        weights = trusted.astype(float)
        own = [out_of_fold(view, given, folds, classes, 30, weights) for view in self.views]
        opinions = standardized([*own, *self.regressions, *self.means]).reshape(len(given), -1)
        logits = linear_logits(opinions[trusted], given[trusted], opinions[~trusted], classes, 0.3)
        return self._with_held_out(counted_transition(logits, given[~trusted]))

    def _with_held_out(self, of_training_rows: LabelNoise) -> LabelNoise:
        """Even a trusted label may be wrong, so those rows are ranked too."""
        usual = even_noise(USUAL_NOISE / 3, self.classes)
        checked = posterior(self.opinion()[self.held_out], self.given[self.held_out], usual)
        return of_training_rows._replace(truth=np.concatenate([of_training_rows.truth, checked]))
