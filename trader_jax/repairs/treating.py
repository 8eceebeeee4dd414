"""From causes to remedies: each is tried beside its control, and kept if it helps on the validation rows."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from trader_jax.checks.base import Cause, Evidence, LabelDoubts, Scored, SentenceEncoder
from trader_jax.checks.ranking import ranked
from trader_jax.checks.rare_class import rare_classes
from trader_jax.checks.registry import run_checks
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment
from trader_jax.repairs.aimed.registry import REMEDIES
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import Prepared
from trader_jax.repairs.recipes import RECIPES, recipe_steps, train_recipe
from trader_jax.runtime.progress import within
from trader_jax.stats.intervals import Z
from trader_jax.training.results import Gain, gain_between
from trader_jax.training.tasks.held_out import merit_of
from trader_jax.training.tasks.labelling import Labelling

# A cause is treated if it accounts for this share of the validation rows, and only the worst few are.
WORTH_TREATING, MOST_REMEDIES = 0.005, 4
# Flagged labels are worth a trial from this share, even where they were not confirmed as a cause.
MANY_FLAGS = 0.02
# Trials use the cheapest recipe that is still like the final one, for this share of its steps.
TRIAL_RECIPE, TRIAL_SHARE = RECIPES["distilled_plain"], 0.5
# A remedy for a hidden fault may cost so much on the validation rows as they are.
NEGLIGIBLE = 0.005


@dataclasses.dataclass(frozen=True)
class RemedyTrial:
    """One link of the chain from a cause to its cure. Gains are on validation rows, over training without the remedy.

    Attributes:
        cause: The kind of cause.
        summary: That cause in words.
        items: What it is about.
        remedy: What was done, or None if nothing could be.
        kept: Whether the repaired model has it.
        reason: Why, or why not.
        gain: What it gives.
        control: A change of the same size that is not aimed.
        control_gain: What that gives.
        provoked_gain: Its gain once the validation texts are edited to show the fault.
        gone: Whether the check no longer finds the cause in the repaired model. None where that was not asked.
    """

    cause: str
    summary: str
    items: tuple[str, ...]
    remedy: str | None
    kept: bool
    reason: str
    gain: Gain | None
    control: str | None
    control_gain: Gain | None
    provoked_gain: Gain | None
    gone: bool | None

    @classmethod
    def untried(cls, cause: Cause, reason: str) -> "RemedyTrial":
        return cls(cause.kind, cause.summary, cause.items, None, False, reason, None, None, None, None, None)


@dataclasses.dataclass(frozen=True, eq=False)
class Examination:
    """What the checks found in the model that is to be repaired, on its training and validation rows."""

    evidence: Evidence
    causes: list[Cause]
    doubts: LabelDoubts | None

    @classmethod
    def of(
        cls, prepared: Prepared, train: Dataset, validation: Dataset, apart: bool, encoder: SentenceEncoder | None
    ) -> "Examination":
        """`apart` says whether the user supplied the validation rows as a split of their own."""
        problem = prepared.problem
        model = prepared.model_of(Repair(problem.model))
        rows = Scored.of(model, validation, "validation"), Scored.of(model, train, "train")
        evidence = Evidence(model, *rows, encoder, apart, problem.options.seed, problem.progress)
        findings = run_checks(evidence)
        causes = ranked([cause for each in findings.values() for cause in each.causes], evidence.held_out.wrong)
        return cls(evidence, causes, next(iter(findings["wrong_labels"].label_doubts), None))

    def suspicions(self, balanced: bool) -> list[Cause]:
        """What no check has confirmed, but a trial can settle."""
        found, suspected, doubts = {cause.kind for cause in self.causes}, [], self.doubts
        if doubts and "wrong_labels" not in found and doubts.flagged.mean() >= MANY_FLAGS:
            summary = f"{doubts.flagged.sum():,} training labels are doubted, though hard texts could explain that."
            suspected.append(Cause("wrong_labels", summary, 0.0, (), ""))
        assert self.evidence.train
        rare = np.flatnonzero(rare_classes(self.evidence.train.has_label.sum(axis=0)))
        if balanced and "rare_class" not in found and len(rare):
            names = tuple(self.evidence.model.labels[label] for label in rare)
            suspected.append(Cause("rare_class", "Some classes are rare, and count as much as any.", 0.0, names, ""))
        return suspected

    def after(self, model: Model, trials: Sequence[RemedyTrial]) -> list[RemedyTrial]:
        """The same trials, with whether the model still has each cause. The user's labels stay as they are."""
        kinds = {trial.cause for trial in trials} & {cause.kind for cause in self.causes} - {"wrong_labels"}
        if not kinds:
            return list(trials)
        before = self.evidence
        assert before.train
        held_out, train = (Scored.of(model, rows.data, rows.split) for rows in (before.held_out, before.train))
        findings = run_checks(dataclasses.replace(before, model=model, held_out=held_out, train=train), kinds)

        def is_gone(trial: RemedyTrial) -> bool | None:
            if trial.cause not in kinds or findings[trial.cause].skipped:
                return None
            # These two name words and lengths that shift with the model.
            whole_kind = trial.cause in ("unknown_words", "truncation")
            return not any(whole_kind or set(cause.items) & set(trial.items) for cause in findings[trial.cause].causes)

        return [dataclasses.replace(trial, gone=is_gone(trial)) for trial in trials]


def treat(
    task: Labelling, prepared: Prepared, setup: Setup, examined: Examination, forced: Collection[str]
) -> tuple[Setup, list[RemedyTrial]]:
    """Tries the remedies in turn, each on top of those that were kept. The `forced` kinds are kept in any case."""
    evidence, goal = examined.evidence, prepared.problem.options.optimize
    validation, balanced = evidence.held_out.data, goal != "accuracy"
    steps = prepared.problem.options.steps or round(TRIAL_SHARE * recipe_steps(prepared.problem))

    def trained(setup: Setup, stage: str) -> Model:
        trial = prepared.set_up(setup, task, validation)
        problem = dataclasses.replace(trial.problem, progress=within(trial.problem.progress, "Trying remedies"))
        return trial.model_of(Repair(train_recipe(problem, TRIAL_RECIPE, problem.train, steps, stage)))

    def is_worth_it(cause: Cause) -> bool:
        return cause.kind in forced or cause.errors >= max(WORTH_TREATING * len(validation), 1)

    causes = [cause for cause in examined.causes if cause.kind in REMEDIES]
    chosen = [*filter(is_worth_it, causes), *examined.suspicions(balanced)]
    chosen = [cause for place, cause in enumerate(chosen) if place < MOST_REMEDIES or cause.kind in forced]
    current, trials = None, []
    for cause in chosen:
        try:
            treatment = REMEDIES[cause.kind](setup, Case(cause, evidence, examined.doubts, balanced))
        except CannotTreat as reason:
            trials.append(RemedyTrial.untried(cause, str(reason)))
            continue
        current = current or trained(setup, "none")
        treated, control = trained(treatment.setup, cause.kind), trained(treatment.control, f"{cause.kind}, control")
        trials.append(_judged(task, cause, treatment, (current, treated, control), validation, goal, forced))
        if trials[-1].kept:
            setup, current = treatment.setup, treated
    too_small = "Other causes account for more, or it for few errors. --remedies={} applies its remedy anyway."
    return setup, trials + [RemedyTrial.untried(c, too_small.format(c.kind)) for c in causes if c not in chosen]


def _judged(
    task: Labelling,
    cause: Cause,
    treatment: Treatment,
    models: tuple[Model, Model, Model],
    validation: Dataset,
    goal: str,
    forced: Collection[str],
) -> RemedyTrial:
    """`models` are those without the remedy, with it, and with its control."""
    before, after, by_control = outcomes = [task.evaluate(model, validation) for model in models]
    without, treated, control = (merit_of(task.metrics(each), goal) for each in outcomes)
    provoked, (_, low, high) = None, task.gain(before, after, validation)
    standard_error = (high - low) / 2 / Z
    if treatment.provoked is not None:
        edited = dataclasses.replace(validation, texts=treatment.provoked)
        provoked = gain_between(task, task.evaluate(models[0], edited), task.evaluate(models[1], edited), validation)
    mends_hidden = bool(provoked and provoked.low is not None and provoked.low > 0)
    if cause.kind in forced:
        kept, reason = True, "You asked for it."
    elif treated > max(without + standard_error, control):
        kept, reason = True, "It helps on the validation rows, and more than its control."
    elif mends_hidden and treated >= without - NEGLIGIBLE:
        kept, reason = True, "It helps where the fault is provoked, and costs nothing elsewhere."
    elif mends_hidden:
        reason = "It helps where the fault is provoked, but lowers the score on your validation rows, which hide it."
        kept, reason = False, f"{reason} --remedies={cause.kind} applies it anyway."
    else:
        kept, reason = (
            False,
            "It does not clearly help." if treated <= without + standard_error else "Its control helps as much.",
        )
    gain, control_gain = (gain_between(task, before, each, validation) for each in (after, by_control))
    facts = cause.kind, cause.summary, cause.items, treatment.action, kept, reason
    return RemedyTrial(*facts, gain, treatment.control_action, control_gain, provoked, None)
