"""The summary sentences of `explain`."""

import dataclasses

from trader_jax.audits.explain import Explanations
from trader_jax.report.explanations import heading
from trader_jax.report.summaries.base import shown_on
from trader_jax.serial import to_json


@shown_on("explain")
def _explain(found: Explanations) -> list[str]:
    entries = found.explanations
    replies = []
    if found.replies:
        replies = found.replies.in_words("shortened")
        replies.append(
            "The model gives only labels, so a weight is how often the answer is lost with that word, as words are "
            "deleted at random."
        )
    if len(entries) == 1:
        # The heading does not use the word weights, which are slow to convert for a long text.
        return [heading(to_json(dataclasses.replace(entries[0], words=[]))), *replies]
    judged = [entry.right for entry in entries if entry.right is not None]
    wrong = f" It is wrong on {judged.count(False)} of the {len(judged)} with a label." if judged else ""
    flips = [len(entry.flip) for entry in entries if entry.flip]
    return [
        f"{len(entries)} texts are explained, from {found.passes:,} answers of the model.{wrong}",
        f"Deleting words flips {len(flips)} of the predictions, and one word is enough for {flips.count(1)}.",
        *replies,
    ]
