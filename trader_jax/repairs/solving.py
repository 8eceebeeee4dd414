"""One repair method, from a prepared problem to a model of texts. `auto` follows the causes, and may have a teacher."""

import dataclasses
import functools

import numpy as np

from trader_jax.checks.base import Cause
from trader_jax.data.dataset import Dataset
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.aimed.base import Setup
from trader_jax.repairs.auto import auto
from trader_jax.repairs.last_layer import calibrated, with_moved_thresholds
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.outcome import Details, MethodCandidate, Repair
from trader_jax.repairs.preparation import Prepared
from trader_jax.repairs.recipes import RECIPES, finish_recipe, recipe_steps, train_recipe
from trader_jax.repairs.teaching import Teaching, student_of, train_student
from trader_jax.repairs.treating import Examination, RemedyTrial, treat
from trader_jax.stats.intervals import Z
from trader_jax.training.tasks.held_out import merit_of
from trader_jax.training.tasks.labelling import Labelling

# The checks and the remedies hold the texts in memory.
MOST_TREATED_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows that a method may read. `apart` says whether the user supplied `validation` as a split of its own."""

    train: Dataset
    validation: Dataset
    apart: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """A method's result.

    Attributes:
        prepared: How its network reads texts.
        repair: The network.
        causes: What the checks found in the model before.
        remedies: What was tried against that.
        teacher: The fine-tuned encoder, if there was one.
        linear_share: The linear model's part in what a student was taught.
        notes: What the user should know.
    """

    prepared: Prepared
    repair: Repair
    causes: tuple[Cause, ...] = ()
    remedies: tuple[RemedyTrial, ...] = ()
    teacher: TextModel | None = None
    linear_share: float | None = None
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def model(self) -> TextModel:
        return self.prepared.model_of(self.repair)


def solve(task: Labelling, prepared: Prepared, rows: Rows, method: str, teaching: Teaching) -> Solution:
    """Runs a method. Any but `auto` is one fixed procedure."""
    options, setup = prepared.problem.options, prepared.setup(rows.train)
    if method != "auto":
        return Solution(prepared, METHODS[method](prepared.problem))
    examined, notes = None, []
    trials: list[RemedyTrial] = []
    if len(rows.train) > MOST_TREATED_ROWS:
        notes.append(f"With over {MOST_TREATED_ROWS:,} training rows, no remedy is aimed at a cause. check finds them.")
    elif "none" not in options.remedies:
        encoder = teaching.encoder.sentence_vectors if teaching.encoder else None
        examined = Examination.of(prepared, rows.train, rows.validation, rows.apart, encoder)
        setup, trials = treat(task, prepared, setup, examined, options.remedies)
        absent = set(options.remedies) - {trial.cause for trial in trials} - {cause.kind for cause in examined.causes}
        notes += [f"--remedies={kind} had no effect: no such cause was found." for kind in sorted(absent)]

    is_forced = any(trial.kept and trial.cause in options.remedies for trial in trials)
    treated = prepared.set_up(setup, task, rows.validation) if any(trial.kept for trial in trials) else prepared
    if teaching or treated is not prepared:
        solution = _best_candidate(task, prepared, treated, setup, rows.validation, teaching, is_forced)
    else:
        solution = Solution(prepared, auto(prepared.problem))
    if solution.repair.details.kept_original:
        outdone = "It helped in a trial, but the original model is better still."
        trials = [dataclasses.replace(trial, kept=False, reason=outdone) if trial.kept else trial for trial in trials]

    repair, problem = solution.repair, solution.prepared.problem
    if options.optimize != "accuracy":
        repair = with_moved_thresholds(task, repair, problem.validation, setup.targets, options.optimize)
    for cause in examined.causes if examined else ():
        if cause.kind == "overconfident":
            repair, trial = calibrated(repair, problem.validation, cause)
            trials.append(trial)
    if examined and trials:
        trials = examined.after(solution.prepared.model_of(Repair(repair.without_validation())), trials)
    causes = tuple(examined.causes if examined else ())
    return dataclasses.replace(solution, repair=repair, causes=causes, remedies=tuple(trials), notes=tuple(notes))


def _best_candidate(
    task: Labelling,
    plain: Prepared,
    treated: Prepared,
    setup: Setup,
    validation: Dataset,
    teaching: Teaching,
    is_forced: bool,
) -> Solution:
    """The original, the general recipes on the treated rows, or the student.

    Inner folds would share repeated and edited rows, and the teacher's knowledge, so the validation rows judge. On few
    rows that is mostly noise, so the candidate that is best as a rule stays unless another is a standard error ahead.
    The user's own model only has to be as good.
    """
    problem, steps = treated.problem, recipe_steps(treated.problem)
    candidates = {} if is_forced else {"original": (plain, plain.problem.model)}
    for name in ("distilled",) if teaching else ("adversarial", "distilled"):
        candidates[name] = treated, train_recipe(problem, RECIPES[name], problem.train, steps, f"Trying {name}")
    teacher = share = None
    if teaching:
        lessons, teacher = teaching.lessons(task, plain, setup, validation)
        student, share = student_of(task, plain, setup, validation, lessons), lessons.linear_share
        candidates["student"] = student, train_student(student.problem, lessons)

    names = list(candidates)
    outcomes = [task.evaluate(reader.model_of(Repair(network)), validation) for reader, network in candidates.values()]
    metrics = list(map(task.metrics, outcomes))
    leads = []
    for name, own, outcome in zip(names[:-1], metrics, outcomes, strict=False):
        _, low, high = task.gain(outcomes[-1], outcome, validation)
        lead = merit_of(own, problem.options.optimize) - merit_of(metrics[-1], problem.options.optimize)
        leads.append(lead if name == "original" and problem.given is not None else lead - (high - low) / 2 / Z)
    place = int(np.argmax([*leads, 0.0]))
    tried = tuple(MethodCandidate(name, **own) for name, own in zip(names, metrics, strict=True))
    details, (reader, network) = Details(names[place], "validation split", tried, place), candidates[names[place]]
    if names[place] == "original":
        details = dataclasses.replace(details, kept_original="No method beat it on held-out rows.")
        repair = dataclasses.replace(plain.problem.original, details=details)
    elif names[place] == "student":
        repair = reader.problem.finish(details, lambda: network, lambda: train_student(reader.problem, lessons, True))
    else:
        repair = finish_recipe(problem, RECIPES[names[place]], details, steps, network)
    return Solution(reader, repair, teacher=teacher, linear_share=share)
