"""What a check reports of its reference model, and that model as the user gets it."""

import dataclasses

import numpy as np

from trader_jax.checks.analysis import ErrorAnalysis
from trader_jax.checks.registry import CheckInputs
from trader_jax.data.record import SplitRecord
from trader_jax.models.model import Model
from trader_jax.reference.classifier import ReferenceClassifier
from trader_jax.reference.learning_curve import learning_curve


@dataclasses.dataclass(frozen=True)
class ReferenceScores:
    """The reference model on the rows that the checked model was scored on.

    Attributes:
        accuracy: The share of them that it gets right. With several labels, a row is right if all are.
        low: The lower end of its 95% interval.
        high: The upper end.
        encoder: The name of its encoder, or None if it had only n-grams.
        saw_training_rows: If not, it learned from the held-out rows, each of which was left out for its own answer.
    """

    accuracy: float
    low: float
    high: float
    encoder: str | None
    saw_training_rows: bool


@dataclasses.dataclass(frozen=True)
class CurvePoint:
    """The reference model's accuracy on rows that it lacks, after learning from so many."""

    rows: int
    accuracy: float


@dataclasses.dataclass(frozen=True)
class MoreData:
    """The accuracy that twice the training rows would add to the reference model, with a 95% interval.

    All three are None where no forecast can be made. `curve` has the measurements behind them.
    """

    gain: float | None
    low: float | None
    high: float | None
    curve: tuple[CurvePoint, ...] | None = None


NO_FORECAST = MoreData(None, None, None)


def reference_scores(analysis: ErrorAnalysis) -> ReferenceScores | None:
    """Rows whose label the model lacks count as wrong here too."""
    reference = analysis.inputs.reference
    if reference is None:
        return None
    right = np.zeros(len(analysis.examined), bool)
    right[: len(reference.held_out_rows)] = ~reference.held_out_wrong
    accuracy = analysis.examined.resampler.proportion(right)
    return ReferenceScores(*accuracy, reference.encoder_name, reference.saw_training_rows)


def forecast_more_data(inputs: CheckInputs) -> MoreData:
    """There is none without training rows, or with too few to draw a learning curve through."""
    reference = inputs.reference
    curve = learning_curve(reference.model) if reference and reference.saw_training_rows else None
    if reference is None or curve is None:
        return NO_FORECAST
    rows = len(reference.model.rows)
    points = (CurvePoint(rows // 4, curve.with_quarter), CurvePoint(rows, curve.with_all))
    gain, low, high = (inputs.share_in_scope * float(value) for value in curve.gain)
    return MoreData(gain, low, high, points)


def as_model(inputs: CheckInputs) -> Model | None:
    """The reference as a model of any texts, with the labels of the checked one."""
    reference = inputs.reference
    if reference is None:
        return None
    fitted = inputs.train if inputs.train and reference.saw_training_rows else inputs.held_out
    record = SplitRecord(frozenset(fitted.data.keys.ravel().tolist()))
    return ReferenceClassifier.of(reference.model, inputs.model.labels, record)
