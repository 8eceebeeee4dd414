"""Classes that the model neglects."""

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates
from trader_jax.errors import quoted

# A class is rare below this share of the size of the class that a typical row is in.
RARE = 0.4
# It also counts as rare if its share of the training rows is below this much of its share of the held-out ones.
SCARCER = 0.6


def rare_classes(sizes: Int[np.ndarray, " classes"]) -> Bool[np.ndarray, " classes"]:
    return sizes < RARE * np.quantile(sizes, 0.5, weights=sizes + 1e-9, method="inverted_cdf")


@register_check("rare_class", order=20, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares each rare class's misses with those of the common classes."""
    held_out = inputs.held_out
    labels = inputs.model.labels
    sizes = (inputs.train or held_out).has_label.sum(axis=0)
    present = held_out.has_label.sum(axis=0)
    rare = rare_classes(sizes)
    if inputs.train:
        rare |= sizes / len(inputs.train) < SCARCER * present / len(held_out)
    else:
        # What the model was trained on is unknown, but a class that it seldom answers was probably rare there.
        rare |= held_out.predicts_label.sum(axis=0) < present / 2
    rows, given = np.nonzero(held_out.has_label)
    missed = ~held_out.predicts_label[rows, given]
    candidates = np.flatnonzero(rare & (present > 0)).tolist()
    tests = {}
    for label in candidates:
        compared = (given == label) | ~rare[given]
        effect = held_out.design_effect(held_out.has_label[:, label])
        tests[label] = compare_rates(missed[compared], given[compared] == label, design_effect=effect)
    neglected = [label for label in candidates if tests[label].p <= FALSE_ALARM_RATE / 2 / len(candidates)]
    # Many small classes may each have too few held-out rows to tell, and still fail as a group.
    effect = held_out.design_effect(np.asarray(held_out.has_label[:, rare].any(axis=1)))
    if not neglected and compare_rates(missed, rare[given], design_effect=effect).p <= FALSE_ALARM_RATE / 2:
        neglected = [label for label in candidates if tests[label].extra > 0]
    if not neglected:
        return CheckResult()
    neglected.sort(key=lambda label: -tests[label].extra)
    names = [labels[label] for label in neglected]
    worst = tests[neglected[0]]
    errors = np.unique(rows[missed & np.isin(given, neglected)])
    split = "training" if inputs.train else "held-out"
    cause = Cause(
        "rare_class",
        f"The model neglects the rare {'classes' if names[1:] else 'class'} {quoted(names, 5)}: it finds only "
        f"{worst.size - worst.count:,} of the {worst.size:,} held-out texts of {names[0]!r}.",
        min(sum(tests[label].extra for label in neglected), len(errors)),
        tuple(names),
        f"Label more texts of {quoted(names, 3)}, or repeat those that you have in the training data.",
        tuple(
            f"{labels[label]!r} has {sizes[label] / sizes.sum():.1%} of the {split} labels ({sizes[label]:,}). "
            f"The model misses {tests[label].against('the common classes')}."
            for label in neglected
        ),
        held_out.examples(errors),
        tuple(errors.tolist()),
        priority=Priority.CLASS_WIDE,
    )
    return CheckResult((cause,))
