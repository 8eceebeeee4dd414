"""The trial of learning from a validation split that is cleaner than the training rows."""

import numpy as np

from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.reviewed_opinion import ReviewedOpinion
from trader_jax.checks.second_opinion import Judgement, SecondOpinion
from trader_jax.checks.trusted_opinion import TrustedOpinion
from trader_jax.reference.kernels import Rows, positions_in
from trader_jax.repairs.remedied_reference import RemediedReference
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.task import Outcomes

# A trusted row counts as much as so many training rows.
TRUSTED_REPEATS = 3
FOLDS = 3


def cross_fitted_outcomes(checked: CheckInputs, inputs: TrainingInputs) -> tuple[Outcomes, Outcomes, Outcomes]:
    """How the reference model on n-grams does on the validation rows, one fold at a time.

    Returns:
        The outcomes of the training rows as they are; of those rows as the other folds relabel them, with the other
        folds added; and of the rows as they are, with the other folds added.
    """
    reference = checked.reference
    assert reference
    plain = RemediedReference.of(checked, inputs, ngrams_only=True)
    control = np.zeros(len(checked.held_out), int)

    def answer(judgement: Judgement, rows: Rows) -> np.ndarray:
        fold = positions_in(reference.held_out_rows, rows)
        others = np.delete(np.arange(len(control)), fold)
        added = plain.with_validation_rows(TRUSTED_REPEATS, others)
        control[fold] = added.probabilities(rows).argmax(axis=1)
        targets = np.where(judgement.rival_leads[inputs.sources], judgement.rival[inputs.sources], inputs.targets)
        labels = added.labels.copy()
        labels[positions_in(added.rows, plain.rows)] = targets
        return added.refit(labels=labels, recalibrate=True).probabilities(rows).argmax(axis=1)

    after = TrustedOpinion(ReviewedOpinion(SecondOpinion(checked, reference))).cross_fitted(FOLDS, answer)
    before = plain.model.probabilities(reference.held_out_rows).argmax(axis=1)
    classes = checked.held_out.classes
    return stack_outcomes(classes, before), stack_outcomes(classes, after), stack_outcomes(classes, control)
