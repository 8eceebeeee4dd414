"""The conditions under which `check` fails a CI job."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from trader_jax.checks.comparison import OtherModelComparison
from trader_jax.checks.findings import Cause
from trader_jax.checks.registry import CHECKS
from trader_jax.config.base import nearest
from trader_jax.config.check import GateOptions
from trader_jax.errors import UserError, quoted

# The metric of `--fail_under` for the lowest recall of any class.
MIN_RECALL = "min_recall"
# The gate on the other model.
WORSE = "worse"
# A view, since a check may be registered later.
FAIL_ON_CHOICES: Iterable[str] = collections.ChainMap({WORSE: None}, CHECKS)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class GateOutcome:
    """A sentence for each gate that `failed`, and the kinds among those that were `untested`."""

    failed: list[str]
    untested: list[str]


def refuse_unusable_gates(gates: GateOptions, metrics: Iterable[str], has_other: bool) -> None:
    """Raises a `UserError` before the long work, for a misspelt metric or a comparison with nothing."""
    known = [*metrics, MIN_RECALL]
    for metric in gates.floors():
        if metric not in known:
            raise UserError(f"--fail_under knows {quoted(known)}, not {metric!r}.{nearest(metric, known)}")
    if WORSE in gates.fail_on and not has_other:
        raise UserError("--fail_on=worse needs the new model as --other_model, or --other_prediction_column.")


def apply_gates(
    gates: GateOptions,
    causes: Sequence[Cause],
    skipped: Mapping[str, str],
    scores: Mapping[str, float],
    other: OtherModelComparison | None,
) -> GateOutcome:
    """`scores` has each metric that `--fail_under` may name."""
    untested = [kind for kind in gates.fail_on if kind in skipped]
    failed = [f"{cause.kind}: {cause.summary}" for cause in causes if cause.kind in gates.fail_on]
    failed += [f"--fail_on={kind} could not be tested. {skipped[kind]}" for kind in untested]
    for name, least in gates.floors().items():
        if scores[name] < least:
            failed.append(f"{name} is {scores[name]:.4f}, below {least:g}.")
    if other and WORSE in gates.fail_on:
        failed += _worse(other)
    return GateOutcome(failed, untested)


def _worse(other: OtherModelComparison) -> list[str]:
    failed = []
    if other.verdict == WORSE:
        value, low, high = (100 * bound for bound in other.gain)
        failed.append(f"worse: the other model loses {-value:.1f} points (95% interval {-high:.1f} to {-low:.1f}).")
    for each in other.worse_classes:
        failed.append(
            f"worse: the other model finds {each.recall_after:.0%} of the {each.texts:,} texts of {each.label!r}, "
            f"against {each.recall_before:.0%}."
        )
    return failed
