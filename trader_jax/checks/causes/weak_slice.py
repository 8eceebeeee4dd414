"""Groups of texts that fail more often than the others of their classes."""

import dataclasses

import numpy as np

from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, RateComparison, compare_rates
from trader_jax.checks.slices import Slice, column_slices, form_slices, word_slices
from trader_jax.checks.symptoms import AFTER_GENERAL_CAUSES, general_causes, is_symptom

# As many as a person will act on.
MAX_SLICES = 4
# A slice stands by itself if it is still weak, at this level, outside the slices before it. It has passed the
# corrected test already, so the level is looser than that one.
STILL_WEAK = 0.005


@dataclasses.dataclass
class _WeakSlice:
    slice: Slice
    test: RateComparison
    from_column: bool
    merged: list[Slice] = dataclasses.field(default_factory=list)


@register_check("weak_slice", order=AFTER_GENERAL_CAUSES + 10, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Tests every slice, corrects for their number, and merges those whose errors are the same ones.

    There is no forecast: the advice starts with a person reading the texts.
    """
    held_out = inputs.held_out
    weak = []
    expected = _weak_in_training(inputs.train) if inputs.train else set()
    # The rate of false alarms is shared among the families. The user's own columns are likeliest to matter.
    for family, share in ((column_slices, 0.5), (form_slices, 0.25), (word_slices, 0.25)):
        slices = family(held_out)
        for each in slices:
            test = compare_rates(held_out.wrong, each.rows, held_out.strata)
            level = (
                FALSE_ALARM_RATE / len(expected) if each.name in expected else FALSE_ALARM_RATE * share / len(slices)
            )
            # Short or odd texts get less certain answers from any model, so only columns are judged by probabilities.
            if (family is column_slices or test.p <= level) and held_out.has_more_errors(each.rows, level):
                weak.append(_WeakSlice(each, test, from_column=family is column_slices))
    if general_causes(inputs):
        # A weak model fails most on whatever is hardest, such as long texts. Only a column says more than that.
        weak = [each for each in weak if each.from_column]
        weak = [each for each in weak if not is_symptom(inputs, each.slice.rows, each.test.extra, held_out.strata)]
    return CheckResult(tuple(_cause(held_out, each) for each in _distinct(weak, held_out)[:MAX_SLICES]))


def _distinct(weak: list[_WeakSlice], held_out: ScoredRows) -> list[_WeakSlice]:
    """The most significant first. A slice that is not weak outside those before it is merged into one of them."""
    distinct: list[_WeakSlice] = []
    for each in sorted(weak, key=lambda each: each.test.p):
        rest = ~np.any([np.zeros(len(held_out), bool), *(other.slice.rows for other in distinct)], axis=0)
        if (
            not distinct
            or compare_rates(held_out.wrong[rest], each.slice.rows[rest], held_out.strata[rest]).p <= STILL_WEAK
        ):
            distinct.append(each)
        else:
            errors = each.slice.rows & held_out.wrong
            max(distinct, key=lambda other: (other.slice.rows & errors).sum()).merged.append(each.slice)
    return distinct


def _weak_in_training(train: ScoredRows) -> set[str]:
    """The column slices that the training rows point to. The held-out rows then have only these few to confirm."""
    if not train.has_answer.any():
        return set()
    train = train if train.answered else train.take(np.flatnonzero(train.has_answer))
    slices = column_slices(train)
    tests = {each.name: compare_rates(train.wrong, each.rows, train.strata) for each in slices}
    return {name for name, test in tests.items() if test.p <= FALSE_ALARM_RATE / len(slices)}


def _cause(held_out: ScoredRows, weak: _WeakSlice) -> Cause:
    rows = np.flatnonzero(weak.slice.rows & held_out.wrong)
    phrase = weak.slice.phrase
    alike = [f"Texts {other.phrase} fail too, with largely the same errors." for other in weak.merged[:3]]
    return Cause(
        "weak_slice",
        f"Texts {phrase} fail more often: {weak.test.against('others in their classes')} are wrong.",
        weak.test.extra if weak.from_column else weak.test.conservative_extra,
        (weak.slice.name, *(other.name for other in weak.merged[:3])),
        f"Read the examples, and check the labels of texts {phrase}. If they are right, add such texts to the training "
        "data.",
        (
            "The gap is more than chance would give, even among as many slices as were tried.",
            *alike,
        ),
        held_out.examples(rows),
        tuple(rows.tolist()),
        priority=Priority.INPUT if weak.from_column else Priority.SYMPTOM,
        in_slice=weak.slice.in_slice,
    )
