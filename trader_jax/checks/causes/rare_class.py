"""Classes that the model neglects."""

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates
from trader_jax.checks.symptoms import AFTER_GENERAL_CAUSES, is_symptom
from trader_jax.checks.trials import RETRAINING_DOUBT, try_favouring
from trader_jax.errors import counted, quoted
from trader_jax.models.model import Ability

# A class is rare below this share of the size of the class that a typical row is in. Milder imbalance is the rule.
RARE = 0.4
# Label shift: a class is short of rows if its share of the training rows is below this much of its share of the
# held-out ones. That is far more than two random splits differ by, except in classes of a few rows.
SCARCER = 0.6


def rare_classes(sizes: Int[np.ndarray, " classes"]) -> Bool[np.ndarray, " classes"]:
    return sizes < RARE * np.quantile(sizes, 0.5, weights=sizes + 1e-9, method="inverted_cdf")


@register_check("rare_class", order=AFTER_GENERAL_CAUSES, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares each rare class's misses with those of the common classes, and tries answering it more readily."""
    held_out = inputs.held_out
    labels = inputs.model.labels
    sizes = (inputs.train or held_out).has_label.sum(axis=0)
    present = held_out.has_label.sum(axis=0)
    rare = rare_classes(sizes)
    if inputs.train:
        is_largest = sizes == sizes.max()
        rare |= ~is_largest & (sizes / len(inputs.train) < SCARCER * present / len(held_out))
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
    extra = min(sum(tests[label].extra for label in neglected), len(errors))
    if is_symptom(inputs, np.asarray(held_out.has_label[:, neglected].any(axis=1)), extra, None):
        return CheckResult()

    split = "training" if inputs.train else "held-out"
    evidence = [
        f"{labels[label]!r} has {sizes[label] / sizes.sum():.1%} of the {split} labels ({sizes[label]:,}). "
        f"The model misses {tests[label].against('the common classes')}."
        for label in neglected
    ]
    can_be_tried = inputs.model.can(Ability.PROBABILITIES)
    factor, right = try_favouring(inputs, neglected) if can_be_tried else (1.0, ~held_out.wrong)
    fixed = right & held_out.wrong
    broken = ~right & ~held_out.wrong
    forecast = forecast_gain(inputs, ~held_out.wrong, right, doubt=RETRAINING_DOUBT)
    remedy = f"Label more texts of {quoted(names, 3)}."
    if forecast.value > 0:
        evidence.append(
            f"Answering {'them' if names[1:] else 'it'} more readily, by a factor chosen on other held-out rows, fixes "
            f"{counted(fixed.sum(), 'answer')} and breaks {broken.sum():,}."
        )
        remedy = f"Multiply the odds of {quoted(names, 3)} by {factor:.1f} before you pick the answer, or "
        remedy += f"{_reweighting(inputs)}. Labelling more such texts would help further."
    elif can_be_tried:
        remedy += (
            " Giving more weight to those that you have would find more of them, but gained no accuracy in a trial."
        )
    adjective = "rare" if rare_classes(sizes)[neglected].all() else "under-represented"
    cause = Cause(
        "rare_class",
        f"The model neglects the {adjective} {'classes' if names[1:] else 'class'} {quoted(names, 5)}: it finds "
        f"{worst.size - worst.count:,} of the {worst.size:,} held-out texts of {names[0]!r}.",
        extra,
        tuple(names),
        remedy,
        tuple(evidence),
        held_out.examples(errors),
        tuple(errors[np.argsort(~fixed[errors], kind="stable")].tolist()),
        priority=Priority.CLASS_WIDE,
    )
    return CheckResult((cause.with_forecast(forecast if forecast.value > 0 else None),))


def _reweighting(inputs: CheckInputs) -> str:
    if model_kind(inputs.model) == "estimator":
        return "fit again with a larger class_weight or sample_weight for those rows"
    return "repeat those rows in the training data"
