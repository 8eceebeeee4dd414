"""The summary sentences of `audit`.

`sis` summarises the sufficient input subsets: sets of words that alone keep a prediction. The "floor" is a trivial
predictor, such as the majority class.
"""

from trader_jax.audits.pipeline import Audit
from trader_jax.errors import counted, quoted
from trader_jax.report.summaries.base import metric_name, shown_on


@shown_on("audit")
def _audit(found: Audit) -> list[str]:
    sis = found.sis
    floor = found.majority.scores
    curve = ", ".join(f"{point.accuracy:.1%} at {point.rate:.0%}" for point in found.masking[1:])
    lines = [
        found.verdict,
        f"The {metric_name(found.metric)} is {found.accuracy:.1%} on {counted(found.texts, 'text')}, and under "
        f"masking {curve}. "
        f"The floor, {floor.name}, scores {floor.score:.1%}.",
    ]
    if found.replies:
        lines += found.replies.in_words("masked")
    if sis.count:
        subsets = counted(sis.count, "subset")
        kept = "kept the answer" if sis.threshold is None else f"reached the threshold of {sis.threshold:.3g}"
        lines.append(
            f"{subsets} {kept} with {sis.mean_size:.1f} words "
            f"on average, {sis.mean_fraction:.0%} of a text. Of random sets, {sis.random.sufficient:.0%} do."
        )
    if sis.threshold is None and sis.empty:
        lines.append(
            f"With every word masked the model says {quoted(sis.empty_labels)}. So that answer needs no words, and "
            f"has no subsets: {sis.empty} of the {sis.texts} texts got it."
        )
    if found.other and found.other.replies:
        lines += [f"The other model: {line}" for line in found.other.replies.in_words("masked")]
    other = found.other.agreement if found.other else None
    if other and other.accepts is not None:
        lines.append(
            f"The other model accepts {other.accepts:.0%} of subsets, and {other.accepts_random:.0%} of random sets."
        )
    if other and (change := other.size_change):
        lines.append(
            f"On the {counted(other.paired_texts, 'text')} where both have one, its subsets differ by "
            f"{change.value:+.2f} "
            f"words (95% interval {change.low:+.2f} to {change.high:+.2f})."
        )
    return lines
