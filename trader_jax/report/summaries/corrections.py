"""The summary sentences on a person's review of the labels."""

from trader_jax.checks.label_review import MIN_SAMPLE_ROWS, WrongLabelRate
from trader_jax.data.dataset import CorrectionCounts
from trader_jax.errors import counted


def corrections_in_words(counts: CorrectionCounts) -> str:
    sentence = f"Your corrections changed {counted(counts.changed, 'label')} and confirmed {counts.confirmed:,}."
    if counts.dropped:
        sentence += f" They dropped {counted(counts.dropped, 'row')}."
    if counts.unmatched:
        sentence += f" {counts.unmatched:,} matched no text of the data."
    return sentence


def wrong_label_rate_in_words(rate: WrongLabelRate | None) -> list[str]:
    """Nothing until a person has begun to review."""
    if rate is None or not (rate.found or rate.sample_reviewed):
        return []
    if rate.rate is None or rate.low is None or rate.high is None:
        return [
            "To learn how many labels are wrong, review the rows that labels.csv numbers under random_sample, from 1 "
            f"to at least {min(MIN_SAMPLE_ROWS, rate.sample)} without gaps. Write ok beside the right ones."
        ]
    share_found = rate.found / rate.rows
    labels = "training labels" if rate.training_only else "labels"
    return [
        f"By {rate.based_on:,} random rows, {rate.rate:.1%} of the {labels} were wrong (95% interval {rate.low:.1%} to "
        f"{rate.high:.1%}). With your corrections, about {rate.rate - share_found:.1%} still are "
        f"({rate.low - share_found:.1%} to {rate.high - share_found:.1%})."
    ]
