"""For `rare_class` and `weak_slice`: the neglected rows are shown more often."""

import numpy as np
from jaxtyping import Float

from trader_jax.checks.base import marks
from trader_jax.errors import quoted
from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment

MOST_REPEATS, SLICE_REPEATS = 20, 3


def balance(setup: Setup, case: Case) -> Treatment:
    """Each rare class gets its share of the validation rows, but at least half way to that of a common class."""
    model, held_out = case.evidence.model, case.evidence.held_out
    has_label = marks(model, setup.targets)
    shares = np.maximum(has_label.mean(axis=0), 1e-9)
    common = np.quantile(shares, 0.5, weights=shares, method="inverted_cdf")
    wanted = np.maximum((common / shares) ** (1 if case.balanced else 0.5), held_out.has_label.mean(axis=0) / shares)
    repeats = np.where(np.isin(model.labels, case.cause.items), np.clip(wanted, 1, MOST_REPEATS), 1)
    return _repeated(setup, case, np.max(has_label * repeats, axis=1, initial=1), f"of {quoted(case.cause.items, 3)}")


def weight_up(setup: Setup, case: Case) -> Treatment:
    assert case.cause.holds, "A weak slice says which rows it holds."
    inside = case.cause.holds(case.train)[setup.sources]
    return _repeated(setup, case, np.where(inside, SLICE_REPEATS, 1.0), f"in the slice {case.cause.items[0]!r}")


def _repeated(setup: Setup, case: Case, repeats: Float[np.ndarray, " rows"], which: str) -> Treatment:
    random = case.evidence.random()
    extra = np.repeat(np.arange(len(repeats)), (repeats - 1 + random.random(len(repeats))).astype(int))
    if not len(extra):
        raise CannotTreat(f"There are no training rows {which} to show more often.")
    raised = repeats[repeats > 1]
    return Treatment(
        f"The {len(raised):,} training rows {which} are shown {raised.mean():.1f} times as often.",
        setup.repeating(extra),
        "As many random rows are.",
        setup.repeating(random.permutation(len(repeats))[extra]),
    )
