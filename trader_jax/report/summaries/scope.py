"""The summary sentences on declining texts, and on live texts."""

from collections.abc import Sequence

from trader_jax.checks.declining import MODEL, DecliningTrade
from trader_jax.checks.live_texts import TO_LABEL_FILE, LiveFindings
from trader_jax.checks.topics import Topic
from trader_jax.repairs.out_of_scope import Declined
from trader_jax.report.summaries.base import gain_in_words, metric_name

# The summary names so many. The report has all.
MAX_TOPICS = 3
MAX_WORDS = 6


def trade_lines(trade: DecliningTrade | None) -> list[str]:
    """Only where something speaks of texts that are out of scope. The report always has the trade."""
    if trade is None or not (trade.label or trade.out_of_scope or trade.topics):
        return []
    chosen = trade.chosen
    judge = "the model" if trade.by == MODEL else "the reference"
    lines = []
    if chosen.threshold:
        lines.append(
            f"Declining where {judge} is less sure than {chosen.threshold} leaves {chosen.declined:.0%} of the texts "
            f"without a class, and takes the misrouted ones from {trade.table[0].misrouted:.1%} to "
            f"{chosen.misrouted:.1%}."
        )
    if trade.topics:
        lines.append(f"Topics of the declined texts, which may be missing classes: {_topics(trade.topics)}.")
    return lines


def live_lines(live: LiveFindings | None) -> list[str]:
    if live is None:
        return []
    lines = [_drift(live)]
    if live.more_common:
        words = ", ".join(each.word for each in live.more_common[:MAX_WORDS])
        lines.append(f"Words that are more common in the live texts: {words}.")
    if live.topics:
        lines.append(f"Topics that are more common in them, of {live.compared:,} texts: {_topics(live.topics)}.")
    if (declined := live.declined) and declined.share.low > 2 * declined.held_out:
        line = (
            f"The reference would decline {declined.share.value:.0%} of the new live texts, against "
            f"{declined.held_out:.0%} of the held-out texts that have a class."
        )
        lines.append(f"{line} These may be missing classes: {_topics(declined.topics)}." if declined.topics else line)
    if not live.chosen:
        return [*lines, "No live text is worth labelling: each copies a labelled row, or is related to a held-out one."]
    count = "the live text" if live.chosen == 1 else f"the {live.chosen:,} live texts"
    return [*lines, f"{TO_LABEL_FILE} has {count} most worth labelling."]


def declined_lines(declined: Declined, model_name: str, metric: str) -> list[str]:
    """For a repair whose best model declines."""
    where = "(result.best, or best/ in the work folder)"
    rule = f"answering {declined.label!r} where no other class has a probability of {declined.threshold}"
    score = (
        f"test {metric_name(metric)} {declined.after.score:.1%} on all {declined.texts:,} texts, which is "
        f"{gain_in_words(declined.gain)} against your model."
    )
    lines = [f"Use {model_name}, {rule} {where}: {score}"]
    if not declined.threshold:
        advice = "To decline a share of the texts in any case, set --decline_rate."
        lines = [f"Use {model_name} {where}: {score} No threshold for declining was found. {advice}"]
    elif declined.rate is not None:
        lines.append(
            f"That threshold declines up to {100 * declined.rate:g}% of the validation texts that have a class, which "
            "--decline_rate sets."
        )
    in_scope = declined.texts - declined.out_of_scope
    if not declined.out_of_scope:
        line = (
            f"No test text is labelled {declined.label!r}, so each of the {declined.lost:,} that it declines counts as "
            "an error, and what declining catches is not measured."
        )
    else:
        line = (
            f"It declines {declined.caught:,} of the {declined.out_of_scope:,} texts that are out of scope, and "
            f"{declined.lost:,} of the other {in_scope:,}. Declining every text would be right for "
            f"{declined.out_of_scope / declined.texts:.1%}."
        )
    rows = "all texts" if declined.is_learned else f"the {in_scope:,} texts that have a class"
    return [*lines, f"{line} The figures below are for {rows}, with no threshold."]


def _drift(live: LiveFindings) -> str:
    drift = live.drift
    if drift is None:
        return f"There are too few distinct live or {live.known} texts to measure drift."
    verdict = "have drifted" if live.drifted else "show no clear overall drift"
    line = (
        f"The {live.texts:,} live texts {verdict} from the {live.known} texts: a classifier tells the two apart with "
        f"an AUROC of {drift.value:.2f} (95% interval {drift.low:.2f} to {drift.high:.2f}), where 0.5 is chance"
    )
    if live.control:
        line += f" and two halves of the {live.known} texts give {live.control.value:.2f}"
    return f"{line}."


def _topics(topics: Sequence[Topic]) -> str:
    named = [f"{', '.join(topic.words[:3]) or 'no common word'} ({topic.texts:,})" for topic in topics[:MAX_TOPICS]]
    more = len(topics) - MAX_TOPICS
    return "; ".join(named) + (f"; and {more} more" if more > 0 else "")
