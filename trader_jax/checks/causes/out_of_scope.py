"""Held-out texts that belong to no class of the model: by their label, or because training has nothing like them."""

import collections
import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.declining import MODEL, HeldOutAnswers, best_threshold
from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.forecast import forecast_gain, predicted_gain
from trader_jax.checks.missing_labels import label_names, missing_labels
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, answers_differ
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, sign_test
from trader_jax.errors import quoted
from trader_jax.models.model import NO_LABEL
from trader_jax.reference.neighbours import novelty
from trader_jax.stats.intervals import Interval

KIND = "out_of_scope"
FOLDS = 5
# A text is unfamiliar if it is further from the training rows than this share of them are from each other.
UNFAMILIAR = 0.95
# The held-out rows come from elsewhere only if surely twice as many are unfamiliar as chance would have it.
MIN_UNFAMILIAR_SHARE = 2 * (1 - UNFAMILIAR)
# Fewer training rows do not show where their own furthest twentieth begins.
MIN_TRAINING_ROWS = 200
# The share of unfamiliar texts is first measured on so many, since the search for neighbours is slow.
SAMPLED_ROWS = 1000
# New rows are tried on the reference, so the user's model is expected to gain less, and by an uncertain amount.
STAND_IN_SHRINK = 0.7
STAND_IN_DOUBT = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class Declining:
    """A rule that gives no answer where the confidence of the model or the reference is under a threshold.

    Attributes:
        by: `model` or `reference`.
        threshold: The best one on all rows.
        right: Which rows are right under a threshold that was chosen on the other folds.
        gain: The forecast from those.
    """

    by: str
    threshold: float
    right: Bool[np.ndarray, " rows"]
    gain: Interval


@register_check(KIND, order=5, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """The forecast is a fraction of all held-out rows, those with a label that the model lacks included."""
    answers = HeldOutAnswers.of(inputs)
    cause = _by_label(inputs, answers) if answers.outside.any() else _by_novelty(inputs)
    return CheckResult((cause,) if cause else ())


def _by_label(inputs: CheckInputs, answers: HeldOutAnswers) -> Cause | None:
    held_out = inputs.held_out
    lacking = inputs.out_of_scope
    errors = np.flatnonzero(answers.outside & ~answers.right)
    if not len(errors):
        return None
    rule = _best_rule(answers, inputs.seed)

    if lacking:
        names = missing_labels(inputs.model, lacking.data)
        summary = (
            f"{len(lacking):,} of {len(answers.data):,} held-out texts have a label that the model lacks "
            f"({quoted(names)}), so it cannot get them right."
        )
        surest = np.argsort(-lacking.probabilities.max(axis=1), kind="stable")[:MAX_EXAMPLES]
        examples = tuple(lacking.example(row) for row in surest.tolist())
        evidence = _usual_answer(inputs)
    elif rule:
        names = label_names(answers.data.take(answers.outside))
        summary = (
            f"The model puts {len(errors):,} of {answers.outside.sum():,} texts labelled {quoted(names)} into a class."
        )
        examples = held_out.examples(errors)
        evidence = []
    else:
        # The model has a class for such texts, and no threshold does better than that class does.
        return None

    cause = Cause(
        kind=KIND,
        summary=summary,
        errors=float(len(errors)),
        items=tuple(names),
        remedy=_label_remedy(answers, names, rule),
        evidence=(*_rule_evidence(answers, rule), *evidence),
        examples=examples,
        rows=tuple(errors.tolist()),
        priority=Priority.INPUT,
    )
    if rule is None:
        return cause
    return dataclasses.replace(cause, threshold=rule.threshold, declined_by=rule.by).with_forecast(rule.gain)


def _best_rule(answers: HeldOutAnswers, seed: int) -> Declining | None:
    """The model's own confidence, unless the reference's is clearly better. None if declining gains nothing."""
    if not answers.confidences:
        return None
    folds = answers.resampler.folds(answers.outside, FOLDS, seed)
    best, *others = (_cross_validated(answers, by, folds) for by in answers.confidences)
    for other in others:
        # A second model is more to deploy, so it has to win by more than luck.
        if answers.resampler.accuracy_gain(best.right, other.right).low > 0 or not _gains(answers, best):
            best = other
    return best if _gains(answers, best) else None


def _gains(answers: HeldOutAnswers, rule: Declining) -> bool:
    wins = int((rule.right & ~answers.right).sum())
    losses = int((answers.right & ~rule.right).sum())
    return rule.threshold > 0 and sign_test(wins, losses) <= FALSE_ALARM_RATE


def _cross_validated(answers: HeldOutAnswers, by: str, folds: Int[np.ndarray, " rows"]) -> Declining:
    confidence = answers.confidences[by]
    change = answers.change
    right_after = answers.right.copy()
    for fold in np.unique(folds):
        scored = folds == fold
        declined = scored & (confidence < best_threshold(confidence[~scored], change[~scored]))
        right_after[declined] = answers.outside[declined]
    gain = predicted_gain(answers.resampler, answers.right, right_after)
    return Declining(by, best_threshold(confidence, change), right_after, gain)


def _label_remedy(answers: HeldOutAnswers, names: list[str], rule: Declining | None) -> str:
    if rule is None:
        return f"Add training rows with the label {quoted(names)}, and train again."
    judge = "the model" if rule.by == MODEL else "the reference model (result.reference in Python)"
    label = answers.label or (names[0] if len(names) == 1 else None)
    action = f"Answer {label!r}" if label else "Decline to answer"
    classes = "no class" if answers.own_class is None else "no other class"
    remedy = f"{action} where {judge} gives {classes} a probability of {rule.threshold} or more."
    if answers.label:
        return remedy
    return f"{remedy} If these texts are a class of their own, add training rows for it."


def _rule_evidence(answers: HeldOutAnswers, rule: Declining | None) -> list[str]:
    if rule is None:
        return ["No threshold of confidence was shown to gain more than it loses."] if answers.confidences else []
    declined = answers.declined_below(rule.by, rule.threshold)
    outside = answers.outside
    right = answers.right
    return [
        f"The threshold declines {(declined & outside).sum():,} of these {outside.sum():,} texts, and "
        f"{(declined & right & ~outside).sum():,} of the {(right & ~outside).sum():,} others that are right now.",
        f"With thresholds chosen on other folds, accuracy goes from {right.mean():.1%} to {rule.right.mean():.1%}, "
        f"where a declined text of this kind counts as right. Declining every text would score {outside.mean():.1%}.",
    ]


def _usual_answer(inputs: CheckInputs) -> list[str]:
    """Points out a missing label that may be one of the model's classes under another name."""
    lacking = inputs.out_of_scope
    assert lacking
    if inputs.model.multi_label or inputs.out_of_scope_label:
        return []
    answer, count = collections.Counter(lacking.predicted.tolist()).most_common(1)[0]
    if answer == NO_LABEL or count <= len(lacking) / 2 or inputs.held_out.has_label[:, answer].any():
        return []
    return [
        f"The model answers {inputs.model.labels[answer]!r} for {count:,} of them, and no held-out row has that label. "
        "If it is the same class under another name, say so with --labels."
    ]


def _by_novelty(inputs: CheckInputs) -> Cause | None:
    """Needs three findings: too many unfamiliar texts, more errors on them, and a gain from training on some."""
    reference = inputs.reference
    held_out = inputs.held_out
    if not reference or not reference.saw_training_rows or len(reference.train_rows) < MIN_TRAINING_ROWS:
        return None
    unfamiliar = _unfamiliar_rows(inputs, reference)
    if unfamiliar is None:
        return None

    # The reference's errors on its own training rows are a control even where every held-out row is unfamiliar.
    assert inputs.train and reference.on_train is not None
    wrong_in_training = answers_differ(reference.decide(reference.on_train), inputs.train.classes)
    wrong = np.concatenate([reference.held_out_wrong[unfamiliar], wrong_in_training])
    is_held_out = np.arange(len(wrong)) < unfamiliar.sum()
    effect = held_out.resampler.take(unfamiliar).design_effect(reference.held_out_wrong[unfamiliar])
    harder = compare_rates(wrong, is_held_out, design_effect=effect)
    if harder.p > FALSE_ALARM_RATE:
        return None

    right_before = ~reference.held_out_wrong
    right_after = _right_with_examples(inputs, reference, unfamiliar)
    if held_out.resampler.accuracy_gain(right_before, right_after).low <= 0:
        return None

    errors = np.flatnonzero(unfamiliar & held_out.wrong)
    extra = harder.extra if unfamiliar.all() else compare_rates(held_out.wrong, unfamiliar, held_out.strata).extra
    if min(extra, len(errors)) < 1:
        return None
    count = int(unfamiliar.sum())
    cause = Cause(
        kind=KIND,
        summary=f"{count:,} of {len(held_out):,} held-out texts are unlike any training text, and the model gets "
        f"{len(errors) / count:.0%} of them wrong.",
        errors=min(extra, len(errors)),
        items=("unlike the training texts",),
        remedy=f"Label about {count // 2:,} more texts from the source of these, and add them to the training rows.",
        evidence=(
            f"They are further from the training texts than {UNFAMILIAR:.0%} of those are from each other.",
            f"The reference model also gets {harder.against('the training rows, each left out in turn')} wrong.",
            f"Trained on half of them too, it gets {right_after[unfamiliar].mean():.0%} of the other half right, "
            f"against {right_before[unfamiliar].mean():.0%} without.",
        ),
        examples=held_out.examples(errors),
        rows=tuple(errors[np.argsort(right_before[errors], kind="stable")].tolist()),
        # Misspellings, unknown words and a named source also make texts unfamiliar, and say more.
        priority=Priority.GENERAL,
    )
    gain = forecast_gain(inputs, right_before, right_after, shrink=STAND_IN_SHRINK, doubt=STAND_IN_DOUBT)
    return cause.with_forecast(gain)


def _unfamiliar_rows(inputs: CheckInputs, reference: ReferenceFit) -> Bool[np.ndarray, " rows"] | None:
    """None unless there are clearly more of them than rows like the training rows would have."""
    rows = reference.held_out_rows
    sample = np.sort(inputs.random().permutation(len(rows))[:SAMPLED_ROWS])
    unfamiliar = novelty(reference.model, rows[sample]) > UNFAMILIAR
    if inputs.held_out.resampler.take(sample).proportion(unfamiliar).low <= MIN_UNFAMILIAR_SHARE:
        return None
    return unfamiliar if len(sample) == len(rows) else novelty(reference.model, rows) > UNFAMILIAR


def _right_with_examples(
    inputs: CheckInputs, reference: ReferenceFit, unfamiliar: Bool[np.ndarray, " rows"]
) -> Bool[np.ndarray, " rows"]:
    """Which held-out rows the reference gets right if it also trains on the unfamiliar rows of the other half."""
    held_out = inputs.held_out
    halves = held_out.resampler.folds(unfamiliar, 2, inputs.seed)
    right = np.zeros(len(held_out), bool)
    for half in (0, 1):
        scored = halves == half
        added = unfamiliar & ~scored
        rows = np.concatenate([reference.model.rows, reference.held_out_rows[added]])
        labels = np.concatenate([reference.model.labels, held_out.classes[added]])
        probabilities = reference.model.refit(rows, labels).probabilities(reference.held_out_rows[scored])
        right[scored] = ~answers_differ(reference.decide(probabilities), held_out.classes[scored])
    return right
