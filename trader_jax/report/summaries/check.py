"""The summary of a check."""

from trader_jax.checks.findings import Cause
from trader_jax.checks.pipeline import Checked
from trader_jax.report.summaries.base import gain_in_words, metric_name, shown_on
from trader_jax.training.results import Gain

MOST_CAUSES = 3


@shown_on("check")
def _check(found: Checked) -> list[str]:
    scores = found.held_out
    causes = found.causes
    lines = [
        f"The model gets {found.errors:,} of {found.texts:,} held-out texts wrong: its {metric_name(found.metric)} is "
        f"{scores.score:.1%} (95% interval {scores.low:.1%} to {scores.high:.1%})."
    ]
    if causes:
        lines += [f"{place}. {_cause(cause)}" for place, cause in enumerate(causes[:MOST_CAUSES], 1)]
        others = ", ".join(dict.fromkeys(cause.kind for cause in causes[MOST_CAUSES:]))
        unexplained = f"{found.unexplained:.0%} of the errors have no known cause."
        lines.append(f"Also found: {others}. {unexplained}" if others else unexplained)
    elif found.errors:
        lines.append("No cause was found. More training texts, or a repair, may still help.")
    if other := found.other:
        changes = f"fixes {other.fixed:,} texts and breaks {other.broken:,}"
        lines.append(f"The other model {changes}: {gain_in_words(Gain(*other.gain))}, {other.verdict}.")
    if found.context.skipped:
        lines.append(f"Not checked: {', '.join(found.context.skipped)}. The report says why.")
    return lines + [f"Failed: {gate}" for gate in found.failed_gates]


def _cause(cause: Cause) -> str:
    seen = cause.errors - cause.hidden
    if cause.errors < 1.5:
        size = "few errors here"
    elif cause.hidden > seen:
        here = f"about {seen:,.0f} errors here" if seen >= 1.5 else "no errors here"
        size = f"{here}. Expect about {cause.errors:,.0f} on as many new texts"
    else:
        size = f"about {cause.errors:,.0f} errors"
    return f"{cause.summary} ({cause.kind}, {size}.) {cause.remedy}"
