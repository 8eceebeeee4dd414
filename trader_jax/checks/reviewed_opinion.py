"""What the rows that a person has reviewed say of the other labels.

Those rows were mostly picked for being doubtful, so their share of wrong labels, and their classes, say little about
the rest. But the pick rested only on the texts and the old labels. So the chance of each true class, *given* the text
and the old label, is the same in them as in any row. That is what is fitted here, by multinomial logistic regression.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

from trader_jax.checks.label_noise import Labels, Probabilities, Sources
from trader_jax.checks.missing_labels import class_number
from trader_jax.checks.second_opinion import Judgement, SecondOpinion, left_out_logits
from trader_jax.reference.kernels import Rows
from trader_jax.reference.model import ReferenceModel

# Fewer reviewed rows are only exempt from doubt, and nothing is learned from them.
MIN_REVIEWED_ROWS = 30
# With a smaller share of confirmations, the person probably marked only the wrong labels. That is a pick by the answer,
# which no fit can allow for: the order is still of use, but the doubts are too high.
MIN_CONFIRMED_SHARE = 0.05
# The earlier judgement of the other rows counts as so many reviewed ones. It holds the fit where nobody has looked.
PRIOR_ROWS = 15
# The deviations of the Gaussian priors.
_SOURCE_PRIOR = 2.0
_OLD_LABEL_PRIOR = 10.0
_BIAS_PRIOR = 0.5
_PAIR_PRIOR = 1.0
# With more classes, too few rows show any one pair of an old label and a true class.
_MOST_CLASSES_FOR_PAIRS = 100
_MOST_PRIOR_ROWS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class TruthModel:
    """The true class of a row, by several classifiers' logits and by its old label.

    Attributes:
        weights: One for each classifier.
        bias: One for each class.
        trust: What the old label adds to its own class.
        pairs: What each old label adds to each class, beyond that. It has no rows where the classes are too many.
    """

    weights: Float[np.ndarray, " sources"]
    bias: Float[np.ndarray, " classes"]
    trust: float
    pairs: Float[np.ndarray, "old classes"]

    def probabilities(self, sources: Sources, old: Labels) -> Probabilities:
        logits = sources @ self.weights + self.bias
        logits[np.arange(len(old)), old] += self.trust
        return special.softmax(logits + self.pairs[old] if len(self.pairs) else logits, axis=1)


def fit_truth(sources: Sources, old: Labels, truth: Probabilities, weights: Float[np.ndarray, " rows"]) -> TruthModel:
    """Fits by penalised maximum likelihood. `truth` may be soft, and `weights` says how much each row counts."""
    _, classes, count = sources.shape
    scales = np.maximum(sources.std(axis=(0, 1)), 1e-9)
    scaled = sources.astype(float) / scales
    sizes = [count, classes, 1, classes**2 if classes <= _MOST_CLASSES_FOR_PAIRS else 0]
    precisions = np.repeat(np.array([_SOURCE_PRIOR, _BIAS_PRIOR, _OLD_LABEL_PRIOR, _PAIR_PRIOR]) ** -2, sizes)
    is_old = old[:, None] == np.arange(classes)

    def model_of(parameters: Float[np.ndarray, " count"]) -> TruthModel:
        by_source, bias, (trust,), pairs = np.split(parameters, np.cumsum(sizes)[:-1])
        return TruthModel(by_source, bias, trust, pairs.reshape(-1, classes))

    def loss_and_gradient(parameters: Float[np.ndarray, " count"]) -> tuple[float, Float[np.ndarray, " count"]]:
        probabilities = model_of(parameters).probabilities(scaled, old)
        loss = -weights @ (truth * np.log(probabilities + 1e-300)).sum(axis=1) + precisions @ parameters**2 / 2
        by_logit = weights[:, None] * (probabilities - truth)
        by_pair = (is_old.T @ by_logit).ravel() if sizes[-1] else []
        gradient = np.r_[np.tensordot(by_logit, scaled, 2), by_logit.sum(axis=0), by_logit[is_old].sum(), by_pair]
        return loss, gradient + precisions * parameters

    fitted = model_of(
        optimize.minimize(loss_and_gradient, np.zeros(sum(sizes)), jac=True, method="L-BFGS-B", tol=1e-7).x
    )
    return dataclasses.replace(fitted, weights=fitted.weights / scales)


class ReviewedOpinion:
    """Refines other judgements by the reviewed rows. Rows are numbered as the reference's features are.

    Attributes:
        opinion: Supplies the classifiers.
        splits: The sets of rows that were labelled alike: all of them, or each split that the user gave apart.
    """

    def __init__(self, opinion: SecondOpinion):
        inputs = opinion.inputs
        reference = opinion.reference
        self.opinion = opinion
        is_apart = inputs.validation_given and inputs.train
        self.splits = [reference.train_rows, reference.held_out_rows] if is_apart else [np.arange(len(opinion.given))]
        reviews = [
            rows.data.review(row)
            for rows in (inputs.train, inputs.held_out)
            if rows
            for row in np.flatnonzero(rows.data.reviewed).tolist()
        ]
        old = [class_number(inputs.model, str(review.shown)) for review in reviews if review]
        self._old = opinion.given.copy()
        self._old[opinion.reviewed] = [-1 if number is None else number for number in old]
        # An old label that is no class any more teaches nothing about those that are.
        self._teaches = opinion.reviewed & (self._old >= 0)

    def refined_by_split(self, judgement: Judgement) -> Judgement:
        """`refined` for all rows."""
        return Judgement.joined([self.refined(rows, judgement.take(rows)) for rows in self.splits])

    def refined(self, rows: Rows, judgement: Judgement, further: ReferenceModel | None = None) -> Judgement:
        """A better judgement of these rows, if enough were reviewed. `further` is one more classifier to ask."""
        opinion = self.opinion
        if self._teaches[rows].sum() < MIN_REVIEWED_ROWS:
            return judgement.without_doubt(opinion.reviewed[rows])
        taught, sources, truth, weights = self._examples(rows, judgement, further)
        model = fit_truth(sources, self._old[taught], truth, weights)
        better = opinion.in_chunks(
            rows, lambda part: model.probabilities(self._sources(part, further), opinion.given[part])
        )
        if self.has_both_verdicts(rows):
            return better
        # Only the order is taken over: the rows get the earlier doubts by rank, and as many flags at most.
        ranks = np.argsort(np.argsort(better.doubt, kind="stable"))
        doubt = np.sort(judgement.without_doubt(opinion.reviewed[rows]).doubt)[ranks]
        return Judgement(doubt, better.rival, better.rival_leads & (doubt > 0.5)).without_doubt(opinion.reviewed[rows])

    def has_both_verdicts(self, rows: Rows) -> bool:
        """Whether enough of these rows were reviewed, and right labels were confirmed as well as wrong ones changed."""
        taught = rows[self._teaches[rows]]
        is_confirmed = self._old[taught] == self.opinion.given[taught]
        return len(taught) >= MIN_REVIEWED_ROWS and bool(is_confirmed.mean() >= MIN_CONFIRMED_SHARE)

    def cross_validated(self, rows: Rows, judgement: Judgement, folds: int) -> tuple[int, int]:
        """How many of the reviewed rows' old labels the suggestions mend and spoil, each fold judged by the others."""
        inputs = self.opinion.inputs
        taught, sources, truth, weights = self._examples(rows, judgement, None)
        old = self._old[taught]
        fold_of = np.where(self._teaches[taught], inputs.random().permutation(len(taught)) % folds, -1)
        suggested = old.copy()
        for fold in range(folds):
            left_out = fold_of == fold
            model = fit_truth(sources, old, truth, weights * ~left_out)
            judged = Judgement.of(model.probabilities(sources, old), old, inputs.class_order)
            suggested[left_out & judged.rival_leads] = judged.rival[left_out & judged.rival_leads]
        true = self.opinion.given[taught]
        is_changed = suggested != old
        return int((is_changed & (suggested == true)).sum()), int((is_changed & (old == true)).sum())

    def _examples(
        self, rows: Rows, judgement: Judgement, further: ReferenceModel | None
    ) -> tuple[Rows, Sources, Probabilities, Float[np.ndarray, " some"]]:
        """The reviewed rows with their true classes, and as a prior some others with the earlier judgement."""
        opinion = self.opinion
        reviewed = opinion.sample(np.flatnonzero(self._teaches[rows]))
        others = opinion.inputs.random().permutation(np.flatnonzero(~opinion.reviewed[rows]))
        others = others[: min(_MOST_PRIOR_ROWS, opinion.chunk_rows)]
        places = np.concatenate([reviewed, others])
        is_reviewed: Bool[np.ndarray, " some"] = np.arange(len(places)) < len(reviewed)
        doubt = np.where(is_reviewed, 0, judgement.doubt[places])[:, None]
        classes = np.arange(opinion.reference.model.classes)
        truth = (1 - doubt) * (opinion.given[rows[places], None] == classes)
        truth += doubt * (judgement.rival[places, None] == classes)
        weights = np.where(is_reviewed, 1, min(PRIOR_ROWS / max(len(others), 1), 1))
        return rows[places], self._sources(rows[places], further), truth, weights

    def _sources(self, rows: Rows, further: ReferenceModel | None) -> Sources:
        models = [model for model in (self._of_reviewed_rows, further) if model is not None]
        return np.dstack([self.opinion.sources(rows), *(left_out_logits(model, rows) for model in models)])

    @functools.cached_property
    def _of_reviewed_rows(self) -> ReferenceModel | None:
        """A fit of the reviewed rows alone. It is biased as a classifier, but shows where the other fits go wrong."""
        model = self.opinion.reference.model
        rows = model.rows[self.opinion.reviewed[model.rows]]
        return model.refit(rows) if len(rows) >= MIN_REVIEWED_ROWS else None
