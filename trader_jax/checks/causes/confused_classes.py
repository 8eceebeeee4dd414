"""Pairs of classes that the model mixes up."""

import numpy as np
from scipy import stats

from trader_jax.checks.findings import Cause, CheckResult, Measurement, Priority
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, RateComparison
from trader_jax.stats.scores import confusion

MAX_PAIRS = 5


@register_check("confused_classes", order=30)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares each pair's errors with those that it would have if each class's errors went to all others by size."""
    held_out = inputs.held_out
    count = len(inputs.model.labels)
    if count < 3:
        return CheckResult(skipped="With two classes, every error mixes up the same pair.")
    matrix = confusion(held_out.classes, held_out.predicted, count)
    sizes = matrix.sum(axis=1)
    errors = matrix.sum(axis=1) - matrix.diagonal()
    first, second = np.triu_indices(count, 1)
    # Half a row keeps a class that is answered but never given from being impossible.
    shares = (sizes + 0.5) / (sizes + 0.5).sum()
    usual = np.outer(errors, shares) / (1 - shares[:, None])
    mixed = (matrix + matrix.T)[first, second]
    expected = (usual + usual.T)[first, second]
    both = errors[first] + errors[second]
    p_values = stats.binom.sf(mixed - 1, both, expected / np.maximum(both, 1))
    pairs = np.flatnonzero((p_values <= FALSE_ALARM_RATE / len(p_values)) & (mixed > 2))
    rows = sizes[first] + sizes[second]
    tests = {
        (first[pair], second[pair]): RateComparison(int(mixed[pair]), int(rows[pair]), expected[pair], p_values[pair])
        for pair in pairs
    }
    worst = sorted(tests, key=lambda pair: -tests[pair].extra)[:MAX_PAIRS]
    sentence = f"{len(pairs)} pairs of classes are mixed up more than chance allows, in {mixed[pairs].sum()} errors."
    return CheckResult(
        tuple(_cause(held_out, *pair, tests[pair]) for pair in worst),
        (Measurement("confused_pairs", len(pairs), sentence),) if len(pairs) > MAX_PAIRS else (),
    )


def _cause(held_out: ScoredRows, first: int, second: int, test: RateComparison) -> Cause:
    one_way, other_way = (
        np.flatnonzero((held_out.classes == given) & (held_out.predicted == answer))
        for given, answer in ((first, second), (second, first))
    )
    if len(one_way) < len(other_way):
        return _cause(held_out, second, first, test)
    one = held_out.model.labels[first]
    other = held_out.model.labels[second]
    rows = np.union1d(one_way, other_way)
    return Cause(
        "confused_classes",
        f"The model mixes up {one!r} and {other!r}: it takes the first for the second {len(one_way):,} times, and the "
        f"second for the first {len(other_way):,} times.",
        test.conservative_extra,
        (one, other),
        f"Read the examples. If you cannot tell {one!r} from {other!r} either, merge the two or sharpen their "
        "definitions. Otherwise add training texts that show the difference.",
        (f"The pair has {test.count:,} errors, and would have {test.expected:.1f} if errors were spread evenly.",),
        held_out.examples(rows),
        tuple(rows.tolist()),
        priority=Priority.SYMPTOM,
    )
