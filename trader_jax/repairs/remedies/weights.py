"""For `rare_class`, `weak_slice` and `unread_input`: oversampling of the rows that the model neglects."""

import dataclasses

import numpy as np
from jaxtyping import Float

from trader_jax.checks.capacity import label_probability
from trader_jax.checks.rows import answers_differ, one_hot
from trader_jax.errors import quoted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs

MAX_REPEATS = 20
SLICE_REPEATS = 3
# A pair whose label one text contradicts outright is shown this many times, and one that it gives away only once.
HARD_PAIR_REPEATS = 3


@REMEDIES.register("rare_class")
def oversample_rare_classes(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Repeats a rare class up to its share of the validation rows, and at least by the square root of the imbalance."""
    model = target.checked.model
    held_out = target.checked.held_out
    has_label = one_hot(model, inputs.targets)
    shares = np.maximum(has_label.mean(axis=0), 1e-9)
    common = np.quantile(shares, 0.5, weights=shares, method="inverted_cdf")
    power = 1 if target.balanced else 0.5
    wanted = np.maximum((common / shares) ** power, held_out.has_label.mean(axis=0) / shares)
    repeats = np.where(np.isin(model.labels, target.cause.items), np.clip(wanted, 1, MAX_REPEATS), 1)
    return repeat_rows(
        inputs, target, np.max(has_label * repeats, axis=1, initial=1), f"of {quoted(target.cause.items, 3)}"
    )


@REMEDIES.register("weak_slice")
def oversample_slice(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    if target.cause.in_slice is None:
        raise RemedyNotApplicable("The slice was not found again in these rows.")
    inside = target.cause.in_slice(target.train)[inputs.sources]
    return repeat_rows(inputs, target, np.where(inside, SLICE_REPEATS, 1.0), f"in the slice {target.cause.items[0]!r}")


@REMEDIES.register("unread_input")
def oversample_hard_pairs(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Weights each pair by how badly a model of the one text does on it, as in Utama et al. (EMNLP 2020)."""
    reference = target.checked.reference
    if reference is None or not reference.saw_training_rows:
        raise RemedyNotApplicable("There are too few training rows to tell the hard pairs.")
    read_side = 1 if target.cause.items[0].startswith("first") else 0
    one_sided = reference.model.refit(side=read_side, recalibrate=True)
    support = label_probability(target.train, one_sided.leave_one_out())[inputs.sources]
    repeats = 1 + (HARD_PAIR_REPEATS - 1) * np.clip(1 - support / np.median(support), 0, 1) ** 0.5
    proposal = repeat_rows(inputs, target, repeats, "whose label one text does not give away")
    held_out = target.checked.held_out
    is_hard = answers_differ(reference.decide(one_sided.probabilities(reference.held_out_rows)), held_out.classes)
    return dataclasses.replace(proposal, provoking=held_out.data.take(is_hard) if is_hard.any() else None)


def repeat_rows(
    inputs: TrainingInputs, target: RemedyTarget, repeats: Float[np.ndarray, " rows"], which: str
) -> Proposal:
    """Shows each row so many times on average. `which` describes the rows that are shown more often."""
    random = target.checked.random()
    # A fractional number of repeats is rounded up or down at random.
    extra = np.repeat(np.arange(len(repeats)), (repeats - 1 + random.random(len(repeats))).astype(int))
    if not len(extra):
        raise RemedyNotApplicable(f"There are no training rows {which} to show more often.")
    raised = repeats[repeats > 1]
    return Proposal(
        f"The training rows {which}, {len(raised):,} in all, are shown {raised.mean():.1f} times as often.",
        inputs.repeating(extra),
        "As many random rows are repeated.",
        inputs.repeating(random.permutation(len(repeats))[extra]),
    )
