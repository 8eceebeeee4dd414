"""The summary of explanations."""

import dataclasses

from trader_jax.audits.explain import Explanations
from trader_jax.report.explanations import heading
from trader_jax.report.summaries.base import shown_on
from trader_jax.serial import to_json


@shown_on("explain")
def _explain(found: Explanations) -> list[str]:
    entries = found.explanations
    if len(entries) == 1:
        # The heading needs no words, of which a long text has very many.
        return [heading(to_json(dataclasses.replace(entries[0], words=[])))]
    judged = [entry.right for entry in entries if entry.right is not None]
    wrong = f" It is wrong on {judged.count(False)} of the {len(judged)} with a label." if judged else ""
    flips = [len(entry.flip) for entry in entries if entry.flip]
    return [
        f"{len(entries)} texts are explained, from {found.passes:,} answers of the model.{wrong}",
        f"Deleting words flips {len(flips)} predictions, and {flips.count(1)} of them flip with one word.",
    ]
