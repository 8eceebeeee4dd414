"""Scores a model's rows, runs the checks and ranks the causes. `check`, `repair` and the benchmarks all call this."""

import dataclasses
from collections.abc import Collection

import numpy as np

from trader_jax.checks.copies import NO_COPY, TrainingCopies, find_copies
from trader_jax.checks.findings import Cause, CheckResult, LabelDoubts, Measurement
from trader_jax.checks.ranking import rank_causes
from trader_jax.checks.reference_fit import fit_to_rows
from trader_jax.checks.registry import CheckInputs, run_checks
from trader_jax.checks.rows import ScoredRows
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import ExaminedRows
from trader_jax.models.model import Model
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.runtime.progress import Progress, silent

# `check` and `audit` examine a random sample of this size from a larger training set.
MAX_TRAINING_ROWS = 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    """What the checks found in one model.

    Attributes:
        inputs: The scored rows, and all else that the checks were given.
        results: Each check's own result, under its kind, in the order in which they ran.
        causes: The causes of all checks, worst first, with no error counted twice.
    """

    inputs: CheckInputs
    results: dict[str, CheckResult]
    causes: list[Cause]

    @property
    def measurements(self) -> list[Measurement]:
        return [measurement for result in self.results.values() for measurement in result.measurements]

    @property
    def label_doubts(self) -> list[LabelDoubts]:
        """Those of the training rows, if there are any, and then of the held-out rows. Empty if none were judged."""
        return [doubts for result in self.results.values() for doubts in result.label_doubts]

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each kind of check that could not run."""
        return {kind: result.skipped for kind, result in self.results.items() if result.skipped}


def analyze_errors(
    model: Model,
    held_out: Dataset,
    train: Dataset | None = None,
    *,
    kinds: Collection[str] | None = None,
    encoder: FrozenEncoder | None = None,
    ordinal: bool = False,
    validation_given: bool = False,
    leak_splits: ExaminedRows | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> ErrorAnalysis:
    """Finds the causes of a model's errors on held-out rows.

    Args:
        model: Any classifier that gives probabilities.
        held_out: Labelled rows that it was not trained on.
        train: The rows that it was trained on, if they are known.
        kinds: The checks to run. By default all.
        encoder: Lets the reference model read more than n-grams.
        ordinal: Whether the classes are an ordered scale, even if their names do not show it.
        validation_given: Whether the user supplied `held_out` as a split of its own, which may be cleaner than `train`.
        leak_splits: The whole splits, to search for copies of training texts. Without them `leak` is skipped.
        seed: Fixes all randomness.
        progress: Is told of each finished check.

    Example:
        >>> from trader_jax.models.function_model import FunctionModel
        >>> always_sure = FunctionModel(lambda texts: [0.99] * len(texts), ("neg", "pos"))
        >>> rows = Dataset.of([f"text {number}" for number in range(40)], ["neg", "pos"] * 20)
        >>> [cause.kind for cause in analyze_errors(always_sure, rows, kinds=["overconfident"]).causes]
        ['overconfident']
    """
    scored = ScoredRows.of(model, held_out, "validation")
    scored_train = ScoredRows.of(model, train, "train") if train else None
    copies = None
    if leak_splits and len(leak_splits.train):
        copies = _training_copies(scored, leak_splits)
        copied_keys = copies.validation.data.fingerprints[copies.in_validation]
        scored = dataclasses.replace(scored, copied=np.isin(held_out.fingerprints, copied_keys))

    encoder = encoder if isinstance(encoder, FrozenEncoder) else None  # TEMP
    reference = fit_to_rows(scored, scored_train, None, encoder, progress)
    order = None
    try:  # TEMP
        from trader_jax.checks.ordinal import class_order

        order = None if model.multi_label else class_order(model.labels, ordinal)
    except ImportError:
        pass
    inputs = CheckInputs(model, scored, scored_train, reference, validation_given, seed, progress, copies, order)
    results = run_checks(inputs, kinds)
    causes = [cause for result in results.values() for cause in result.causes]
    return ErrorAnalysis(inputs, results, rank_causes(causes, scored.wrong))


def _training_copies(held_out: ScoredRows, splits: ExaminedRows) -> TrainingCopies:
    validation = held_out
    if len(splits.with_copies) != len(held_out):
        validation = ScoredRows.of(held_out.model, splits.with_copies, "validation")
    sources, test_sources = find_copies([validation.data, splits.test], splits.train)
    return TrainingCopies(splits.train, validation, sources, test_sources != NO_COPY)
