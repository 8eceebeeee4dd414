"""Replies that name no class, as a prompted language model gives when it explains itself or refuses."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_REPLY_LENGTH, ScoredRows
from trader_jax.models.model import Ability

KIND = "invalid_reply"
MAX_LISTED = 20
MAX_QUOTED = 3
QUOTED_LENGTH = 60


@dataclasses.dataclass(frozen=True)
class InvalidReply:
    """A reply that is no label, and how many held-out texts got it."""

    reply: str
    texts: int


@dataclasses.dataclass(frozen=True)
class InvalidReplies:
    """How many held-out `texts` got a reply that is no label, and the `commonest` of those replies."""

    texts: int
    commonest: list[InvalidReply]

    @classmethod
    def of(cls, replies: Iterable[str | None]) -> "InvalidReplies | None":
        """`replies` has None for each text whose reply is a label. The result is None if all are."""
        counts = collections.Counter(filter(None, replies))
        commonest = [InvalidReply(reply[:MAX_REPLY_LENGTH], texts) for reply, texts in counts.most_common(MAX_LISTED)]
        return cls(counts.total(), commonest) if counts else None

    def in_words(self) -> str:
        return ", ".join(f"{each.reply[:QUOTED_LENGTH]!r} ({each.texts:,})" for each in self.commonest[:MAX_QUOTED])


def invalid_replies(rows: ScoredRows) -> InvalidReplies | None:
    """None if every reply is a label."""
    return None if rows.replies is None else InvalidReplies.of(rows.replies)


@register_check(KIND, order=1, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Forecasts the gain from giving those texts the reference model's answers, which needs no further call."""
    held_out = inputs.held_out
    found = invalid_replies(held_out)
    if found is None or held_out.replies is None:
        return CheckResult()
    is_invalid = held_out.replies.astype(bool)
    errors = np.flatnonzero(is_invalid & held_out.wrong)
    if not len(errors):
        return CheckResult()

    if inputs.model.can(Ability.NEW_TEXTS):
        remedy = "List the labels in the prompt and ask for one alone, or map such replies to a class in your function."
    else:
        remedy = "Rename those that mean a class. If one is a class that no row here has, give the training rows too."
    forecast = None
    if reference := inputs.reference:
        remedy = f"Answer such texts with the reference model (result.reference in Python). {remedy}"
        right = ~held_out.wrong
        forecast = forecast_gain(inputs, right, np.where(is_invalid, ~reference.held_out_wrong, right))
    cause = Cause(
        KIND,
        f"For {found.texts:,} of {len(held_out):,} texts the reply is no label. The commonest: {found.in_words()}.",
        float(len(errors)),
        tuple(each.reply for each in found.commonest),
        remedy,
        ("Letter case, quotes and end marks are ignored. A sentence that merely holds a label is no label.",),
        held_out.examples(errors),
        tuple(errors.tolist()),
        priority=Priority.INPUT,
    )
    return CheckResult((cause.with_forecast(forecast),))
