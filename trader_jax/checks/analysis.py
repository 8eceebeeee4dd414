"""Scores a model's rows, runs the checks and ranks the causes. `check`, `repair` and the benchmarks all call this."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.budget import training_rows_to_ask
from trader_jax.checks.copies import NO_COPY, TrainingCopies, find_copies
from trader_jax.checks.findings import Cause, CheckResult, LabelDoubts, Measurement, Reliance
from trader_jax.checks.missing_labels import has_any_label, missing_labels, with_missing_labels
from trader_jax.checks.ordinal import class_order
from trader_jax.checks.ranking import rank_causes
from trader_jax.checks.reasons import doubtful_errors
from trader_jax.checks.reference_fit import ReferenceFit, fit_to_rows
from trader_jax.checks.registry import CheckInputs, run_checks
from trader_jax.checks.rows import ScoredOutOfScope, ScoredRows
from trader_jax.data.dataset import Dataset, concatenate
from trader_jax.data.splits import ExaminedRows
from trader_jax.errors import UserError, quoted
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import NO_LABEL, Classified, Model
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.runtime.progress import Progress, silent
from trader_jax.stats.intervals import Interval
from trader_jax.stats.scores import confusion

# `check` and `audit` examine a random sample of this size from a larger training set.
MAX_TRAINING_ROWS = 50_000
# More classes than 0 to 100 are taken for a scale only on request. Testing for one takes time in their cube.
MAX_SCALE_STEPS = 101


@dataclasses.dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    """What the checks found in one model.

    Attributes:
        inputs: The scored rows, and all else that the checks were given.
        results: Each check's own result, under its kind, in the order in which they ran.
        causes: The causes of all checks, the largest forecast gain first, with no error counted twice.
        examined: All held-out rows: `inputs.held_out` and then `inputs.out_of_scope`, whose labels its model has too.
        doubtful: Its errors for which the label is probably at fault.
    """

    inputs: CheckInputs
    results: dict[str, CheckResult]
    causes: list[Cause]
    examined: ScoredRows
    doubtful: Bool[np.ndarray, " rows"]

    @property
    def measurements(self) -> list[Measurement]:
        return [measurement for result in self.results.values() for measurement in result.measurements]

    def find_reliances(self) -> list[Reliance]:
        """The words that the model leans on, as far as its budget allows."""
        try:
            return [each for one in self.results.values() if one.find_reliances for each in one.find_reliances()]
        except BudgetSpent:
            return []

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
    **settings: Any,
) -> ErrorAnalysis:
    """Finds the causes of a model's errors on held-out rows.

    Args:
        model: Any classifier that gives probabilities.
        held_out: Labelled rows that it was not trained on.
        train: The rows that it was trained on, if they are known.
        kinds: The checks to run. By default all.
        **settings: The keywords of `check_inputs`.

    Example:
        >>> from trader_jax.models.function_model import FunctionModel
        >>> always_sure = FunctionModel(lambda texts: [0.99] * len(texts), ("neg", "pos"))
        >>> rows = Dataset.of([f"text {number}" for number in range(40)], ["neg", "pos"] * 20)
        >>> [cause.kind for cause in analyze_errors(always_sure, rows, kinds=["overconfident"]).causes]
        ['overconfident']
    """
    return analyze(check_inputs(model, held_out, train, **settings), kinds)


def check_inputs(
    model: Model,
    held_out: Dataset,
    train: Dataset | None = None,
    *,
    encoder: FrozenEncoder | None = None,
    ordinal: bool = False,
    out_of_scope_label: str | None = None,
    validation_given: bool = False,
    leak_splits: ExaminedRows | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> CheckInputs:
    """Runs the model on the rows, and fits the reference model to them.

    Args:
        model: Any classifier that gives probabilities.
        held_out: Labelled rows that it was not trained on. Some may have a label that it lacks.
        train: The rows that it was trained on, if they are known.
        encoder: Lets the reference model read more than n-grams.
        ordinal: Whether the classes are an ordered scale, even if their names do not show it.
        out_of_scope_label: The label of texts that belong to no class.
        validation_given: Whether the user supplied `held_out` as a split of its own, which may be cleaner than `train`.
        leak_splits: The whole splits, to search for copies of training texts. Without them `leak` is skipped.
        seed: Fixes all randomness.
        progress: Is told of each finished check.
    """
    scored, out_of_scope = _score_held_out(model, held_out)
    copies = None
    if leak_splits and len(leak_splits.train):
        copies = _training_copies(model, _joined(scored, out_of_scope), leak_splits)
        copied_keys = copies.validation.data.fingerprints[copies.in_validation]
        scored = dataclasses.replace(scored, copied=np.isin(scored.data.fingerprints, copied_keys))
    scored_train = ScoredRows.of(model, train, "train", training_rows_to_ask(model, train, seed)) if train else None

    reference = fit_to_rows(scored, scored_train, out_of_scope, encoder, progress)
    order = None if model.multi_label else _class_order(scored, reference, ordinal)
    return CheckInputs(
        model,
        scored,
        scored_train,
        reference,
        validation_given,
        seed,
        progress,
        copies,
        order,
        out_of_scope,
        out_of_scope_label,
    )


def analyze(inputs: CheckInputs, kinds: Collection[str] | None = None) -> ErrorAnalysis:
    """Runs the checks of these kinds, or all of them, and ranks their causes."""
    results = run_checks(inputs, kinds)
    scored = inputs.held_out
    examined = _joined(scored, inputs.out_of_scope)
    doubtful = np.zeros(len(examined), bool)
    doubtful[: len(scored)] = doubtful_errors(scored, [each for one in results.values() for each in one.label_doubts])
    causes = [_on_all_rows(cause, inputs) for result in results.values() for cause in result.causes]
    return ErrorAnalysis(inputs, results, rank_causes(causes, examined.wrong, doubtful), examined, doubtful)


def _score_held_out(model: Model, held_out: Dataset) -> tuple[ScoredRows, ScoredOutOfScope | None]:
    """The rows whose labels the model has, and the others."""
    missing = missing_labels(model, held_out)
    is_missing = has_any_label(held_out, missing)
    if is_missing.all():
        raise UserError(
            f"Every held-out row has a label that the model lacks ({quoted(missing)}). It knows only "
            f"{quoted(model.labels)}. Add held-out rows of those classes."
        )
    scored = ScoredRows.of(model, held_out.take(~is_missing) if missing else held_out, "validation")
    if scored.replies is not None and (scored.predicted == NO_LABEL).all():
        raise UserError(
            f"None of the model's replies is one of the labels {quoted(model.labels)}. It gave "
            f"{quoted(dict.fromkeys(reply[:60] for reply in scored.replies), 3)}. It must return the label alone."
        )
    return scored, ScoredOutOfScope.of(model, held_out.take(is_missing)) if missing else None


def _joined(scored: ScoredRows, out_of_scope: ScoredOutOfScope | None) -> ScoredRows:
    if out_of_scope is None:
        return scored
    data = concatenate([scored.data, out_of_scope.data])
    model = with_missing_labels(scored.model, data)
    padding = ((0, 0), (0, len(model.labels) - len(scored.model.labels)))
    parts = [Classified(each.probabilities, each.predicted, replies=each.replies) for each in (scored, out_of_scope)]
    answers = Classified.concatenate(parts)
    probabilities = np.pad(answers.probabilities, padding)
    predicted = np.pad(answers.decisions, padding) if model.multi_label else answers.decisions
    classes = model.classes(data.labels)
    return ScoredRows(model, data, scored.split, classes, probabilities, predicted, replies=answers.replies)


def _class_order(
    scored: ScoredRows, reference: ReferenceFit | None, ordinal: bool
) -> Int[np.ndarray, " classes"] | None:
    labels = scored.model.labels
    if len(labels) > MAX_SCALE_STEPS:
        return class_order(labels, ordinal)
    # Bare numbers are a scale if neighbours get mixed up, which the reference shows more clearly than a weak model.
    answers = reference.held_out_decisions if reference else scored.predicted
    return class_order(labels, ordinal, confusion(scored.classes, answers, len(labels)))


def _on_all_rows(cause: Cause, inputs: CheckInputs) -> Cause:
    """Makes a forecast a fraction of all held-out rows. Only `out_of_scope` has counted those of other labels."""
    if cause.kind == "out_of_scope" or cause.gain is None or cause.low is None or cause.high is None:
        return cause
    share = inputs.share_in_scope
    return cause.with_forecast(Interval(share * cause.gain, share * cause.low, share * cause.high))


def _training_copies(model: Model, examined: ScoredRows, splits: ExaminedRows) -> TrainingCopies:
    validation = examined
    if len(splits.with_copies) != len(examined):
        validation = ScoredRows.of(with_missing_labels(model, splits.with_copies), splits.with_copies, "validation")
    sources, test_sources = find_copies([validation.data, splits.test], splits.train)
    return TrainingCopies(splits.train, validation, sources, test_sources != NO_COPY)
