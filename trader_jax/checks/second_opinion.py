"""Second opinions on labels, from refits of the reference model that judge each row without its group.

Real mistakes are systematic, so a close fit of the same labels learns them. A smoother fit in which every class weighs
the same resists that. So do rows whose labels can be trusted: see `trusted_opinion.py` and `reviewed_opinion.py`.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.label_noise import (
    Labels,
    Logits,
    NoiseFit,
    Probabilities,
    Sources,
    acceptable_classes,
    counted_transition,
    fit_noise,
    posterior,
)
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.significance import FALSE_ALARM_RATE, sign_test
from trader_jax.reference.kernels import Rows, chunks
from trader_jax.reference.model import ReferenceModel

# The smooth fit has this many times the reference's penalties. It then cannot bend around a cluster of mistakes.
SMOOTHING = 5.0
# The share of wrong labels that is assumed where none can be measured. It sets the scale of the doubts.
ASSUMED_NOISE = 0.1
# Systematic mistakes swell some classes and shrink others, so a size within this factor of the usual one is ignored.
SIZE_TOLERANCE = 1.7
# Which class is mistaken for which can be counted with so many rows for each class on average.
MIN_PATTERN_ROWS_PER_CLASS = 50

# Limits on cost. Tables of rows by classes are made in chunks of this size, and a few weights fitted on one such chunk.
_CHUNK_VALUES = 300_000
_LEAST_CHUNK_ROWS = 500


@dataclasses.dataclass(frozen=True, eq=False)
class Judgement:
    """For each row, the chance that its label is wrong, the likeliest class if it is, and whether that is likelier."""

    doubt: Float[np.ndarray, " rows"]
    rival: Labels
    rival_leads: Bool[np.ndarray, " rows"]

    @classmethod
    def of(cls, truth: Probabilities, given: Labels, order: Int[np.ndarray, " classes"] | None) -> "Judgement":
        """`truth` has each row's chance of each true class."""
        others = np.where(acceptable_classes(given, truth.shape[1], order), 0, truth)
        doubt = np.minimum(others.sum(axis=1, dtype=float), 1)
        return cls(doubt, others.argmax(axis=1), others.max(axis=1) > 1 - doubt)

    def take(self, rows: Rows) -> "Judgement":
        return Judgement(self.doubt[rows], self.rival[rows], self.rival_leads[rows])

    def without_doubt(self, settled: Bool[np.ndarray, " rows"]) -> "Judgement":
        return Judgement(np.where(settled, 0.0, self.doubt), self.rival, self.rival_leads & ~settled)

    @classmethod
    def joined(cls, parts: Sequence["Judgement"]) -> "Judgement":
        return cls(*map(np.concatenate, zip(*map(dataclasses.astuple, parts), strict=True)))


class SecondOpinion:
    """The reference and a smooth, class-balanced refit of it. Rows are numbered as the reference's features are."""

    def __init__(self, inputs: CheckInputs, reference: ReferenceFit):
        self.inputs = inputs
        self.reference = reference
        self.given = np.concatenate([rows.classes for rows in (inputs.train, inputs.held_out) if rows])
        self.reviewed = np.concatenate([rows.data.reviewed for rows in (inputs.train, inputs.held_out) if rows])
        model = reference.model
        self._sizes = np.bincount(model.labels, minlength=model.classes)
        balanced = len(model.rows) / np.count_nonzero(self._sizes) / self._sizes[model.labels]
        self._smooth = model.refit(weights=balanced / SMOOTHING)
        self.chunk_rows = max(_CHUNK_VALUES // model.classes, _LEAST_CHUNK_ROWS)

    def sources(self, rows: Rows) -> Sources:
        """The logits of the smooth fit, and then of the reference."""
        return np.stack([left_out_logits(model, rows) for model in (self._smooth, self.reference.model)], axis=-1)

    def sample(self, rows: Rows) -> Rows:
        """Enough of these rows to fit a few weights on."""
        return np.sort(self.inputs.random().permutation(rows)[: self.chunk_rows])

    def judge(self, rows: Rows, fit: NoiseFit) -> Judgement:
        """For noise that was measured, and that does not depend on the text."""
        return self.in_chunks(rows, lambda part: fit.posterior(self.sources(part), self.given[part]))

    def judge_by_pattern(self, rows: Rows) -> Judgement:
        """For labels whose mistakes, if they have any, follow a pattern. The reference would repeat those.

        The smooth fit is averaged with a fit of its own answers, which moves the borders between classes toward the
        gaps between clusters of texts. More rounds of that drift away from what the labels mean.
        """
        smooth = self._smooth
        sample = self.sample(smooth.rows)
        given = self.given[sample]
        log_sizes = np.log(self._sizes + 0.5)
        log_sizes -= log_sizes[self._sizes > 0].mean()
        bias = np.sign(log_sizes) * np.maximum(np.abs(log_sizes) - np.log(SIZE_TOLERANCE), 0)

        def calibrated(logits: Logits) -> NoiseFit:
            return fit_noise(logits[..., None], given, (ASSUMED_NOISE, ASSUMED_NOISE), bias=bias)

        first = calibrated(left_out_logits(smooth, sample))
        parts = [smooth.rows[chunk] for chunk in chunks(len(smooth.rows), self.chunk_rows)]
        answers = [first.logits(left_out_logits(smooth, part)[..., None]).argmax(axis=1) for part in parts]
        retrained = smooth.refit(labels=np.concatenate(answers))

        def summed(part: Rows) -> Logits:
            return left_out_logits(smooth, part) + left_out_logits(retrained, part)

        fit = calibrated(summed(sample))
        if len(sample) < MIN_PATTERN_ROWS_PER_CLASS * smooth.classes:
            return self.in_chunks(rows, lambda part: fit.posterior(summed(part)[..., None], self.given[part]))
        transition = counted_transition(fit.logits(summed(sample)[..., None]), given, ASSUMED_NOISE)
        return self.in_chunks(
            rows, lambda part: posterior(fit.logits(summed(part)[..., None]), transition[self.given[part]])
        )

    def in_chunks(self, rows: Rows, truth_of: Callable[[Rows], Probabilities]) -> Judgement:
        """Judges rows by each one's chance of each true class. A label that a person has reviewed is not doubted."""
        parts = []
        for chunk in chunks(len(rows), self.chunk_rows):
            parts.append(Judgement.of(truth_of(rows[chunk]), self.given[rows[chunk]], self.inputs.class_order))
        return Judgement.joined(parts).without_doubt(self.reviewed[rows])

    def beats_majority(self) -> bool:
        """Whether the reference is clearly better than always answering the largest class."""
        return is_above_majority(self.reference.model, self.chunk_rows)


def left_out_logits(model: ReferenceModel, rows: Rows) -> Logits:
    """Centred, and without the classes' biases, which a refit inherits from other labels or weights."""
    logits = np.log(model.leave_one_out(rows) + 1e-30) - model.calibration.bias
    return logits - logits.mean(axis=1, keepdims=True)


def is_above_majority(model: ReferenceModel, chunk_rows: int) -> bool:
    parts = [model.leave_one_out(model.rows[chunk]).argmax(axis=1) for chunk in chunks(len(model.rows), chunk_rows)]
    is_right = np.concatenate(parts) == model.labels
    in_majority = model.labels == np.bincount(model.labels).argmax()
    return sign_test((is_right & ~in_majority).sum(), (in_majority & ~is_right).sum()) <= FALSE_ALARM_RATE
