"""The summary of an audit."""

from trader_jax.audits.pipeline import Audit
from trader_jax.report.summaries.base import metric_name, shown_on


@shown_on("audit")
def _audit(found: Audit) -> list[str]:
    sis = found.sis
    floor = found.majority.scores
    curve = ", ".join(f"{point.accuracy:.1%} at {point.rate:.0%}" for point in found.masking[1:])
    lines = [
        found.verdict,
        f"The {metric_name(found.metric)} is {found.accuracy:.1%} on {found.texts} texts, and under masking {curve}. "
        f"The floor, {floor.name}, scores {floor.score:.1%}.",
    ]
    if sis.count:
        lines.append(
            f"{sis.count} subsets reach the threshold of {sis.threshold:.3g} with {sis.mean_size:.1f} words "
            f"on average, {sis.mean_fraction:.0%} of a text. Of random sets, {sis.random.sufficient:.0%} do."
        )
    other = found.other.agreement if found.other else None
    if other and other.accepts is not None:
        lines.append(
            f"The other model accepts {other.accepts:.0%} of them, and {other.accepts_random:.0%} of random sets."
        )
    if other and (change := other.size_change):
        lines.append(
            f"On the {other.paired_texts} texts where both have one, its subsets differ by {change.value:+.2f} "
            f"words (95% interval {change.low:+.2f} to {change.high:+.2f})."
        )
    return lines
