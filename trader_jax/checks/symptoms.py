"""Tells a cause from a symptom of one that an earlier check has found."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.significance import compare_rates

# The checks that can find a mere symptom have an `order` from this on, to run after those of the model as a whole.
AFTER_GENERAL_CAUSES = 300
# One amount accounts for most of another if it is at least this share of it.
MOST = 0.5


def general_causes(inputs: CheckInputs) -> list[Cause]:
    """Those found so far that are about the model as a whole, such as `undertrained` and `weak_model`."""
    causes = [cause for result in inputs.results.values() for cause in result.causes]
    return [cause for cause in causes if cause.priority == Priority.GENERAL]


def is_truncation(inputs: CheckInputs, errors: Collection[int]) -> bool:
    """Whether most of these errors are in texts that are cut short. The words of their boilerplate are no cause."""
    cut = {row for cause in inputs.results.get("truncation", CheckResult()).causes for row in cause.rows}
    return len(cut.intersection(errors)) > MOST * len(errors)


def is_symptom(
    inputs: CheckInputs, group: Bool[np.ndarray, " rows"], errors: float, strata: Int[np.ndarray, " rows"] | None
) -> bool:
    """Whether the errors in a group of held-out rows would go with a general cause that has been found.

    They would not if they are most of what that cause stands for, or if the reference fails on the group too.

    Args:
        inputs: Holds the results of the earlier checks.
        group: The rows.
        errors: The model's errors in them, beyond those of comparable rows.
        strata: Says which rows are comparable. None for all.
    """
    general = general_causes(inputs)
    if not general or inputs.reference is None:
        return False
    if errors >= MOST * max(cause.errors for cause in general):
        return False
    return compare_rates(inputs.reference.held_out_wrong, group, strata).conservative_extra < MOST * errors
