"""Finds the causes of a model's errors, and tries each one's remedy beside a control on the validation rows."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from trader_jax.checks.analysis import ErrorAnalysis, analyze_errors
from trader_jax.checks.causes.rare_class import rare_classes
from trader_jax.checks.findings import Cause
from trader_jax.checks.registry import SentenceEncoder
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.methods.recipes import RECIPES, recipe_steps, train_recipe
from trader_jax.repairs.outcome import RemedyTrial, Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs
from trader_jax.runtime.progress import within
from trader_jax.stats.intervals import Z
from trader_jax.training.results import gain_between
from trader_jax.training.tasks.scoring import evaluate_model, paired_gain
from trader_jax.training.tasks.selection import selection_score
from trader_jax.training.tasks.text_classification import ClassificationTask

# The values of `--remedies`. Overconfidence has no file in `remedies/`: `last_layer.calibrate` mends it after training.
REMEDY_CHOICES = ("none", *sorted([*REMEDIES, "overconfident"]))
# A remedy is tried if its cause accounts for errors on this share of the validation rows, and is among the worst few.
MIN_ERROR_SHARE = 0.005
MAX_REMEDIES = 4
# Relabelling is tried if this share of the training labels is flagged, even where no check confirmed them as a cause.
MIN_FLAGGED_SHARE = 0.02
# Trials use the cheapest recipe that still resembles the final one, for this share of its steps.
TRIAL_RECIPE = RECIPES["distilled_plain"]
TRIAL_STEP_SHARE = 0.5
# A remedy that helps on edited texts may lower the score on the unedited validation rows by this much.
TOLERATED_LOSS = 0.005


def find_causes(
    original: TextProblem, train: Dataset, validation: Dataset, validation_given: bool, encoder: SentenceEncoder | None
) -> ErrorAnalysis:
    """Runs the checks on the model that is to be repaired."""
    problem = original.problem
    return analyze_errors(
        original.text_model(Repair(network_to_repair(problem))),
        validation,
        train,
        encoder=encoder,
        validation_given=validation_given,
        seed=problem.options.training.seed,
        progress=problem.progress,
    )


def try_remedies(
    task: ClassificationTask,
    original: TextProblem,
    inputs: TrainingInputs,
    analysis: ErrorAnalysis,
    forced: Collection[str],
) -> tuple[TrainingInputs, list[RemedyTrial]]:
    """Tries the remedies in turn, each on top of those that were kept. Those for `forced` kinds are always kept.

    Returns:
        The training inputs with all kept remedies applied, and a record for each cause.
    """
    options = original.problem.options
    goal = options.auto.optimize
    balanced = goal != "accuracy"
    validation = analysis.inputs.held_out.data
    label_doubts = next(iter(analysis.label_doubts), None)
    steps = options.training.steps or round(TRIAL_STEP_SHARE * recipe_steps(original.problem))

    def train_on(inputs: TrainingInputs, stage: str) -> Model:
        changed = original.with_inputs(inputs, task, validation)
        problem = dataclasses.replace(changed.problem, progress=within(changed.problem.progress, "Trying remedies"))
        return changed.text_model(Repair(train_recipe(problem, TRIAL_RECIPE, problem.data.train, steps, stage)))

    with_remedy = [cause for cause in analysis.causes if cause.kind in REMEDIES]
    min_errors = max(MIN_ERROR_SHARE * len(validation), 1)
    eligible = [cause for cause in with_remedy if cause.kind in forced or cause.errors >= min_errors]
    eligible += _unconfirmed_causes(analysis, balanced)
    chosen = [cause for rank, cause in enumerate(eligible) if rank < MAX_REMEDIES or cause.kind in forced]

    current = None
    trials = []
    for cause in chosen:
        try:
            proposal = REMEDIES[cause.kind](inputs, RemedyTarget(cause, analysis.inputs, label_doubts, balanced))
        except RemedyNotApplicable as reason:
            trials.append(RemedyTrial.untried(cause, str(reason)))
            continue
        current = current or train_on(inputs, "none")
        remedied = train_on(proposal.inputs, cause.kind)
        control = train_on(proposal.control, f"{cause.kind}, control")
        trial = _judge(task, cause, proposal, (current, remedied, control), validation, goal, cause.kind in forced)
        trials.append(trial)
        if trial.kept:
            inputs = proposal.inputs
            current = remedied

    too_small = "Other causes account for more, or it for few errors. --remedies={} applies its remedy anyway."
    trials += [RemedyTrial.untried(cause, too_small.format(cause.kind)) for cause in with_remedy if cause not in chosen]
    return inputs, trials


def check_again(before: ErrorAnalysis, repaired: Model, trials: Sequence[RemedyTrial]) -> list[RemedyTrial]:
    """Fills in `gone`: whether the checks still find each trial's cause in the repaired model."""
    # The user's labels stay as they are, so wrong ones would always be found again.
    kinds = {trial.cause for trial in trials} & ({cause.kind for cause in before.causes} - {"wrong_labels"})
    if not kinds:
        return list(trials)
    inputs = before.inputs
    assert inputs.train
    results = analyze_errors(
        repaired,
        inputs.held_out.data,
        inputs.train.data,
        kinds=kinds,
        encoder=inputs.encoder,
        validation_given=inputs.validation_given,
        seed=inputs.seed,
        progress=inputs.progress,
    ).results

    def is_gone(trial: RemedyTrial) -> bool | None:
        if trial.cause not in kinds or results[trial.cause].skipped:
            return None
        causes = results[trial.cause].causes
        # These two name words and lengths that change with the model, so any cause of the kind counts.
        if trial.cause in ("unknown_words", "truncation"):
            return not causes
        return not any(set(cause.items) & set(trial.items) for cause in causes)

    return [dataclasses.replace(trial, gone=is_gone(trial)) for trial in trials]


def _unconfirmed_causes(analysis: ErrorAnalysis, balanced: bool) -> list[Cause]:
    """Possible causes that no check has confirmed. Trying their remedies settles them."""
    confirmed = {cause.kind for cause in analysis.causes}
    doubts = next(iter(analysis.label_doubts), None)
    causes = []
    if doubts and "wrong_labels" not in confirmed and doubts.flagged.mean() >= MIN_FLAGGED_SHARE:
        summary = f"{doubts.flagged.sum():,} training labels are doubted, though hard texts could explain that."
        causes.append(Cause("wrong_labels", summary, 0.0, (), ""))
    assert analysis.inputs.train
    rare = np.flatnonzero(rare_classes(analysis.inputs.train.has_label.sum(axis=0)))
    if balanced and "rare_class" not in confirmed and len(rare):
        names = tuple(analysis.inputs.model.labels[label] for label in rare)
        causes.append(Cause("rare_class", "Some classes are rare, and count as much as any.", 0.0, names, ""))
    return causes


def _judge(
    task: ClassificationTask,
    cause: Cause,
    proposal: Proposal,
    models: tuple[Model, Model, Model],
    validation: Dataset,
    goal: str,
    is_forced: bool,
) -> RemedyTrial:
    """Decides whether to keep a remedy. `models` were trained without it, with it, and with its control."""
    outcomes = [evaluate_model(task, model, validation) for model in models]
    before, after, after_control = outcomes
    score_before, score_after, score_control = (selection_score(task.metrics(each), goal) for each in outcomes)
    _, low, high = paired_gain(task, before, after, validation)
    standard_error = (high - low) / 2 / Z
    clearly_helps = score_after > score_before + standard_error

    edited_gain = None
    if proposal.edited_validation is not None:
        edited = dataclasses.replace(validation, texts=proposal.edited_validation)
        edited_gain = gain_between(
            task, evaluate_model(task, models[0], edited), evaluate_model(task, models[1], edited), validation
        )
    helps_on_edited = bool(edited_gain and edited_gain.low is not None and edited_gain.low > 0)

    kept = True
    if is_forced:
        reason = "You asked for it."
    elif clearly_helps and score_after > score_control:
        reason = "It helps on the validation rows, and more than its control."
    elif helps_on_edited and score_after >= score_before - TOLERATED_LOSS:
        reason = "It helps on texts that are edited to show the fault, and costs nothing elsewhere."
    elif helps_on_edited:
        kept = False
        reason = (
            "It helps on texts that are edited to show the fault, but lowers the score on your validation rows, which "
            f"hide it. --remedies={cause.kind} applies it anyway."
        )
    else:
        kept = False
        reason = "Its control helps as much." if clearly_helps else "It does not clearly help."
    return RemedyTrial(
        cause=cause.kind,
        summary=cause.summary,
        items=cause.items,
        remedy=proposal.action,
        kept=kept,
        reason=reason,
        gain=gain_between(task, before, after, validation),
        control=proposal.control_action,
        control_gain=gain_between(task, before, after_control, validation),
        provoked_gain=edited_gain,
        gone=None,
    )
