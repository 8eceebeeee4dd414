"""What declining to answer below a confidence would trade: declined texts against misrouted ones.

This is the risk-coverage curve of selective classification (Geifman and El-Yaniv, 2017).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.drift import auroc
from trader_jax.checks.findings import Cause
from trader_jax.checks.missing_labels import class_number
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.text_samples import MAX_COMPARED, TextSamples
from trader_jax.checks.topics import MIN_TEXTS, Topic, find_topics
from trader_jax.data.dataset import Dataset, concatenate
from trader_jax.data.groups import joint_resampler
from trader_jax.models.declining import top_probability
from trader_jax.models.model import Ability
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler

MODEL = "model"
REFERENCE = "reference"
# Where no labelled text shows the best threshold, it declines this share of the texts that have a class.
DEFAULT_RATE = 0.05
# A class without training rows is taken for "none of the classes" if the model answers it for so many texts.
MIN_FALLBACK_ANSWERS = 10
_TABLE_RATES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
_CURVE_RATES = tuple(np.linspace(0, 1, 41).tolist())
# Declined texts are compared with up to so many times as many training rows.
_KNOWN_PER_DECLINED = 10


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOutAnswers:
    """All held-out rows, numbered as in `Cause.rows`, with what a rule for declining can go by.

    Attributes:
        data: The rows.
        resampler: Their groups.
        label: The label that means "none of the classes", if one is known.
        own_class: The model's class for that label, if it has one.
        outside: Which rows have that label, or one that the model lacks.
        right: Which rows the model gets right.
        declined: The rows for which it answers that label already.
        confidences: The probability of the likeliest class in scope, by `model` and `reference`, where they have one.
    """

    data: Dataset
    resampler: Resampler
    label: str | None
    own_class: int | None
    outside: Bool[np.ndarray, " rows"]
    right: Bool[np.ndarray, " rows"]
    declined: Bool[np.ndarray, " rows"]
    confidences: dict[str, Float[np.ndarray, " rows"]]

    @classmethod
    def of(cls, inputs: CheckInputs) -> "HeldOutAnswers":
        """A multi-label model gets no confidences, since it declines by giving no label."""
        held_out = inputs.held_out
        parts = [rows for rows in (held_out, inputs.out_of_scope) if rows]
        data = concatenate([rows.data for rows in parts])
        resampler = joint_resampler([rows.data for rows in parts])
        label = inputs.out_of_scope_label or _fallback_label(inputs)
        own_class = class_number(inputs.model, label) if label else None
        outside = np.arange(len(data)) >= len(held_out)
        declined = np.zeros(len(data), bool)
        if own_class is not None:
            outside[: len(held_out)] = held_out.classes == own_class
            declined = np.concatenate([rows.predicted for rows in parts]) == own_class
        right = np.pad(~held_out.wrong, (0, len(data) - len(held_out)))
        probabilities = {}
        if inputs.model.can(Ability.CONFIDENCE) and not inputs.model.multi_label:
            probabilities[MODEL] = np.concatenate([rows.probabilities for rows in parts])
        if inputs.reference and not inputs.model.multi_label:
            probabilities[REFERENCE] = np.concatenate([inputs.reference.on_held_out, inputs.reference.on_out_of_scope])
        confidences = {by: top_probability(each, own_class) for by, each in probabilities.items()}
        return cls(data, resampler, label, own_class, outside, right, declined, confidences)

    @property
    def change(self) -> Int[np.ndarray, " rows"]:
        """What declining each row adds to the number of right rows."""
        return self.outside.astype(int) - self.right

    def declined_below(self, by: str, threshold: float) -> Bool[np.ndarray, " rows"]:
        return self.declined | (self.confidences[by] < threshold)

    def default_threshold(self, by: str) -> float:
        return threshold_for_rate(self.confidences[by][~self.outside], DEFAULT_RATE)


@dataclasses.dataclass(frozen=True)
class TradePoint:
    """The held-out rows under one threshold. Each figure is a share of all rows, unless it says otherwise.

    Attributes:
        threshold: A text is declined where no class has this probability.
        declined: The texts that get no class.
        misrouted: Those that get a wrong class.
        accuracy: Those that get the right class, or are out of scope and declined.
        caught: Where some are labelled out of scope, the share of those that are declined.
        lost: The same for the other texts.
    """

    threshold: float
    declined: float
    misrouted: float
    accuracy: float
    caught: float | None = None
    lost: float | None = None


@dataclasses.dataclass(frozen=True)
class TradeCurve:
    """The trade by one model's confidence, and how well that tells texts in scope from any labelled out of it."""

    by: str
    declined: list[float]
    misrouted: list[float]
    auroc: Interval | None = None


@dataclasses.dataclass(frozen=True)
class DecliningTrade:
    """The model's answers, where those below a confidence are declined.

    Attributes:
        by: Whose confidence the table goes by: `model` or `reference`.
        out_of_scope: How many held-out rows are labelled so.
        is_best: Whether `chosen` is the most accurate threshold, and not just that of `DEFAULT_RATE`.
        chosen: The row of the table whose declined texts are grouped into topics.
        table: A few thresholds, from 0 up.
        curves: All thresholds, for each confidence that there is.
        topics: Those among the declined texts that the training rows have little of.
        compared: How many declined texts were searched for topics.
        label: The label that means "none of the classes", if one is known.
    """

    by: str
    out_of_scope: int
    is_best: bool
    chosen: TradePoint
    table: list[TradePoint]
    curves: list[TradeCurve]
    topics: list[Topic]
    compared: int
    label: str | None = None


def declining_trade(inputs: CheckInputs, causes: Sequence[Cause]) -> DecliningTrade | None:
    """Follows the threshold of the cause `out_of_scope`, if there is one. None where nothing has a confidence."""
    answers = HeldOutAnswers.of(inputs)
    if not answers.confidences or answers.outside.all():
        return None
    rule = next(((each.declined_by, each.threshold) for each in causes if each.declined_by and each.threshold), None)
    first = next(iter(answers.confidences))
    by, threshold = rule or (first, answers.default_threshold(first))
    thresholds = {threshold, *(threshold_for_rate(answers.confidences[by], rate) for rate in _TABLE_RATES)}
    chosen = _point(answers, by, threshold)
    # Of thresholds that decline the same texts, the table keeps the chosen one or else the lowest.
    points = {point.declined: point for point in (_point(answers, by, each) for each in sorted(thresholds)[::-1])}
    points[chosen.declined] = chosen
    is_declined = answers.declined_below(by, threshold)
    declined = answers.data.take(is_declined).sample(MAX_COMPARED, inputs.seed)
    return DecliningTrade(
        by=by,
        out_of_scope=int(answers.outside.sum()),
        is_best=rule is not None,
        chosen=chosen,
        table=[points[share] for share in sorted(points)],
        curves=[_curve(answers, each) for each in answers.confidences],
        topics=declined_topics(inputs, declined, answers.data.take(~is_declined)),
        compared=len(declined),
        label=answers.label,
    )


def declined_topics(inputs: CheckInputs, declined: Dataset, answered: Dataset) -> list[Topic]:
    """Topics that may be missing classes. Without training rows, the `answered` texts show what the model knows."""
    known = answered
    if train := inputs.train:
        label = inputs.out_of_scope_label
        known = train.data.take(train.classes != class_number(inputs.model, label)) if label else train.data
    if len(declined) < MIN_TEXTS or not len(known):
        return []
    known = known.sample(min(MAX_COMPARED, _KNOWN_PER_DECLINED * len(declined)), inputs.seed)
    encoder = inputs.reference.features.vectorizer.encoder if inputs.reference else None
    return find_topics(TextSamples(declined, known, encoder))


def best_threshold(confidence: Float[np.ndarray, " rows"], change: Int[np.ndarray, " rows"]) -> float:
    """The threshold under which the rows' changes add up to most, with as few digits as it needs. 0 declines nothing.

    It never declines every row, since that is no use of a model.

    Example:
        >>> best_threshold(np.array([0.21, 0.34, 0.48, 0.9]), np.array([1, 1, -1, -1]))
        0.4
    """
    values, places = np.unique(confidence, return_inverse=True)
    totals = np.cumsum(np.bincount(places, change))[:-1]
    if not len(totals) or totals.max() <= 0:
        return 0.0
    return _between(*values[totals.argmax() :][:2].tolist())


def threshold_for_rate(confidence: Float[np.ndarray, " rows"], rate: float) -> float:
    """The threshold that declines as many rows as it can within this share of them, and never all.

    Example:
        >>> threshold_for_rate(np.array([0.21, 0.34, 0.48, 0.9]), 0.3)
        0.3
    """
    values = np.sort(confidence)
    lowest_kept = values[min(int(rate * len(values) + 1e-9), len(values) - 1)]
    below = values[values < lowest_kept]
    return _between(float(below[-1]), float(lowest_kept)) if len(below) else 0.0


def _between(below: float, above: float) -> float:
    shortened = (round((below + above) / 2, digits) for digits in range(1, 16))
    return next((each for each in shortened if below < each < above), above)


def _fallback_label(inputs: CheckInputs) -> str | None:
    """The one class that the model often answers though no training row has it, as a chatbot's fallback is."""
    if not inputs.train or inputs.model.multi_label:
        return None
    is_answered = inputs.held_out.predicts_label.sum(axis=0) >= MIN_FALLBACK_ANSWERS
    untrained = np.flatnonzero(is_answered & ~inputs.train.has_label.any(axis=0))
    return inputs.model.labels[untrained[0]] if len(untrained) == 1 else None


def _point(answers: HeldOutAnswers, by: str, threshold: float) -> TradePoint:
    declined = answers.declined_below(by, threshold)
    outside = answers.outside
    point = TradePoint(
        threshold,
        declined=float(declined.mean()),
        misrouted=float((~declined & ~answers.right).mean()),
        accuracy=float(np.where(declined, outside, answers.right).mean()),
    )
    if not outside.any():
        return point
    return dataclasses.replace(point, caught=float(declined[outside].mean()), lost=float(declined[~outside].mean()))


def _curve(answers: HeldOutAnswers, by: str) -> TradeCurve:
    thresholds = sorted({threshold_for_rate(answers.confidences[by], rate) for rate in _CURVE_RATES})
    points = [_point(answers, by, threshold) for threshold in thresholds]
    confidence = np.where(answers.declined, -1, answers.confidences[by])
    return TradeCurve(
        by,
        [round(point.declined, 4) for point in points],
        [round(point.misrouted, 4) for point in points],
        auroc(confidence, ~answers.outside, answers.resampler) if answers.outside.any() else None,
    )
