"""Pairs of classes that the model mixes up."""

import numpy as np
from scipy import stats

from trader_jax.checks.base import FALSE_ALARMS, Cause, Check, Depth, Evidence, Findings, Measurement, Scored
from trader_jax.checks.chance import Excess
from trader_jax.stats.scores import confusion

MOST_PAIRS = 5


def find(evidence: Evidence) -> Findings:
    """Compares each pair's errors with those that it would have if each class's errors went to all others by size."""
    held_out, count = evidence.held_out, len(evidence.model.labels)
    if count < 3:
        return Findings(skipped="With two classes, every error mixes up the same pair.")
    matrix = confusion(held_out.classes, held_out.predicted, count)
    sizes, errors = matrix.sum(axis=1), matrix.sum(axis=1) - matrix.diagonal()
    first, second = np.triu_indices(count, 1)
    # Half a row keeps a class that is answered but never given from being impossible.
    shares = (sizes + 0.5) / (sizes + 0.5).sum()
    usual = np.outer(errors, shares) / (1 - shares[:, None])
    mixed, expected = (matrix + matrix.T)[first, second], (usual + usual.T)[first, second]
    both = errors[first] + errors[second]
    chances = stats.binom.sf(mixed - 1, both, expected / np.maximum(both, 1))
    pairs = np.flatnonzero((chances <= FALSE_ALARMS / len(chances)) & (mixed > 2))
    rows = sizes[first] + sizes[second]
    tests = {
        (first[pair], second[pair]): Excess(int(mixed[pair]), int(rows[pair]), expected[pair], chances[pair])
        for pair in pairs
    }
    worst = sorted(tests, key=lambda pair: -tests[pair].extra)[:MOST_PAIRS]
    sentence = f"{len(pairs)} pairs of classes are mixed up more than chance allows, in {mixed[pairs].sum()} errors."
    return Findings(
        tuple(_cause(held_out, *pair, tests[pair]) for pair in worst),
        (Measurement("confused_pairs", len(pairs), sentence),) if len(pairs) > MOST_PAIRS else (),
    )


def _cause(held_out: Scored, first: int, second: int, test: Excess) -> Cause:
    one_way, other_way = (
        np.flatnonzero((held_out.classes == given) & (held_out.predicted == answer))
        for given, answer in ((first, second), (second, first))
    )
    if len(one_way) < len(other_way):
        return _cause(held_out, second, first, test)
    one, other, rows = held_out.model.labels[first], held_out.model.labels[second], np.union1d(one_way, other_way)
    return Cause(
        "confused_classes",
        f"The model mixes up {one!r} and {other!r}: it takes the first for the second {len(one_way):,} times, and the "
        f"second for the first {len(other_way):,} times.",
        test.cautious_extra,
        (one, other),
        f"Read the examples. If you cannot tell {one!r} from {other!r} either, merge the two or sharpen their "
        "definitions. Else add training texts that show the difference.",
        (f"The pair has {test.count:,} errors, and would have {test.expected:.1f} if errors were spread evenly.",),
        held_out.examples(rows),
        tuple(rows.tolist()),
        depth=Depth.SYMPTOM,
    )


CHECK = Check("confused_classes", find)
