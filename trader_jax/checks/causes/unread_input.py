"""A model of text pairs that answers from one text alone, as a hypothesis-only model of entailment does.

This is overinterpretation of the other text (Gururangan et al., 2018; Poliak et al., 2018). Each text of a pair is
swapped for that of another row. A model that needs the text then falls to chance. One that does not may still change
some answers, but is as often right as before.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks import capacity
from trader_jax.checks.advice import model_kind
from trader_jax.checks.budget import affordable
from trader_jax.checks.editing import MAX_EDITED_TEXTS, sample_rows
from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows, answers_differ
from trader_jax.checks.significance import FALSE_ALARM_RATE, t_test_above_zero
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability

# A text is unread if swapping it costs less than this share of the model's lead over chance,
MAX_LOST_SHARE = 0.25
# and if the rows rule out that it costs this share.
RULED_OUT_SHARE = 0.5
# With fewer pairs than this, that could seldom be ruled out.
MIN_PAIRS = 30
# A model that needs a text shows it on so many pairs, and is spared the others.
FIRST_SWAPS = 100

_SIDES = ("first", "second")


@dataclasses.dataclass(frozen=True, eq=False)
class Swap:
    """Some pairs, with the model's answers before and after text number `side` was replaced by another row's."""

    side: int
    before: ScoredRows
    after: ScoredRows

    @property
    def losses(self) -> Float[np.ndarray, " rows"]:
        """Probabilities show a small effect on fewer rows than right and wrong answers do."""
        before = _agreement(self.before, self.before.probabilities)
        return before - _agreement(self.before, self.after.probabilities)

    def is_harmless(self, leads: Float[np.ndarray, " rows"]) -> bool:
        if self.losses.mean() >= MAX_LOST_SHARE * leads.mean():
            return False
        return t_test_above_zero(RULED_OUT_SHARE * leads - self.losses, self.before.resampler) <= capacity.TRIAL_LEVEL

    def outcome(self) -> str:
        changed = answers_differ(self.before.predicted, self.after.predicted).mean()
        return (
            f"With the {_SIDES[self.side]} text of another pair, {changed:.0%} of {len(self.before):,} answers change, "
            f"and accuracy goes from {1 - self.before.wrong.mean():.1%} to {1 - self.after.wrong.mean():.1%}."
        )


@register_check("unread_input", order=58, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Swaps each text of the held-out pairs in turn. Single texts cost no call of the model."""
    held_out = inputs.held_out
    pairs = np.flatnonzero([PAIR_MARK in text for text in held_out.data.texts])
    if len(pairs) <= len(held_out) / 2:
        return CheckResult()
    if len(pairs) < MIN_PAIRS:
        return CheckResult(skipped=f"This check needs at least {MIN_PAIRS} held-out pairs.")
    if reason := inputs.model.lacks(Ability.NEW_TEXTS):
        return CheckResult(skipped=reason)
    random = inputs.random()
    count = affordable(inputs.model, min(len(pairs), MAX_EDITED_TEXTS), calls_each=2, at_least=MIN_PAIRS)
    sample = held_out.take(sample_rows(pairs, count, random))
    leads = _leads_over_chance(sample)
    if t_test_above_zero(leads, sample.resampler) > FALSE_ALARM_RATE:
        # A model that is no better than chance reads neither text, which other checks explain.
        return CheckResult()
    for side in (0, 1):
        swap = _swap(sample, side, leads, random)
        if swap is not None and swap.is_harmless(leads):
            return _result(inputs, swap)
    return CheckResult()


def _agreement(rows: ScoredRows, probabilities: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, " rows"]:
    """The covariance terms of labels and probabilities. Their mean is zero for a model that ignores its input."""
    return ((rows.has_label - rows.has_label.mean(axis=0)) * probabilities).sum(axis=1)


def _leads_over_chance(rows: ScoredRows) -> Float[np.ndarray, " rows"]:
    """Their mean is how much more probability a row's label gets than it would from the answer for a random row."""
    return _agreement(rows, rows.probabilities - rows.probabilities.mean(axis=0))


def _swap(rows: ScoredRows, side: int, leads: Float[np.ndarray, " rows"], random: np.random.Generator) -> Swap | None:
    """None if all pairs have the same text on this side, or if the first swaps show that the model needs it."""
    pairs = [text.split(PAIR_MARK, 1) for text in rows.data.texts]
    texts = [pair[side] for pair in pairs]
    donors = _donors(np.unique(np.array(texts, object), return_inverse=True)[1], random)
    if donors is None:
        return None
    for pair, donor in zip(pairs, donors, strict=True):
        pair[side] = texts[donor]
    swapped = [PAIR_MARK.join(pair) for pair in pairs]
    first = sample_rows(np.arange(len(rows)), FIRST_SWAPS, random)
    if len(first) < len(rows):
        trial = Swap(side, rows.take(first), rows.rescored(first, [swapped[row] for row in first]))
        if t_test_above_zero(trial.losses - MAX_LOST_SHARE * leads[first], trial.before.resampler) <= FALSE_ALARM_RATE:
            return None
    return Swap(side, rows, rows.rescored(np.arange(len(rows)), swapped))


def _donors(text_numbers: Int[np.ndarray, " rows"], random: np.random.Generator) -> Int[np.ndarray, " rows"] | None:
    """For each row, a random row with another text. Many pairs may share one, as with the aspects of reviews."""
    if not text_numbers.any():
        return None
    return np.array([random.choice(np.flatnonzero(text_numbers != own)) for own in text_numbers])


def _result(inputs: CheckInputs, swap: Swap) -> CheckResult:
    unread = _SIDES[swap.side]
    read = _SIDES[1 - swap.side]
    reference = inputs.reference
    evidence = [swap.outcome()]
    if reference is not None:
        needed, sentence = _reference_needs(inputs, reference, swap.side)
        if not needed:
            # Ignoring a text is no fault where nothing shows that it bears on the label.
            note = f"The model makes no use of the {unread} text of a pair, and the reference finds no use for it."
            return CheckResult(measurements=(Measurement("swapped_accuracy", 1 - swap.after.wrong.mean(), note),))
        evidence.append(sentence)

    remedy = _advice(inputs, read)
    forecast = None
    mended = np.zeros(len(inputs.held_out), bool)
    trial = capacity.reference_trial(inputs, reference) if reference else None
    if trial and trial.gain > 0 and not trial.lowers_label_f1():
        remedy = f"Use the reference model, which reads both texts: in Python it is result.reference. {remedy}"
        evidence.append(f"The reference {trial.outcome()}.")
        forecast = forecast_gain(inputs, trial.right_before, trial.right)
        mended = trial.mended
    rows = capacity.best_supported(inputs, mended)
    cause = Cause(
        "unread_input",
        f"The model answers from the {read} text of a pair alone: it is about as often right when the {unread} text "
        "is swapped for that of another pair.",
        forecast.value * len(inputs.held_out) if forecast else 0.0,
        (f"{unread} text",),
        remedy,
        tuple(evidence),
        inputs.held_out.examples(rows),
        tuple(rows.tolist()),
    )
    return CheckResult((cause.with_forecast(forecast),))


def _reference_needs(inputs: CheckInputs, reference: ReferenceFit, side: int) -> tuple[bool, str]:
    """Whether the reference does worse without this text, and the figures in words. No row answers for itself."""
    one_sided = reference.model.refit(side=1 - side, recalibrate=True)
    rows = inputs.train if inputs.train and reference.saw_training_rows else inputs.held_out
    both = reference.model.leave_one_out()
    one = one_sided.leave_one_out()
    gains = ((one - rows.has_label) ** 2 - (both - rows.has_label) ** 2).sum(axis=1)
    with_both, with_one = (1 - answers_differ(reference.decide(each), rows.classes).mean() for each in (both, one))
    sentence = (
        f"The {_SIDES[side]} text bears on the label: in cross-validation the reference gets {with_both:.1%} right "
        f"with both texts, and {with_one:.1%} without that one."
    )
    return t_test_above_zero(gains, rows.resampler) <= capacity.TRIAL_LEVEL, sentence


def _advice(inputs: CheckInputs, read: str) -> str:
    match model_kind(inputs.model):
        case "ours":
            change = "For a network, fine-tune a pre-trained transformer, which can compare the two texts."
        case "network":
            change = "To keep this network, make sure that its tokenizer is given both texts and cuts neither away."
        case "estimator":
            change = "To keep this pipeline, add features that compare the two texts, such as the words they share."
        case _:
            change = "To keep this function, make sure that it passes both texts to a model that can compare them."
    return f"{change} Add training pairs that share their {read} text and differ in their label."
