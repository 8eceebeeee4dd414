"""For `rare_class` and `weak_slice`: oversampling of the rows that the model neglects."""

import numpy as np
from jaxtyping import Float

from trader_jax.checks.rows import one_hot
from trader_jax.errors import quoted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs

MAX_REPEATS = 20
SLICE_REPEATS = 3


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
    return _repeated(
        inputs, target, np.max(has_label * repeats, axis=1, initial=1), f"of {quoted(target.cause.items, 3)}"
    )


@REMEDIES.register("weak_slice")
def oversample_slice(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    assert target.cause.in_slice, "A weak slice says which rows it holds."
    inside = target.cause.in_slice(target.train)[inputs.sources]
    return _repeated(inputs, target, np.where(inside, SLICE_REPEATS, 1.0), f"in the slice {target.cause.items[0]!r}")


def _repeated(
    inputs: TrainingInputs, target: RemedyTarget, repeats: Float[np.ndarray, " rows"], which: str
) -> Proposal:
    random = target.checked.random()
    # A fractional number of repeats is rounded up or down at random.
    extra = np.repeat(np.arange(len(repeats)), (repeats - 1 + random.random(len(repeats))).astype(int))
    if not len(extra):
        raise RemedyNotApplicable(f"There are no training rows {which} to show more often.")
    raised = repeats[repeats > 1]
    return Proposal(
        f"The {len(raised):,} training rows {which} are shown {raised.mean():.1f} times as often.",
        inputs.repeating(extra),
        "As many random rows are repeated.",
        inputs.repeating(random.permutation(len(repeats))[extra]),
    )
