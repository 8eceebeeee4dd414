"""Groups of texts that fail more often than the others of their classes."""

import dataclasses

import numpy as np

from trader_jax.checks.base import FALSE_ALARMS, Cause, Check, Depth, Evidence, Findings, Scored
from trader_jax.checks.chance import Excess, excess
from trader_jax.checks.slices import Slice, column_slices, form_slices, word_slices

MOST_SLICES = 4
# A slice stands by itself if it is still weak, at this level, outside the slices before it.
STILL_WEAK = 0.005


@dataclasses.dataclass
class _Weak:
    slice: Slice
    test: Excess
    from_column: bool
    merged: list[Slice] = dataclasses.field(default_factory=list)


def find(evidence: Evidence) -> Findings:
    """Tests every slice, corrects for their number, and merges those whose errors are the same ones."""
    held_out, weak = evidence.held_out, []
    expected = _weak_in_training(evidence.train) if evidence.train else set()
    for family, share in ((column_slices, 0.5), (form_slices, 0.25), (word_slices, 0.25)):
        for each in (slices := family(held_out)):
            test = excess(held_out.wrong, each.rows, held_out.strata)
            level = FALSE_ALARMS / len(expected) if each.name in expected else FALSE_ALARMS * share / len(slices)
            # Short or odd texts get less certain answers from any model, so only columns are judged by probabilities.
            if (family is column_slices or test.p <= level) and held_out.fails_more(each.rows, level):
                weak.append(_Weak(each, test, from_column=family is column_slices))
    return Findings(tuple(_cause(held_out, each) for each in _distinct(weak, held_out)[:MOST_SLICES]))


def _distinct(weak: list[_Weak], held_out: Scored) -> list[_Weak]:
    """The surest first. A slice that is not weak outside those before it is merged into one of them."""
    distinct: list[_Weak] = []
    for each in sorted(weak, key=lambda each: each.test.p):
        rest = ~np.any([np.zeros(len(held_out), bool), *(other.slice.rows for other in distinct)], axis=0)
        if not distinct or excess(held_out.wrong[rest], each.slice.rows[rest], held_out.strata[rest]).p <= STILL_WEAK:
            distinct.append(each)
        else:
            errors = each.slice.rows & held_out.wrong
            max(distinct, key=lambda other: (other.slice.rows & errors).sum()).merged.append(each.slice)
    return distinct


def _weak_in_training(train: Scored) -> set[str]:
    """The column slices that the training rows point to. The held-out rows then have only these few to confirm."""
    slices = column_slices(train)
    tests = {each.name: excess(train.wrong, each.rows, train.strata) for each in slices}
    return {name for name, test in tests.items() if test.p <= FALSE_ALARMS / len(slices)}


def _cause(held_out: Scored, weak: _Weak) -> Cause:
    rows, phrase = np.flatnonzero(weak.slice.rows & held_out.wrong), weak.slice.phrase
    alike = [f"Texts {other.phrase} fail too, with largely the same errors." for other in weak.merged[:3]]
    return Cause(
        "weak_slice",
        f"Texts {phrase} fail more often: {weak.test.against('others in their classes')} are wrong.",
        weak.test.extra if weak.from_column else weak.test.cautious_extra,
        (weak.slice.name, *(other.name for other in weak.merged[:3])),
        f"Read the examples, and check the labels of texts {phrase}. If they are right, add such texts to the training "
        "data.",
        (
            "The gap is more than chance would give, even among as many slices as were tried.",
            *alike,
        ),
        held_out.examples(rows),
        tuple(rows.tolist()),
        depth=Depth.ROOT if weak.from_column else Depth.SYMPTOM,
        holds=weak.slice.holds,
    )


CHECK = Check("weak_slice", find, multi_label=True)
