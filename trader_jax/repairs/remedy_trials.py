"""Tries each cause's remedy beside a control on the validation rows, and keeps those that help."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trader_jax.checks.causes.rare_class import rare_classes
from trader_jax.checks.findings import Cause
from trader_jax.checks.names import reason_name
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.worse_classes import worse_classes
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.errors import counted
from trader_jax.models.function_model import RefitFailed
from trader_jax.models.model import Ability, Model
from trader_jax.repairs.causes import FoundCauses, judge_labels_again
from trader_jax.repairs.methods.recipes import RECIPES, recipe_steps, train_recipe
from trader_jax.repairs.outcome import RemedyTrial, Repair
from trader_jax.repairs.remedied_reference import RemediedReference
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.trusted_rows import TRUSTED_REPEATS, cross_fitted_outcomes
from trader_jax.runtime.progress import within
from trader_jax.stats.intervals import Z
from trader_jax.stats.scores import mean_recall
from trader_jax.training.results import Gain, gain_between
from trader_jax.training.tasks.scoring import evaluate_model, paired_gain
from trader_jax.training.tasks.selection import selection_score
from trader_jax.training.tasks.task import Outcomes

# The values of `--remedies`. Overconfidence has no file in `remedies/`: a temperature mends it after training.
REMEDY_CHOICES = ("none", *sorted([*REMEDIES, "overconfident"]))
WRONG_LABELS = "wrong_labels"
# A remedy is tried if its cause accounts for errors on this share of the validation rows, and is among the worst few.
MIN_ERROR_SHARE = 0.005
MAX_REMEDIES = 4
# These can do harm that the validation rows hide, so their number of errors there says little.
HIDDEN_KINDS = ("shortcut", "unread_input")
# A small network's trials use the cheapest recipe that still resembles the final one, for this share of its steps.
TRIAL_RECIPE = RECIPES["distilled_plain"]
TRIAL_STEP_SHARE = 0.5
# A remedy that helps on rows that provoke a fault may lower the score on the plain validation rows by this much.
TOLERATED_LOSS = 0.015

# Fits a model for a trial. The string is the trial's name.
TrialFit = Callable[[TrainingInputs, str], Model]


@dataclasses.dataclass(frozen=True, eq=False)
class Remedied:
    """The outcome of the trials.

    Attributes:
        inputs: The training inputs, with every kept remedy applied.
        trials: A record for each cause that has a remedy.
        provoking: Rows that show a fault which the validation rows hide. Candidates are judged on these too.
        validation_repeats: If the validation rows are cleaner than the training rows, how often each is learned.
    """

    inputs: TrainingInputs
    trials: tuple[RemedyTrial, ...] = ()
    provoking: tuple[Dataset, ...] = ()
    validation_repeats: int | None = None

    @property
    def kept(self) -> set[str]:
        return {trial.cause for trial in self.trials if trial.kept}


class TrialOutcomes(NamedTuple):
    """The validation outcomes of models that were fitted without a remedy, with it, and with its control."""

    before: Outcomes
    after: Outcomes
    control: Outcomes


def try_remedies(subject: Subject, found: FoundCauses) -> Remedied:
    """Tries the remedies in turn, each on top of those that were kept. Those of `--remedies` are always kept."""
    if found.is_sample or "none" in subject.options.auto.remedies:
        return Remedied(subject.training_inputs)
    forced = subject.options.auto.remedies
    with_remedy = [cause for cause in found.causes if cause.kind in REMEDIES]
    min_errors = max(MIN_ERROR_SHARE * len(subject.validation), 1)
    always = (*forced, *HIDDEN_KINDS, *([WRONG_LABELS] if found.doubts and found.doubts.by_review else []))
    eligible = [cause for cause in with_remedy if cause.kind in always or cause.errors >= min_errors]
    eligible += _causes_on_request(subject, found)
    chosen = [cause for rank, cause in enumerate(eligible) if rank < MAX_REMEDIES or cause.kind in forced]

    trials = _Trials(subject, found)
    remedied = Remedied(subject.training_inputs)
    # Labels are judged last, since other faults make right ones look wrong.
    for cause in sorted(chosen, key=lambda cause: cause.kind == WRONG_LABELS):
        subject.announce(f"Trying the remedy for “{reason_name(cause.kind).lower()}”")
        try:
            remedied = trials.run(remedied, cause)
        except (RemedyNotApplicable, RefitFailed) as reason:
            remedied = _with_record(remedied, RemedyTrial.untried(cause, str(reason)))

    too_small = "Other causes account for more, or it for few errors. --remedies={} applies its remedy anyway."
    for cause in with_remedy:
        if not any(cause is each for each in chosen):
            remedied = _with_record(remedied, RemedyTrial.untried(cause, too_small.format(cause.kind)))
    return remedied


class _Trials:
    """Runs one remedy's trial after another. The model without a remedy is fitted once for all of them."""

    def __init__(self, subject: Subject, found: FoundCauses):
        self._subject = subject
        self._found = found
        self._own_fit = _own_fit(subject)
        self._stand_in = functools.partial(_stand_in, found.checked) if found.has_reference else None
        self._fitted: dict[tuple[TrialFit, TrainingInputs], Model] = {}

    def run(self, remedied: Remedied, cause: Cause) -> Remedied:
        subject = self._subject
        found = self._found
        trial_fit = self._own_fit or self._stand_in
        if cause.kind == WRONG_LABELS:
            found = judge_labels_again(found, remedied.inputs)
            if not (found.has(WRONG_LABELS) or WRONG_LABELS in subject.options.auto.remedies):
                raise RemedyNotApplicable("Once the other remedies are applied, the labels no longer look wrong.")
            if subject.network:
                # A network's seed moves its score as much as mended labels do, and it learns from the reference anyway.
                trial_fit = self._stand_in or self._own_fit
        target = RemedyTarget(cause, found.checked, found.doubts, balanced=subject.goal != "accuracy")
        proposal = REMEDIES[cause.kind](remedied.inputs, target)
        if cause.kind == WRONG_LABELS and found.doubts and found.doubts.by_validation:
            return _with_trusted_rows(subject, found.checked, remedied, cause, proposal)
        if cause.kind == WRONG_LABELS and found.doubts and found.doubts.by_review and not subject.validation_given:
            reason = (
                "It mends the labels that you reviewed. The validation rows share the mistakes, and cannot show it."
            )
            return _without_trial(remedied, cause, proposal, reason)
        # The stand-in has no tokenizer and no table, so it cannot try a change to those.
        if trial_fit is None or (trial_fit is self._stand_in and not proposal.inputs.reads_like(remedied.inputs)):
            reason = "The check confirmed the cause, and a trial would cost as much as the repair."
            return _without_trial(remedied, cause, proposal, reason)
        before = self._fitted.get((trial_fit, remedied.inputs)) or trial_fit(remedied.inputs, "no remedy")
        after = trial_fit(proposal.inputs, cause.kind)
        control = trial_fit(proposal.control, f"{cause.kind}, control")
        self._fitted = {(trial_fit, remedied.inputs): before, (trial_fit, proposal.inputs): after}
        return _after_trial(subject, remedied, cause, proposal, (before, after, control))


def _causes_on_request(subject: Subject, found: FoundCauses) -> list[Cause]:
    """Causes that no check has confirmed, but whose remedy the user's flags ask for."""
    causes = []
    doubts = found.doubts
    if doubts and WRONG_LABELS in subject.options.auto.remedies and not found.has(WRONG_LABELS):
        summary = (
            f"{counted(doubts.flagged.sum(), 'training label is', 'training labels are')} doubted, though "
            "hard texts could explain that."
        )
        causes.append(Cause(WRONG_LABELS, summary, 0.0, (), ""))
    assert found.checked.train
    rare = np.flatnonzero(rare_classes(found.checked.train.has_label.sum(axis=0)))
    if subject.goal != "accuracy" and not found.has("rare_class") and len(rare):
        names = tuple(subject.model.labels[label] for label in rare)
        causes.append(Cause("rare_class", "Some classes are rare, and count as much as any.", 0.0, names, ""))
    return causes


def _own_fit(subject: Subject) -> TrialFit | None:
    """How to fit the user's own kind of model. None where that cannot be done, or would take too long."""
    network = subject.network
    if network and not subject.is_pretrained:
        steps = subject.options.training.steps or round(TRIAL_STEP_SHARE * recipe_steps(network.problem))

        def train_briefly(inputs: TrainingInputs, name: str) -> Model:
            changed = network.with_inputs(inputs, subject.task, subject.validation)
            problem = dataclasses.replace(changed.problem, progress=within(subject.progress, "Trying remedies"))
            return changed.text_model(Repair(train_recipe(problem, TRIAL_RECIPE, problem.data.train, steps, name)))

        return train_briefly
    if network or subject.model.lacks(Ability.REFITTING):
        return None
    return lambda inputs, name: subject.model.refitted(inputs.texts, inputs.targets, subject.seed + inputs.seed_offset)


def _stand_in(checked: CheckInputs, inputs: TrainingInputs, name: str) -> Model:
    """The reference model on n-grams alone."""
    return RemediedReference.of(checked, inputs, ngrams_only=True).classifier()


def _with_record(remedied: Remedied, trial: RemedyTrial) -> Remedied:
    return dataclasses.replace(remedied, trials=(*remedied.trials, trial))


def _without_trial(remedied: Remedied, cause: Cause, proposal: Proposal, reason: str) -> Remedied:
    trial = dataclasses.replace(RemedyTrial.untried(cause, reason), remedy=proposal.action, kept=True)
    return dataclasses.replace(_with_record(remedied, trial), inputs=proposal.inputs)


def _with_trusted_rows(
    subject: Subject, checked: CheckInputs, remedied: Remedied, cause: Cause, proposal: Proposal
) -> Remedied:
    """The validation rows suggested the labels, so each is judged by a fit that it played no part in."""
    outcomes = TrialOutcomes(*cross_fitted_outcomes(checked, remedied.inputs))
    before, after, control = (_score(subject, each) for each in outcomes)
    is_forced = cause.kind in subject.options.auto.remedies
    relabels = is_forced or after > max(before, control)
    adds_rows = relabels or control > before
    action = f"{proposal.action} The validation rows, which are cleaner, are learned too."
    reason = "It helps on validation rows that did not suggest the labels, and more than its control."
    if is_forced:
        reason = "You asked for it."
    elif adds_rows and not relabels:
        action = "The validation rows, which are cleaner than the training rows, are learned too."
        reason = "That helps on validation rows that were left out in turn. Changing labels as well added nothing."
        outcomes = outcomes._replace(after=outcomes.control)
    elif not adds_rows:
        reason = "It does not help."
    described = dataclasses.replace(proposal, action=action, control_action="Only the validation rows are added.")
    return dataclasses.replace(
        _with_record(remedied, _record(subject, cause, described, outcomes, adds_rows, reason)),
        inputs=proposal.inputs if relabels else remedied.inputs,
        validation_repeats=TRUSTED_REPEATS if adds_rows else None,
    )


def _after_trial(
    subject: Subject, remedied: Remedied, cause: Cause, proposal: Proposal, models: tuple[Model, Model, Model]
) -> Remedied:
    """Decides whether to keep a remedy. `models` were trained without it, with it, and with its control."""
    task = subject.task
    outcomes = TrialOutcomes(*(evaluate_model(task, model, subject.validation) for model in models))
    before, after, control = (_score(subject, each) for each in outcomes)
    _, low, high = paired_gain(task, outcomes.before, outcomes.after, subject.validation)
    # Wrong labels among the validation rows hide most of what mending the training labels gains.
    margin = 0.0 if cause.kind == WRONG_LABELS else (high - low) / 2 / Z
    helps = after > before + margin

    provoked_gain = None
    harmed: list[str] = []
    if proposal.provoking is not None:
        provoked_gain, harmed = _gain_in_every_class(subject, models[0], models[1], proposal.provoking)
    mends_hidden_fault = bool(provoked_gain and provoked_gain.low is not None and provoked_gain.low > 0)

    kept = False
    is_hidden = False
    if cause.kind in subject.options.auto.remedies:
        kept = True
        is_hidden = True
        reason = "You asked for it."
    elif helps and after > control:
        kept = True
        reason = "It helps on the validation rows, and more than its control."
    elif not mends_hidden_fault:
        reason = "Its control helps as much." if helps else "It does not clearly help."
    elif harmed:
        reason = f"On rows that show the fault it helps, but at the cost of the class {harmed[0]!r}."
    elif after >= before - TOLERATED_LOSS:
        kept = True
        is_hidden = True
        reason = "It helps on rows that show the fault, in every class, and costs little elsewhere."
    else:
        reason = (
            "It helps on rows that show the fault, but lowers the score on your validation rows, which hide it. "
            f"--remedies={cause.kind} applies it anyway."
        )
    trial = _record(subject, cause, proposal, outcomes, kept, reason)
    remedied = _with_record(remedied, dataclasses.replace(trial, provoked_gain=provoked_gain))
    if is_hidden and proposal.provoking is not None:
        remedied = dataclasses.replace(remedied, provoking=(*remedied.provoking, proposal.provoking))
    return dataclasses.replace(remedied, inputs=proposal.inputs) if kept else remedied


def _gain_in_every_class(subject: Subject, old: Model, new: Model, rows: Dataset) -> tuple[Gain, list[str]]:
    """The gain in mean recall, so that a large class cannot outweigh a small one, and the classes that clearly lost."""
    before, after = (evaluate_model(subject.task, model, rows) for model in (old, new))
    resampler = resampler_of(rows)
    gain = gain_between(subject.task, before, after, rows)
    if not subject.model.multi_label:
        value, low, high = resampler.metric_gain(lambda each: mean_recall(each[:, 0], each[:, 1]), before, after)
        gain = Gain(gain.accuracy, low, high, value)
    return gain, [each.label for each in worse_classes(subject.model.labels, before, after, resampler)]


def _score(subject: Subject, outcomes: Outcomes) -> float:
    return selection_score(subject.task.metrics(outcomes), subject.goal)


def _record(
    subject: Subject, cause: Cause, proposal: Proposal, outcomes: TrialOutcomes, kept: bool, reason: str
) -> RemedyTrial:
    return dataclasses.replace(
        RemedyTrial.untried(cause, reason),
        remedy=proposal.action,
        kept=kept,
        gain=gain_between(subject.task, outcomes.before, outcomes.after, subject.validation),
        control=proposal.control_action,
        control_gain=gain_between(subject.task, outcomes.before, outcomes.control, subject.validation),
    )
