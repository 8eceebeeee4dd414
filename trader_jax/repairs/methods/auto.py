"""`auto`, the default method: find the causes of errors, try their remedies, and choose the best of a few candidates.

`repair_automatically` takes all these steps. `list_candidates` says what is tried, and `choose` holds the one rule.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.findings import Cause
from trader_jax.data.dataset import Dataset
from trader_jax.models.inference import outputs
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.baseline import keep_original, network_to_repair, train_baseline
from trader_jax.repairs.last_layer import calibrate, move_thresholds
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.methods.recipes import (
    RECIPES,
    RELIABLE_VALIDATION_ROWS,
    Recipe,
    RecipeRun,
    finish_recipe,
    recipe_run,
    recipe_steps,
)
from trader_jax.repairs.outcome import Details, MethodCandidate, RemedyTrial, Repair
from trader_jax.repairs.preparation import TextProblem, tables_for_folds
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.remedy_trials import check_again, find_causes, try_remedies
from trader_jax.repairs.retraining import final_repair, retraining_run, training_groups
from trader_jax.repairs.teaching import Teaching, refit_student, student_problem, student_recipe, student_steps
from trader_jax.stats.intervals import Z
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.selection import held_out_scores, selection_score
from trader_jax.training.tasks.text_classification import ClassificationTask

# The checks and the remedies hold the texts in memory, so they are skipped on more training rows than this.
MAX_ROWS_FOR_REMEDIES = 100_000
INNER_FOLDS = 3
# Cross-validation trains for this share of the epochs. By then a recipe has most of its accuracy.
INNER_EPOCH_SHARE = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class MethodResult:
    """What a repair method made, and what it found on the way.

    Attributes:
        text_problem: The tokenizer and the rows that the final network was trained with.
        repair: That network.
        causes: What the checks found in the model before the repair.
        remedies: What was tried against those causes.
        teacher: The fine-tuned encoder, if there was one.
        linear_share: The linear model's share in the student's targets, if there was a student.
        notes: What the user should know.
    """

    text_problem: TextProblem
    repair: Repair
    causes: tuple[Cause, ...] = ()
    remedies: tuple[RemedyTrial, ...] = ()
    teacher: TextModel | None = None
    linear_share: float | None = None
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """One way to get a model.

    Attributes:
        name: What the report calls it.
        problem: The rows that it trains on, and the weights that it starts from.
        recipe: How it trains. None leaves the model as it is.
        steps: For how long.
        refit: Trains it for a number of steps with the validation rows added. By default the recipe does that.
        preferred: Whether it is the best as a rule, and so should not lose to the noise of a few validation rows.
    """

    name: str
    problem: Problem
    recipe: Recipe | None = None
    steps: int = 0
    refit: Callable[[int], TableModel] | None = None
    preferred: bool = False


def repair_automatically(
    task: ClassificationTask,
    original: TextProblem,
    train: Dataset,
    validation: Dataset,
    validation_given: bool,
    teaching: Teaching,
) -> MethodResult:
    """Runs `auto` on texts. `validation_given` says whether the user supplied those rows as a split of their own."""
    options = original.problem.options.auto
    inputs = original.training_inputs(train)
    found = None
    trials: list[RemedyTrial] = []
    notes = []
    if len(train) > MAX_ROWS_FOR_REMEDIES:
        notes.append(
            f"With over {MAX_ROWS_FOR_REMEDIES:,} training rows, no remedy is aimed at a cause. check finds them."
        )
    elif "none" not in options.remedies:
        encoder = teaching.encoder.sentence_vectors if teaching.encoder else None
        found = find_causes(original, train, validation, validation_given, encoder)
        inputs, trials = try_remedies(task, original, inputs, found, options.remedies)
        absent = set(options.remedies) - {trial.cause for trial in trials} - {cause.kind for cause in found.causes}
        notes += [f"--remedies={kind} had no effect: no such cause was found." for kind in sorted(absent)]

    kept_remedies = {trial.cause for trial in trials if trial.kept}
    remedied = original.with_inputs(inputs, task, validation) if kept_remedies else original
    text_problems = {original.problem: original, remedied.problem: remedied}
    student = None
    teacher = None
    linear_share = None
    if teaching:
        distillation, teacher = teaching.distillation_set(task, original, inputs, validation)
        linear_share = distillation.linear_share
        taught = student_problem(task, original, inputs, validation, distillation)
        text_problems[taught.problem] = taught
        recipe = student_recipe(distillation)
        refit = functools.partial(refit_student, taught.problem, recipe)
        student = Candidate("student", taught.problem, recipe, student_steps(taught.problem), refit, preferred=True)

    # A remedy that the user asked for must be in the result, so the original is then no candidate.
    is_forced = bool(kept_remedies & set(options.remedies))
    candidates = list_candidates(None if is_forced else original.problem, remedied.problem, student)
    winner, repair = choose(candidates, options.optimize)
    final = text_problems[winner.problem]
    if repair.details.kept_original:
        reason = "It helped in a trial, but the original model is better still."
        trials = [dataclasses.replace(trial, kept=False, reason=reason) if trial.kept else trial for trial in trials]

    held_out = final.problem.data.validation
    if options.optimize != "accuracy":
        repair = move_thresholds(task, repair, held_out, inputs.targets, options.optimize)
    causes = tuple(found.causes) if found else ()
    for cause in causes:
        if cause.kind == "overconfident":
            repair, trial = calibrate(repair, held_out, cause)
            trials.append(trial)
    if found and trials:
        trials = check_again(found, final.text_model(Repair(repair.without_validation())), trials)
    return MethodResult(final, repair, causes, tuple(trials), teacher, linear_share, tuple(notes))


@METHODS.register("auto")
def auto(problem: Problem) -> Repair:
    """`auto` on token ids. Without texts, it can look for no cause and have no teacher."""
    _, repair = choose(list_candidates(problem, problem), problem.options.auto.optimize)
    return repair


def list_candidates(original: Problem | None, remedied: Problem, student: Candidate | None = None) -> list[Candidate]:
    """The original model, the recipes on the rows as the remedies left them, and a teacher's student."""
    names = ["distilled"]
    # The student is trained adversarially itself, and takes that recipe's place.
    if student is None:
        names.append("adversarial")
    if remedied.start.pretrained:
        names.append("table_only")
    candidates = [Candidate(name, remedied, RECIPES[name], recipe_steps(remedied)) for name in names]
    if original is not None:
        candidates.insert(0, Candidate("original", original))
    if student is not None:
        candidates.append(student)
    return candidates


class _ScoredCandidate(NamedTuple):
    """A candidate's metrics on rows that it was not trained on. Cross-validation leaves no `network`."""

    candidate: Candidate
    metrics: Mapping[str, float]
    steps: int
    network: TableModel | None = None
    # Whether the likeliest label is right, for each validation row.
    correct: Bool[np.ndarray, " rows"] | None = None


def choose(candidates: Sequence[Candidate], goal: str) -> tuple[Candidate, Repair]:
    """The candidate that scores best on held-out rows, and its final model. A tie goes to the earlier one.

    A `preferred` candidate also wins where it is less than a standard error behind, unless behind the user's own model.
    """
    cross_validates = _should_cross_validate(candidates)
    results = _cross_validate(candidates) if cross_validates else _validate(candidates)
    # Networks can be large, so only the leader's is kept in memory.
    best = next(results)
    tried = [MethodCandidate(best.candidate.name, **best.metrics)]
    for result in results:
        tried.append(MethodCandidate(result.candidate.name, **result.metrics))
        if selection_score(result.metrics, goal) + _allowance(result, best) > selection_score(best.metrics, goal):
            best = result

    details = Details(
        chosen_method=best.candidate.name,
        chosen_by="inner cross-validation" if cross_validates else "validation split",
        candidates=tuple(tried),
        chosen=candidates.index(best.candidate),
    )
    return best.candidate, _final_repair(best, details)


def _allowance(challenger: _ScoredCandidate, leader: _ScoredCandidate) -> float:
    """How far the challenger may be behind the leader, and still win."""
    is_users_model = leader.candidate.recipe is None and leader.candidate.problem.start.network is not None
    if not challenger.candidate.preferred or is_users_model or challenger.correct is None or leader.correct is None:
        return 0.0
    gain = Resampler(np.arange(len(leader.correct))).accuracy_gain(leader.correct, challenger.correct)
    return (gain.high - gain.low) / 2 / Z


def _final_repair(best: _ScoredCandidate, details: Details) -> Repair:
    candidate, _, steps, network, _ = best
    if candidate.recipe is None:
        details = dataclasses.replace(details, kept_original="No method beat it on held-out rows.")
        return keep_original(candidate.problem, details)
    if candidate.refit is None:
        return finish_recipe(candidate.problem, candidate.recipe, details, steps, network)
    assert network is not None
    return final_repair(candidate.problem, details, lambda: network, functools.partial(candidate.refit, steps))


def _should_cross_validate(candidates: Sequence[Candidate]) -> bool:
    """Whether the validation rows are too few, and the training rows can be held out in their place.

    They cannot if the user's model has seen them. Nor can they after a remedy or with a teacher, since repeated rows,
    edited copies and the teacher's targets would leak between the folds.
    """
    problem = candidates[0].problem
    on_original_rows = candidates[0].recipe is None and all(each.problem is problem for each in candidates)
    is_small = len(problem.data.validation) < RELIABLE_VALIDATION_ROWS
    return is_small and on_original_rows and problem.start.network is None


def _validate(candidates: Sequence[Candidate]) -> Iterator[_ScoredCandidate]:
    """Trains each candidate on the training rows, and scores it on the validation rows."""

    def scored(candidate: Candidate, network: TableModel, steps: int) -> _ScoredCandidate:
        data = candidate.problem.data
        logits = outputs(network, data.validation)
        labels = data.validation.labels
        top = logits.argmax(axis=1)
        correct = top == labels if labels.ndim == 1 else labels[np.arange(len(top)), top] > 0
        return _ScoredCandidate(candidate, held_out_scores(logits, labels, data.link), steps, network, correct)

    for (problem, trains), alike in itertools.groupby(candidates, lambda each: (each.problem, each.recipe is not None)):
        if not trains:
            yield from (scored(candidate, network_to_repair(problem), 0) for candidate in alike)
            continue
        stops_early = len(problem.data.validation) >= RELIABLE_VALIDATION_ROWS
        for group in training_groups(problem, list(alike)):
            runs = [recipe_run(problem, each.recipe, problem.data.train, each.steps) for each in group if each.recipe]
            stage = "Trying " + ", ".join(each.name for each in group)
            results = problem.trainer.fit([each.run for each in runs], stage, keep_best=stops_early)
            for candidate, run, result in zip(group, runs, results, strict=True):
                yield scored(candidate, run.to_network(result.params), result.step)


def _cross_validate(candidates: Sequence[Candidate]) -> Iterator[_ScoredCandidate]:
    """Scores each candidate on its out-of-fold predictions for all training and validation rows."""
    problem = candidates[0].problem
    schedule = problem.schedule
    rows = problem.data.all_rows
    resampler = problem.data.resampler or Resampler(rows.copies())
    fold_of_row = resampler.folds(_strata(rows.labels), INNER_FOLDS, problem.options.training.seed)
    held_out = [np.flatnonzero(fold_of_row == fold) for fold in np.unique(fold_of_row)]
    corpora = [rows.take(np.flatnonzero(fold_of_row != fold)) for fold in np.unique(fold_of_row)]
    tables = tables_for_folds(problem, corpora)

    def fold_runs(candidate: Candidate) -> Iterator[RecipeRun]:
        for corpus, table in zip(corpora, tables, strict=True):
            if candidate.recipe is None:
                steps = schedule.scaled_steps(train_baseline(problem).step, corpora[0])
                yield RecipeRun(dataclasses.replace(retraining_run(problem, table, steps), corpus=corpus))
            else:
                steps = schedule.scaled_steps(math.ceil(INNER_EPOCH_SHARE * candidate.steps), corpora[0])
                yield recipe_run(problem, candidate.recipe, corpus, steps, table)

    runs = {candidate: list(fold_runs(candidate)) for candidate in candidates}
    all_runs = [each.run for folds in runs.values() for each in folds]
    results = iter(problem.trainer.fit(all_runs, "Cross-validating methods"))
    labels = rows.labels[np.concatenate(held_out)]
    for candidate, folds in runs.items():
        logits = [
            outputs(run.to_network(next(results).params), rows.take(positions))
            for run, positions in zip(folds, held_out, strict=True)
        ]
        metrics = held_out_scores(np.concatenate(logits), labels, problem.data.link)
        yield _ScoredCandidate(candidate, metrics, candidate.steps)


def _strata(labels: Int[np.ndarray, "texts *classes"]) -> Int[np.ndarray, " texts"]:
    """Each text's class, or the rarest of its labels."""
    return labels if labels.ndim == 1 else (labels / np.maximum(labels.sum(axis=0), 1)).argmax(axis=1)
