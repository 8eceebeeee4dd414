"""Pairs of classes that the model mixes up, and that the reference model does not tell apart either."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from trader_jax.checks.findings import Cause, CheckResult, Measurement, Priority
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.reference_fit import MIN_ROWS, ReferenceFit
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, RateComparison
from trader_jax.errors import counted
from trader_jax.stats.intervals import Interval
from trader_jax.stats.scores import confusion

Pair = tuple[int, int]

# Each pair is a cause of its own, and more would bury the other causes.
MAX_PAIRS = 5
# Two errors can be one mislabelled text and its copy.
MIN_ERRORS = 3
# The reference tells two classes apart if it has at most this share of the model's errors between them. Most of those
# errors are then the model's fault, and not the classes'.
TOLD_APART = 0.5
# Merging is advised only if the reference, choosing between the two alone, errs half as often as a coin would.
MERGE_ERROR_RATE = 0.25
# Learning curves flatten, so the next doubling of the rows is taken to gain this share of what the last one did.
NEXT_DOUBLING = 0.75
# The trial is made on the reference and not on the user's model, whose gain may differ by this share of it.
STAND_IN_DOUBT = 0.5


@register_check("confused_classes", order=30)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares each pair's errors with those that it would have if each class's errors went to all others by size."""
    held_out = inputs.held_out
    count = len(inputs.model.labels)
    if count < 3:
        return CheckResult(skipped="With two classes, every error mixes up the same pair.")
    matrix = confusion(held_out.classes, held_out.predicted, count)
    tests = _mixed_up_pairs(matrix)
    if inputs.class_order is not None:
        tests = {pair: test for pair, test in tests.items() if _breaks_the_scale(matrix, inputs.class_order, pair)}

    measurements = []
    if reference := inputs.reference:
        apart = [pair for pair, test in tests.items() if _tells_apart(reference, pair, test.count)]
        errors = sum(tests.pop(pair).count for pair in apart)
        if apart:
            sentence = (
                f"Pairs of classes that the model mixes up and the reference model tells apart: {len(apart)}, with "
                f"{errors:,} errors. These classes need no change."
            )
            measurements.append(Measurement("pairs_told_apart", len(apart), sentence))
    if len(tests) > MAX_PAIRS:
        errors = sum(test.count for test in tests.values())
        sentence = f"{len(tests)} pairs of classes are mixed up more than chance allows, in {errors:,} errors."
        measurements.append(Measurement("confused_pairs", len(tests), sentence))

    worst = sorted(tests, key=lambda pair: -tests[pair].extra)[:MAX_PAIRS]
    forecasts = _gains_from_more_texts(inputs, worst)
    causes = [_cause(inputs, pair, tests[pair]).with_forecast(forecasts.get(pair)) for pair in worst]
    return CheckResult(tuple(causes), tuple(measurements))


def _mixed_up_pairs(matrix: Int[np.ndarray, "classes classes"]) -> dict[Pair, RateComparison]:
    """The pairs with more errors than chance allows. In each, the first is taken for the second more often."""
    sizes = matrix.sum(axis=1)
    errors = sizes - matrix.diagonal()
    first, second = np.triu_indices(len(matrix), 1)
    # Half a row keeps a class that is answered but never given from being impossible.
    shares = (sizes + 0.5) / (sizes + 0.5).sum()
    usual = np.outer(errors, shares) / (1 - shares[:, None])
    mixed = (matrix + matrix.T)[first, second]
    expected = (usual + usual.T)[first, second]
    both = errors[first] + errors[second]
    p_values = stats.binom.sf(mixed - 1, both, expected / np.maximum(both, 1))
    tests = {}
    for index in np.flatnonzero((p_values <= FALSE_ALARM_RATE / len(p_values)) & (mixed >= MIN_ERRORS)):
        one = int(first[index])
        other = int(second[index])
        pair = (one, other) if matrix[one, other] >= matrix[other, one] else (other, one)
        tests[pair] = RateComparison(
            int(mixed[index]), int(sizes[one] + sizes[other]), expected[index], p_values[index]
        )
    return tests


def _breaks_the_scale(
    matrix: Int[np.ndarray, "classes classes"], order: Int[np.ndarray, " classes"], pair: Pair
) -> bool:
    """Whether the first is taken for the second more often than for any class between them.

    On a scale, errors thin out with distance, so it is no finding that near classes are mixed up most.
    """
    given, answer = pair
    low, high = sorted((order[given], order[answer]))
    between = (low < order) & (order < high)
    answered = np.maximum(matrix.sum(axis=0), 1)
    # A common answer is also a common wrong answer, so the counts are taken as shares of each answer.
    shares = matrix[given] / answered
    return bool(between.any() and shares[answer] > shares[between].max())


def _mixes_up(
    classes: Int[np.ndarray, " rows"], answers: Int[np.ndarray, " rows"], pair: Pair
) -> Bool[np.ndarray, " rows"]:
    return np.isin(classes, pair) & np.isin(answers, pair) & (classes != answers)


def _right_between(
    classes: Int[np.ndarray, " rows"], probabilities: Float[np.ndarray, "rows labels"], pair: Pair
) -> Bool[np.ndarray, " rows"]:
    """Which of the pair's rows are answered rightly if only its two classes can be chosen."""
    first, second = pair
    return classes == np.where(probabilities[:, first] >= probabilities[:, second], first, second)


def _tells_apart(reference: ReferenceFit, pair: Pair, model_errors: int) -> bool:
    errors = _mixes_up(reference.held_out_classes, reference.held_out_decisions, pair).sum()
    return bool(errors <= TOLD_APART * model_errors)


def _times(count: int) -> str:
    return {0: "never", 1: "once"}.get(count, counted(count, "time"))


def _may_merge(inputs: CheckInputs, pair: Pair) -> bool:
    reference = inputs.reference
    # Fitted on the few held-out rows alone, the reference mixes up classes that more rows would separate.
    if reference is None or not reference.saw_training_rows or inputs.class_order is not None:
        return False
    # Adjacent numbers may be neighbours on a scale that these rows were too few to show.
    names = [inputs.model.labels[label] for label in pair]
    if all(name.isdecimal() for name in names) and abs(int(names[0]) - int(names[1])) == 1:
        return False
    classes = inputs.held_out.classes
    wrong = np.isin(classes, pair) & ~_right_between(classes, reference.on_held_out, pair)
    return bool(wrong.sum() >= MERGE_ERROR_RATE * np.isin(classes, pair).sum())


def _gains_from_more_texts(inputs: CheckInputs, pairs: list[Pair]) -> dict[Pair, Interval]:
    """Forecasts twice the training texts of each pair, from what the reference loses with half of them."""
    reference = inputs.reference
    if not (pairs and inputs.train and reference and reference.saw_training_rows):
        return {}
    kept = np.ones(len(inputs.train), bool)
    random = inputs.random()
    for label in np.unique(pairs):
        rows = random.permutation(np.flatnonzero(inputs.train.classes == label))
        kept[rows[: len(rows) // 2]] = False
    if kept.sum() < MIN_ROWS:
        return {}
    # One refit serves all pairs. Each is scored between its own two classes, which have both been halved.
    with_half = reference.model.refit(reference.train_rows[kept]).probabilities(reference.held_out_rows)
    classes = inputs.held_out.classes
    forecasts = {}
    for pair in pairs:
        before = _right_between(classes, with_half, pair)
        after = _right_between(classes, reference.on_held_out, pair)
        forecasts[pair] = forecast_gain(inputs, before, after, shrink=NEXT_DOUBLING, doubt=STAND_IN_DOUBT)
    return forecasts


def _cause(inputs: CheckInputs, pair: Pair, test: RateComparison) -> Cause:
    held_out = inputs.held_out
    one, other = (inputs.model.labels[label] for label in pair)
    mixed = _mixes_up(held_out.classes, held_out.predicted, pair)
    one_way = int((mixed & (held_out.classes == pair[0])).sum())
    evidence = [
        f"The pair has {test.count:,} errors, and would have {test.expected:.1f} if errors were spread evenly. Only "
        "the excess is counted for this cause."
    ]
    if reference := inputs.reference:
        reference_errors = _mixes_up(held_out.classes, reference.held_out_decisions, pair).sum()
        evidence.append(f"The reference model mixes up the two in {counted(reference_errors, 'text')}.")
        # An error that the reference avoids is not the fault of the classes.
        mixed &= reference.held_out_wrong

    remedy = "Check that the two are labelled by one clear rule, and double their training texts."
    if _may_merge(inputs, pair):
        remedy += " If you cannot tell the examples apart either, merge the two."
        evidence.append(
            f"Merging would remove all {test.count:,} errors, but by asking less of the model, so the forecast is for "
            "more texts."
        )
    rows = _most_confident_first(held_out, np.flatnonzero(mixed))
    return Cause(
        "confused_classes",
        f"The model mixes up {one!r} and {other!r}: it takes the first for the second {_times(one_way)}, and "
        f"the second for the first {_times(test.count - one_way)}.",
        min(test.conservative_extra, len(rows)),
        (one, other),
        remedy,
        tuple(evidence),
        held_out.examples(rows),
        tuple(rows.tolist()),
        priority=Priority.SYMPTOM,
    )


def _most_confident_first(held_out: ScoredRows, rows: Int[np.ndarray, " errors"]) -> Int[np.ndarray, " errors"]:
    return rows[np.argsort(-held_out.confidence[rows], kind="stable")]
