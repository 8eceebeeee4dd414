"""The summary sentences of `check`, which finds the causes of a model's errors.

The "reference" is a strong model that is fitted to the user's rows for comparison. A cause's `hidden` errors are those
expected on new texts but not seen in the held-out ones.
"""

from collections.abc import Sequence

from trader_jax.checks.findings import Cause
from trader_jax.checks.names import reason_name
from trader_jax.checks.ordinal import FarMissReason, OrdinalFindings
from trader_jax.checks.pipeline import Checked
from trader_jax.checks.reasons import (
    BORDERLINE,
    DOUBTFUL_LABEL,
    REFERENCE_IS_RIGHT,
    UNEXPLAINED,
    UNLIKE_TRAINING,
    ReasonCount,
)
from trader_jax.checks.reference_scores import ReferenceScores
from trader_jax.errors import counted, quoted
from trader_jax.report.summaries.base import gain_in_words, metric_name, points_with_range, shown_on
from trader_jax.report.summaries.corrections import wrong_label_rate_in_words
from trader_jax.report.summaries.scope import live_lines, trade_lines
from trader_jax.training.results import Gain

# The summary lists this many causes. The HTML report lists all.
MAX_CAUSES = 3
# The wording of each reason, as in "12 with a doubtful label".
_REASONS = {
    REFERENCE_IS_RIGHT: "that the reference gets right",
    DOUBTFUL_LABEL: "with a doubtful label",
    BORDERLINE: "borderline between classes",
    UNLIKE_TRAINING: "unlike the training texts",
    UNEXPLAINED: "unexplained",
}


@shown_on("check")
def _check(found: Checked) -> list[str]:
    scores = found.held_out
    lines = [
        f"The model gets {found.errors:,} of {found.texts:,} held-out texts wrong: its {metric_name(found.metric)} is "
        f"{scores.score:.1%} (95% interval {scores.low:.1%} to {scores.high:.1%})."
    ]
    if invalid := found.invalid_replies:
        lines.append(f"Replies that are no label, and count as wrong: {invalid.texts:,}, such as {invalid.in_words()}.")
    if found.reference:
        lines.append(_reference(found.reference, 1 - found.errors / found.texts))
    lines += _causes(found)
    lines += wrong_label_rate_in_words(found.wrong_label_rate)
    if found.reasons:
        lines.append(f"The errors by reason: {_reasons(found.reasons)}.")
    lines += trade_lines(found.trade)
    lines += live_lines(found.live)
    if found.ordinal:
        lines.append(_ordinal(found.ordinal))
    more = found.more_data
    if more.gain is not None:
        lines.append(
            f"Twice the training rows would give the reference {points_with_range(more.gain, more.low, more.high)}."
        )
    if other := found.other:
        changes = f"fixes {counted(other.fixed, 'text')} and breaks {other.broken:,}"
        lines.append(f"The other model {changes}: {gain_in_words(Gain(*other.gain))}, {other.verdict}.")
        if other.worse_classes:
            lines.append(f"It is clearly worse on {quoted(each.label for each in other.worse_classes)}.")
    if calls := found.calls:
        lines.append(f"Texts sent to the function: {calls.sent:,}{f' of {calls.budget:,}' if calls.budget else ''}.")
    if found.reference and found.reference.encoder is None:
        lines.append(
            "Without an encoder the reference knows only the words of your rows, so it may understate what a better "
            "model would gain, and miss wrong labels."
        )
    if found.context.skipped:
        skipped = ", ".join(reason_name(kind).lower() for kind in found.context.skipped)
        lines.append(f"Not checked: {skipped}. The report says why.")
    return lines + [f"Failed: {gate}" for gate in found.failed_gates]


def _reference(reference: ReferenceScores, model_accuracy: float) -> str:
    lead = 100 * (reference.accuracy - model_accuracy)
    difference = f"{abs(lead):.1f} points {'more' if lead > 0 else 'less'}" if round(lead, 1) else "the same"
    score = f"{reference.accuracy:.1%} of the same texts right, {difference}"
    if reference.saw_training_rows:
        return f"A reference model, fitted to your training rows, gets {score}."
    return f"A reference model gets {score}. It had no training rows, and answered each text from the other ones."


def _causes(found: Checked) -> list[str]:
    if not found.causes:
        return ["No cause was found."] if found.errors else []
    first = found.causes[:MAX_CAUSES]
    lines = [f"{place}. {_cause(cause)}" for place, cause in enumerate(first, 1)]
    if others := found.causes[MAX_CAUSES:]:
        names = dict.fromkeys(reason_name(cause.kind).lower() for cause in others)
        lines.append(f"Further causes: {', '.join(names)}.")
    return lines


def _cause(cause: Cause) -> str:
    seen = round(cause.errors - cause.hidden)
    size = counted(seen, "error") if seen else "no errors"
    if round(cause.hidden) > seen:
        size += f" here, about {cause.errors:,.0f} expected on as many new texts"
    line = f"{reason_name(cause.kind)} ({size}): {cause.summary} {cause.remedy}"
    # Some advice changes no answer, and says so itself.
    if cause.gain is None or cause.low == cause.high == 0:
        return line
    return f"{line} Forecast: {points_with_range(cause.gain, cause.low, cause.high)}."


def _reasons(counts: Sequence[ReasonCount | FarMissReason]) -> str:
    def in_words(reason: str) -> str:
        return _REASONS.get(reason) or f"from “{reason_name(reason).lower()}”"

    return ", ".join(f"{count.errors:,} {in_words(count.reason)}" for count in counts)


def _ordinal(ordinal: OrdinalFindings) -> str:
    line = (
        f"On the scale from {ordinal.order[0]!r} to {ordinal.order[-1]!r}, an answer is {ordinal.mean_distance:.2f} "
        "steps off on average."
    )
    if not ordinal.far_misses:
        return f"{line} None is more than one step off."
    return f"{line} Two or more steps off: {ordinal.far_misses:,} ({_reasons(ordinal.reasons)})."
