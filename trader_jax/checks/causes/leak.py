"""Held-out texts that are copies, or near copies, of training texts, and so make the score look too good."""

import numpy as np

from trader_jax.checks.copies import MIN_JACCARD
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK

# A split leaks if this share of its rows, and this many, are copies.
MIN_SHARE = 0.02
MIN_COPIES = 3


@register_check("leak", order=110, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Estimates the errors that the copies would add if they were as hard as the other validation rows."""
    copies = inputs.copies
    if copies is None:
        return CheckResult(skipped="The rows that the model was trained on were not given.")
    leaking = {}
    for split, copied in (("validation", copies.in_validation), ("test", copies.in_test)):
        if copied.sum() >= max(MIN_COPIES, MIN_SHARE * len(copied)):
            leaking[split] = f"{copied.sum():,} of {len(copied):,} {split} texts"
    if not leaking:
        return CheckResult()

    validation = copies.validation
    copied = copies.in_validation
    hidden = 0.0
    evidence = [f"A near copy shares {MIN_JACCARD:.0%} or more of its distinct words with a training text."]
    if copied.any() and not copied.all():
        on_copies = validation.wrong[copied].mean()
        on_others = validation.wrong[~copied].mean()
        hidden = max(float(on_others - on_copies), 0) * int(copied.sum())
        evidence.append(f"In validation, {on_copies:.1%} of the copies are wrong, and {on_others:.1%} of the others.")
    examples = [
        validation.example(row, _source_note(copies.train, copies.sources[row]))
        for row in np.flatnonzero(copied)[:MAX_EXAMPLES]
    ]
    amounts = " and ".join(leaking.values())
    cause = Cause(
        kind="leak",
        summary=f"{amounts} are copies or near copies of training texts, so the score on them is too high.",
        errors=hidden,
        items=tuple(leaking),
        remedy="Remove the copies before you split the data. If they come from one author or thread, name that column "
        "with --group_column.",
        evidence=tuple(evidence),
        examples=tuple(examples),
        hidden=hidden,
    )
    return CheckResult((cause,))


def _source_note(train: Dataset, row: int) -> str:
    text = train.texts[row][:200].replace(PAIR_MARK, "\n")
    return f"Training {train.location(row)}: {text!r}"
