"""The candidates for a model that can be fitted again: a scikit-learn estimator, or one with a `retrain` function."""

import functools
from collections.abc import Sequence

import numpy as np

from trader_jax.models.estimator_refit import EstimatorRefit, ParameterChange
from trader_jax.models.function_model import RefitFailed
from trader_jax.models.model import Model, Targets
from trader_jax.repairs.best import metrics_of
from trader_jax.repairs.candidates.networks import ORIGINAL, ORIGINAL_KEPT
from trader_jax.repairs.candidates.setting import RepairedModel, Setting
from trader_jax.repairs.search import TUNED, Attempt, Candidate


def original(setting: Setting) -> Candidate[RepairedModel]:
    model = setting.subject.model
    return Candidate(
        ORIGINAL, ORIGINAL_KEPT, lambda: Attempt(setting.original_metrics, lambda: RepairedModel(model, model))
    )


def refit_candidates(setting: Setting) -> list[Candidate[RepairedModel]]:
    """A fit on the remedied rows, then other strengths of regularisation, and then a fit with unlabelled texts."""
    inputs = setting.remedied.inputs
    candidates = []
    if setting.remedied.kept:
        fit = functools.partial(_attempt, setting, inputs.texts, inputs.targets)
        candidates.append(Candidate("refitted", "It was trained again on the mended rows.", fit))
    for change in _other_regularisation(setting):
        fit = functools.partial(_attempt, setting, inputs.texts, inputs.targets, change)
        description = f"It was fitted again with {change} in place of {change.before:g}."
        candidates.append(Candidate(str(change), description, fit, TUNED / 2))
    if setting.tutor and len(setting.teaching.unlabelled):
        description = f"It was trained again with the unlabelled texts, as {setting.tutor_name} labels them."
        candidates.append(Candidate("student", description, functools.partial(_student_attempt, setting)))
    return candidates


def _other_regularisation(setting: Setting) -> list[ParameterChange]:
    """Only the direction that a cause points to, if one does. A search has tuned its own settings."""
    subject = setting.subject
    if subject.model.retrain or getattr(subject.model, "is_search", True):
        return []
    refit = EstimatorRefit.of(subject.model, subject.train.texts, setting.rows.texts)
    if refit is None:
        return []
    weaker = [] if setting.found.has("overfitted") else refit.weaker_regularisation()
    stronger = [] if setting.found.has("undertrained") else refit.stronger_regularisation()
    return [*weaker, *stronger]


def _student_attempt(setting: Setting) -> Attempt[RepairedModel] | None:
    assert setting.tutor
    inputs = setting.remedied.inputs
    unlabelled = setting.teaching.unlabelled
    answers = setting.tutor.model.classify(unlabelled).decisions
    return _attempt(setting, [*inputs.texts, *unlabelled], np.concatenate([inputs.targets, answers]))


def _attempt(
    setting: Setting, texts: Sequence[str], targets: Targets, change: ParameterChange | None = None
) -> Attempt[RepairedModel] | None:
    subject = setting.subject
    changes = {"changes": {change.name: change.value}} if change else {}

    def fit(texts: Sequence[str], targets: Targets) -> Model:
        return subject.model.refitted(texts, targets, subject.seed, **changes)

    try:
        model = fit(texts, targets)
    except RefitFailed as reason:
        subject.announce(str(reason))
        return None

    def finish() -> RepairedModel:
        if not setting.remedied.validation_repeats:
            return RepairedModel(model, model)
        all_texts, all_targets = setting.all_rows()
        added = slice(len(setting.remedied.inputs.texts), None)
        return RepairedModel(fit([*texts, *all_texts[added]], np.concatenate([targets, all_targets[added]])), model)

    return Attempt(metrics_of(subject, model, setting.rows, model.classify(setting.rows.texts).decisions), finish)
