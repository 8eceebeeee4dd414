"""A second opinion on the training labels from a validation split that was labelled with more care."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse, stats

from trader_jax.checks.label_noise import (
    USUAL_NOISE,
    Labels,
    Logits,
    counted_transition,
    fit_noise,
    posterior,
)
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.reviewed_opinion import ReviewedOpinion
from trader_jax.checks.second_opinion import Judgement, is_above_majority, left_out_logits
from trader_jax.checks.significance import FALSE_ALARM_RATE, stratified_rank_test
from trader_jax.reference.features import MatrixFeatures
from trader_jax.reference.kernels import Rows
from trader_jax.reference.model import ReferenceModel, fit_reference

# A validation split can be learned from with so many rows in all, and so many for each class on average.
MIN_TRUSTED_ROWS = 50
MIN_TRUSTED_ROWS_PER_CLASS = 5
# Texts are from another source if their commonest n-grams tell the splits apart with this area under the ROC curve.
# Splits of one source have 0.5, or somewhat more if they are divided by document or author.
OTHER_SOURCE_AUC = 0.85
# So few n-grams show style and length, and cannot single out documents.
_COMMON_NGRAMS = 100

# Limits on cost.
_MOST_TRUSTED_ROWS = 3000
_MOST_TRUSTED_VALUES = 10_000_000
_SOURCE_TEST_ROWS = 1000


class TrustedOpinion:
    """What the validation rows say of the training labels, if their own labels are taken as true."""

    def __init__(self, reviews: ReviewedOpinion):
        opinion = reviews.opinion
        inputs = opinion.inputs
        reference = opinion.reference
        self._opinion = opinion
        self._reviews = reviews
        # Copies of training rows may have copied labels too.
        own = np.flatnonzero(~_copied(inputs))
        self.positions = np.sort(inputs.random().permutation(own)[:_MOST_TRUSTED_ROWS])
        self._resampler = inputs.held_out.resampler.take(self.positions)
        self._train = reference.train_rows
        self._trusted = reference.held_out_rows[self.positions]
        self._model = fit_reference(
            reference.features,
            self._trusted,
            opinion.given[self._trusted],
            reference.model.classes,
            groups=self._resampler.groups,
        )
        self._rows = np.concatenate([self._train, self._trusted])
        self._is_train = np.arange(len(self._rows)) < len(self._train)
        self._given = opinion.given[self._rows]
        self._sources = opinion.sources(self._rows)

    @staticmethod
    def is_possible(inputs: CheckInputs, reference: ReferenceFit) -> bool:
        """Whether the user gave a validation split that is large enough to learn from."""
        if not (inputs.validation_given and reference.saw_training_rows):
            return False
        labels = inputs.held_out.classes[~_copied(inputs)]
        classes = reference.model.classes
        # A class that the split lacks would be relabelled out of the training rows.
        is_covered = np.isin(reference.model.labels, labels).mean() >= 1 - USUAL_NOISE
        is_large = min(len(labels), _MOST_TRUSTED_ROWS) >= max(MIN_TRUSTED_ROWS, MIN_TRUSTED_ROWS_PER_CLASS * classes)
        return bool(is_covered) and is_large and len(reference.train_rows) * classes <= _MOST_TRUSTED_VALUES

    @functools.cached_property
    def cleaner(self) -> tuple[float, str]:
        """The p-value of the training labels being worse than the validation labels, and the sign of it in words."""
        if not is_above_majority(self._model, len(self._trusted)):
            return 1.0, ""
        p, sign = min(self._easier_to_predict(), self._mixed_classes())
        return min(2 * p, 1.0), sign

    def judge(self) -> Judgement:
        """Judges the training labels."""
        return self._judge_by(self._model, np.ones(len(self._trusted), bool))

    def cross_fitted(self, folds: int, answer: Callable[[Judgement, Rows], Labels]) -> Labels:
        """Answers each fold of the held-out rows, after judging the training labels without that fold."""
        inputs = self._opinion.inputs
        fold_of = inputs.held_out.resampler.folds(inputs.held_out.classes, folds, inputs.seed)
        answers = np.zeros(len(fold_of), int)
        for fold in np.unique(fold_of):
            known = fold_of[self.positions] != fold
            if known.any():
                judgement = self._judge_by(self._model.refit(self._trusted[known]), known)
                rows = self._opinion.reference.held_out_rows[fold_of == fold]
                answers[fold_of == fold] = answer(judgement, rows)
        return answers

    def _judge_by(self, model: ReferenceModel, known: Bool[np.ndarray, " trusted"]) -> Judgement:
        """The trusted rows decide how much their own fit and the fits of the training rows count."""
        sources = np.dstack([self._sources, left_out_logits(model, self._rows)])
        fit = fit_noise(sources[~self._is_train][known], self._given[~self._is_train][known], (0.0, 0.0))
        given = self._given[self._is_train]
        logits = fit.logits(sources[self._is_train])
        truth = posterior(logits, counted_transition(logits, given)[given])
        # The split says nothing of a class that it lacks.
        is_unknown = ~np.isin(given, model.labels)
        truth[is_unknown] = given[is_unknown, None] == np.arange(model.classes)
        judgement = Judgement.of(truth, given, self._opinion.inputs.class_order)
        return self._reviews.refined(self._train, judgement, model)

    def _easier_to_predict(self) -> tuple[float, str]:
        """Careless mistakes make the training labels harder to predict, even for a model of those labels."""
        reference = self._opinion.reference
        probabilities = reference.model.leave_one_out(self._rows)
        agrees = probabilities.argmax(axis=1) == self._given
        fit = np.log(probabilities[np.arange(len(agrees)), self._given] + 1e-9)
        # Some classes are easier than others, so splits with different shares of them are compared class by class.
        counts = np.array([np.bincount(self._given, side) for side in (self._is_train, ~self._is_train)])
        same_shares = stats.chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > FALSE_ALARM_RATE
        strata = np.zeros_like(self._given) if same_shares else self._given
        p = stratified_rank_test(fit, self._is_train, strata, self._design_effect(fit))
        return p, (
            f"A reference model of the training rows agrees with {agrees[~self._is_train].mean():.0%} of the "
            f"validation labels, and with {agrees[self._is_train].mean():.0%} of the training labels, each left out."
        )

    def _mixed_classes(self) -> tuple[float, str]:
        """Mistakes that follow a rule leave some classes with texts that the validation rows put elsewhere."""
        margins = _margins(left_out_logits(self._model, self._rows), self._given)
        scores = {}
        for label in np.unique(self._given).tolist():
            own = margins[self._given == label]
            is_train = self._is_train[self._given == label]
            if is_train.any() and not is_train.all() and own.std() > 0:
                # The permutation variance of a difference of means.
                variance = own.var(ddof=1) * (1 / is_train.sum() + 1 / (~is_train).sum())
                scores[label] = (own[~is_train].mean() - own[is_train].mean()) / variance**0.5
        if not scores:
            return 1.0, ""
        # Only classes that are worse in training count, so the sum of squares has a mixture of chi-squared laws.
        total = (np.maximum(list(scores.values()), 0) ** 2).sum() / self._design_effect(margins)
        counts = np.arange(1, len(scores) + 1)
        p = stats.binom.pmf(counts, len(scores), 0.5) @ stats.chi2.sf(total, counts)
        worst = max(scores, key=scores.__getitem__)
        has_label = self._given == worst
        agrees = margins > 0
        return float(p), (
            f"A model of the validation rows alone agrees with {agrees[has_label & self._is_train].mean():.0%} "
            f"of the training rows labelled {self._opinion.inputs.model.labels[worst]!r}, and with "
            f"{agrees[has_label & ~self._is_train].mean():.0%} of such validation rows, each left out."
        )

    def _design_effect(self, values: Float[np.ndarray, " rows"]) -> float:
        """That of the trusted rows, which are the fewer and so bring most of the variance."""
        return self._resampler.design_effect(values[~self._is_train])


def is_other_source(inputs: CheckInputs, reference: ReferenceFit) -> bool:
    """Whether the held-out texts plainly differ from the training texts, whatever their labels."""
    if not (inputs.validation_given and reference.saw_training_rows) or len(inputs.held_out) < MIN_TRUSTED_ROWS:
        return False
    random = inputs.random()
    sides = [random.permutation(rows)[:_SOURCE_TEST_ROWS] for rows in (reference.train_rows, reference.held_out_rows)]
    rows = np.concatenate(sides)
    is_held_out = np.arange(len(rows)) >= len(sides[0])
    ngrams = sparse.hstack([side[rows] for side in reference.features.ngrams], "csr")
    columns, counts = np.unique(ngrams.indices, return_counts=True)
    common = ngrams[:, columns[np.argsort(-counts, kind="stable")[:_COMMON_NGRAMS]]].toarray()
    model = fit_reference(MatrixFeatures(common), np.arange(len(rows)), is_held_out.astype(int), classes=2)
    scores = model.leave_one_out()[:, 1]
    pairs_in_order = stats.mannwhitneyu(scores[is_held_out], scores[~is_held_out]).statistic
    return bool(pairs_in_order / len(sides[0]) / len(sides[1]) >= OTHER_SOURCE_AUC)


def _copied(inputs: CheckInputs) -> Bool[np.ndarray, " rows"]:
    copied = inputs.held_out.copied
    return np.zeros(len(inputs.held_out), bool) if copied is None else copied


def _margins(logits: Logits, given: Labels) -> Float[np.ndarray, " rows"]:
    """How far each label leads the best other class."""
    is_given = given[:, None] == np.arange(logits.shape[1])
    return logits[is_given] - np.where(is_given, -np.inf, logits).max(axis=1)
