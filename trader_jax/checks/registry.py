"""All checks, and the one way to run them."""

from trader_jax.checks.base import Check, Evidence, Findings

CHECKS: tuple[Check, ...] = ()


def run_checks(evidence: Evidence) -> dict[str, Findings]:
    """Runs every check, and gives its findings under its kind."""
    advance = evidence.progress("Checking", len(CHECKS))
    findings = {}
    for check in CHECKS:
        findings[check.kind] = check.run(evidence)
        advance(1)
    return findings
