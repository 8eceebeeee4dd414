"""All checks, and the one way to run them."""

from collections.abc import Collection

from trader_jax.checks import (
    bad_vectors,
    confused_classes,
    fragile,
    overconfident,
    rare_class,
    shortcut,
    truncation,
    unknown_words,
    weak_slice,
    wrong_labels,
)
from trader_jax.checks.base import Check, Evidence, Findings
from trader_jax.models.function_model import BudgetSpent

# Those that ask the model least come first, in case it has a budget of calls.
CHECKS: tuple[Check, ...] = (
    wrong_labels.CHECK,
    rare_class.CHECK,
    confused_classes.CHECK,
    weak_slice.CHECK,
    overconfident.CHECK,
    shortcut.CHECK,
    truncation.CHECK,
    unknown_words.CHECK,
    fragile.CHECK,
    bad_vectors.CHECK,
)


def run_checks(evidence: Evidence, kinds: Collection[str] | None = None) -> dict[str, Findings]:
    """Runs the checks of these kinds, or all, and gives the findings of each under its kind."""
    checks = [check for check in CHECKS if kinds is None or check.kind in kinds]
    advance = evidence.progress("Checking", len(checks))
    findings = {}
    for check in checks:
        try:
            findings[check.kind] = check.run(evidence)
        except BudgetSpent as spent:
            findings[check.kind] = Findings(skipped=str(spent))
        advance(1)
    return findings
