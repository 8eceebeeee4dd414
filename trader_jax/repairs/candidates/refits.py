"""The candidates for a model that can be fitted again: a scikit-learn estimator, or one with a `retrain` function."""

import functools
from collections.abc import Sequence

import numpy as np

from trader_jax.models.estimator_refit import EstimatorRefit, ParameterChange
from trader_jax.models.function_model import RefitFailed
from trader_jax.models.model import Model, Targets
from trader_jax.repairs.best import metrics_of
from trader_jax.repairs.candidates.networks import ORIGINAL, ORIGINAL_KEPT
from trader_jax.repairs.candidates.state import RepairedModel, RepairState
from trader_jax.repairs.search import TUNED, Attempt, Candidate


def original(state: RepairState) -> Candidate[RepairedModel]:
    model = state.subject.model
    return Candidate(
        ORIGINAL, ORIGINAL_KEPT, lambda: Attempt(state.original_metrics, lambda: RepairedModel(model, model))
    )


def refit_candidates(state: RepairState) -> list[Candidate[RepairedModel]]:
    """A fit on the remedied rows, then other strengths of regularisation, and then a fit with unlabelled texts."""
    inputs = state.remedied.inputs
    candidates = []
    if state.remedied.kept:
        fit = functools.partial(_attempt, state, inputs.texts, inputs.targets)
        candidates.append(Candidate("refitted", "It was trained again on the mended rows.", fit))
    for change in _other_regularisation(state):
        fit = functools.partial(_attempt, state, inputs.texts, inputs.targets, change)
        description = f"It was fitted again with {change} in place of {change.before:g}."
        candidates.append(Candidate(str(change), description, fit, TUNED / 2))
    if state.tutor and len(state.teaching.unlabelled):
        description = f"It was trained again with the unlabelled texts, as {state.tutor_name} labels them."
        candidates.append(Candidate("student", description, functools.partial(_student_attempt, state)))
    return candidates


def _other_regularisation(state: RepairState) -> list[ParameterChange]:
    """Only the direction that a cause points to, if one does. A search has tuned its own settings."""
    subject = state.subject
    if subject.model.retrain or getattr(subject.model, "is_search", True):
        return []
    refit = EstimatorRefit.of(subject.model, subject.train.texts, state.rows.texts)
    if refit is None:
        return []
    weaker = [] if state.found.has("overfitted") else refit.weaker_regularisation()
    stronger = [] if state.found.has("undertrained") else refit.stronger_regularisation()
    return [*weaker, *stronger]


def _student_attempt(state: RepairState) -> Attempt[RepairedModel] | None:
    assert state.tutor
    inputs = state.remedied.inputs
    unlabelled = state.teaching.unlabelled
    answers = state.tutor.model.classify(unlabelled).decisions
    return _attempt(state, [*inputs.texts, *unlabelled], np.concatenate([inputs.targets, answers]))


def _attempt(
    state: RepairState, texts: Sequence[str], targets: Targets, change: ParameterChange | None = None
) -> Attempt[RepairedModel] | None:
    subject = state.subject
    changes = {"changes": {change.name: change.value}} if change else {}

    def fit(texts: Sequence[str], targets: Targets) -> Model:
        return subject.model.refitted(texts, targets, subject.seed, **changes)

    try:
        model = fit(texts, targets)
    except RefitFailed as reason:
        subject.announce(str(reason))
        return None

    def finish() -> RepairedModel:
        if not state.remedied.validation_repeats:
            return RepairedModel(model, model)
        all_texts, all_targets = state.all_rows()
        added = slice(len(state.remedied.inputs.texts), None)
        return RepairedModel(fit([*texts, *all_texts[added]], np.concatenate([targets, all_targets[added]])), model)

    return Attempt(metrics_of(subject, model, state.rows, model.classify(state.rows.texts).decisions), finish)
