"""`auto`, the default method: finds the causes of errors, tries their remedies, and searches for the best model.

`repair_automatically` takes all these steps in order.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from trader_jax.checks.findings import Cause
from trader_jax.data.dataset import concatenate
from trader_jax.errors import UserError
from trader_jax.models.mixture import MIXTURE
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.best import (
    REPAIRED,
    Contender,
    best_of,
    mixture_contender,
    reference_contender,
    teacher_contender,
)
from trader_jax.repairs.calibration import calibrate
from trader_jax.repairs.candidates.listing import STUDENT, list_candidates
from trader_jax.repairs.candidates.networks import ORIGINAL
from trader_jax.repairs.candidates.state import RepairedModel, RepairState
from trader_jax.repairs.causes import MAX_CHECKED_ROWS, EarlierCheck, FoundCauses, check_again, find_causes
from trader_jax.repairs.duration import duration_notice
from trader_jax.repairs.methods.auto import search_details
from trader_jax.repairs.out_of_scope import DeclineTarget, best_at_declining
from trader_jax.repairs.outcome import Details, RemedyTrial
from trader_jax.repairs.remedied_reference import RemediedReference
from trader_jax.repairs.remedy_trials import Remedied, try_remedies
from trader_jax.repairs.search import TUNED, SearchResult, search, standard_error
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.distillation import Tutor
from trader_jax.repairs.teachers.pretrained import fine_tune_teacher
from trader_jax.repairs.teachers.teaching import Teaching
from trader_jax.training.tasks.selection import selection_score


@dataclasses.dataclass(frozen=True, eq=False)
class MethodResult:
    """What a repair method made, and what it found on the way.

    Attributes:
        repaired: The model of the user's own architecture.
        details: What the method tried and chose.
        changes: What was done to the model, in plain sentences.
        others: Models of other kinds, by name.
        best: The name of the best model: `repaired`, or one of `others`.
        threshold: The confidence below which the best model declines, where texts are out of scope.
        validation_scores: Each model's metrics on the rows that chose, by name.
        others_used_validation: Whether the reference model has learned the validation rows.
        remedied: The training rows with the remedies that helped.
        causes: What the checks found in the model before the repair.
        remedies: What was tried against those causes.
        notes: What the user should know.
    """

    repaired: RepairedModel
    details: Details
    changes: Sequence[str] = ()
    others: Mapping[str, Model] = dataclasses.field(default_factory=dict)
    best: str = REPAIRED
    threshold: float | None = None
    validation_scores: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    others_used_validation: bool = False
    remedied: Remedied | None = None
    causes: Sequence[Cause] = ()
    remedies: Sequence[RemedyTrial] = ()
    notes: Sequence[str] = ()


def repair_automatically(
    subject: Subject,
    teaching: Teaching,
    earlier: EarlierCheck | None = None,
    *,
    out_of_scope: DeclineTarget | None = None,
    own_architecture_only: bool = False,
) -> MethodResult:
    """Runs `auto` on texts.

    Args:
        subject: The model and its rows.
        teaching: The encoder, and any teacher and unlabelled texts.
        earlier: A check whose work is reused, as far as it fits.
        out_of_scope: The label to decline with, and the validation rows that have it.
        own_architecture_only: Whether no model of another kind may be the best.
    """
    subject.announce(duration_notice(subject, teaching))
    found = find_causes(subject, teaching.encoder, earlier)
    remedied = try_remedies(subject, found)
    rows = concatenate([subject.validation, *remedied.provoking]) if remedied.provoking else subject.validation
    state, contenders = _with_tutor(RepairState(subject, found, remedied, rows, teaching))

    target = math.inf if own_architecture_only else _good_enough(state)
    searched = search(list_candidates(state), subject.goal, len(rows), target, subject.announce)
    repaired = searched.attempt.finish()
    trials = list(remedied.trials)
    is_changed = searched.winner.name != ORIGINAL
    if not is_changed:
        trials = list(map(_not_applied, trials))
    changes = [trial.remedy for trial in trials if trial.kept and trial.remedy]
    if is_changed:
        changes.append(searched.winner.description)
    trials = check_again(found, repaired.before_refit, trials)
    for cause in found.causes:
        if cause.kind == "overconfident" and subject.model.can(Ability.NEW_TEXTS):
            repaired, trial = calibrate(subject, repaired, cause)
            trials.append(trial)
            if trial.kept:
                changes.append(f"{trial.remedy} That changes its confidence, and no answer.")

    contenders = _with_repaired(state, searched, repaired, [] if own_architecture_only else contenders)
    threshold = None
    if out_of_scope:
        best, threshold = best_at_declining(subject, contenders, out_of_scope)
    else:
        best = best_of(_usable(contenders), subject.goal, len(rows))
    # A mixture is shown only where it wins, since it is just its members over again.
    shown = [each for each in contenders[1:] if each.name == best.name or each.name != MIXTURE]
    return MethodResult(
        repaired,
        search_details(searched, repaired.note),
        changes,
        others={each.name: each.finish() for each in shown},
        best=best.name,
        threshold=threshold,
        validation_scores={ORIGINAL: state.original_metrics} | {each.name: each.metrics for each in contenders},
        others_used_validation=bool(_validation_repeats(state)),
        remedied=remedied,
        causes=found.causes,
        remedies=trials,
        notes=_notes(subject, found, remedied),
    )


def _usable(contenders: list[Contender]) -> list[Contender]:
    """Logged answers are no model to hand back."""
    usable = [each for each in contenders if each.model.can(Ability.NEW_TEXTS)]
    if not usable:
        raise UserError("There are too few training rows to fit a model in place of the logged one. Give more rows.")
    return usable


def _with_tutor(state: RepairState) -> tuple[RepairState, list[Contender]]:
    """Fits the reference model and any teacher on the remedied rows. The strongest of them tutors a student."""
    subject = state.subject
    teaching = state.teaching
    inputs = state.remedied.inputs
    contenders = []
    second_opinion = None
    word_encoder: TextModel | FrozenEncoder | None = None
    if state.found.has_reference and not state.found.is_sample:
        reference = RemediedReference.of(state.found.checked, inputs)
        contenders.append(reference_contender(subject, reference, state.rows, _validation_repeats(state)))
        second_opinion = reference.on_training_rows()
        # An encoder that the reference has no use for does not suit these texts.
        if teaching.encoder and reference.model.uses_encoder:
            word_encoder = teaching.encoder
    if teaching.teacher:
        subject.announce(f"Fine-tuning the teacher {teaching.teacher.name}")
        word_encoder = fine_tune_teacher(teaching.teacher, subject, inputs)
        contenders.append(teacher_contender(subject, word_encoder, state.rows))
    if len(contenders) > 1:
        contenders.append(mixture_contender(subject, list(contenders), state.rows))
    if contenders:
        strongest = best_of(contenders, subject.goal, len(state.rows))
        tutor = Tutor(strongest.model, second_opinion, word_encoder)
        state = dataclasses.replace(state, tutor=tutor, strongest=strongest)
    if state.found.has_reference and state.found.is_sample:
        # It may be the best model, but it has seen too few of the rows to teach one or to end the search.
        reference = RemediedReference.unchanged(state.found.checked)
        contenders.append(reference_contender(subject, reference, state.rows, _validation_repeats(state)))
    return state, contenders


def _validation_repeats(state: RepairState) -> int | None:
    """The reference model learns the validation rows wherever the repaired model does."""
    network = state.subject.network
    return state.remedied.validation_repeats or (1 if network and network.problem.refits else None)


def _good_enough(state: RepairState) -> float:
    """The score at which the search stops. A small model is cheap to train, so it must be clearly as good."""
    if state.strongest is None or state.remedied.kept or state.teaching.was_requested:
        return math.inf
    score = selection_score(state.strongest.metrics, state.subject.goal)
    return score if state.subject.is_pretrained else score + standard_error(state.strongest.metrics, len(state.rows))


def _not_applied(trial: RemedyTrial) -> RemedyTrial:
    if not trial.kept:
        return trial
    reason = "It helped in a trial, so training.csv has it. But no model of your kind that had it beat your own."
    return dataclasses.replace(trial, kept=False, reason=reason)


def _with_repaired(
    state: RepairState, searched: SearchResult[RepairedModel], repaired: RepairedModel, others: list[Contender]
) -> list[Contender]:
    """All contenders, the repaired model first. Without a teacher, it is what the reference is mixed with."""
    subject = state.subject
    penalty = searched.winner.penalty
    if searched.winner.name != ORIGINAL and not subject.is_pretrained and state.tutor and state.tutor.word_encoder:
        # It is the best of several tries on these rows, and seldom beats a model that knows the language.
        penalty = 2 * TUNED if searched.winner.name == STUDENT else TUNED
    can_be_mixed = len(others) == 1 and subject.is_pretrained and repaired.model.lacks(Ability.FRAMEWORK_WEIGHTS)
    model = repaired.before_refit
    if can_be_mixed and model.require_network().classifier is subject.model.require_network().classifier:
        probabilities = state.original_answers.probabilities
    else:
        probabilities = model.probabilities(state.rows.texts if can_be_mixed else [])
    own = Contender(REPAIRED, model, probabilities, searched.attempt.metrics, lambda: repaired.model, penalty)
    if not can_be_mixed:
        return [own, *others]
    # Two transformers take twice the time of one, which a gain within the noise does not justify.
    mixture = dataclasses.replace(mixture_contender(subject, [*others, own], state.rows), penalty=TUNED / 2)
    return [own, *others, mixture]


def _notes(subject: Subject, found: FoundCauses, remedied: Remedied) -> list[str]:
    if found.is_sample:
        return [
            f"With over {MAX_CHECKED_ROWS:,} training rows, the reference model learns from that many, drawn at "
            "random, and no cause is sought. check seeks causes in a sample."
        ]
    known = {"none", *(trial.cause for trial in remedied.trials), *(cause.kind for cause in found.causes)}
    absent = sorted(set(subject.options.auto.remedies) - known)
    notes = [f"--remedies={kind} had no effect: no such cause was found." for kind in absent]
    if found.were_reused:
        notes.append("The causes are those of the earlier check, which had the same model and rows.")
    if subject.model.black_box and subject.model.lacks(Ability.REFITTING):
        notes.append("This model cannot be trained here. To have it repaired too, give tj.wrap a retrain function.")
    return notes
