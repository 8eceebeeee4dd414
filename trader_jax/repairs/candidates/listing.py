"""Which candidates `auto` tries for a model, given its causes. They are listed from the cheapest to the costliest."""

import functools
from collections.abc import Callable

import numpy as np

from trader_jax.checks.capacity import TrainingFit
from trader_jax.models.heads import head_inputs, read_head
from trader_jax.models.model import Ability
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.candidates import networks, refits
from trader_jax.repairs.candidates.attempts import Logits, network_attempt
from trader_jax.repairs.candidates.last_layer import refit_last_layer
from trader_jax.repairs.candidates.state import RepairedModel, RepairState
from trader_jax.repairs.methods.recipes import Recipe
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.preparation import TextProblem
from trader_jax.repairs.search import TUNED, Attempt, Candidate
from trader_jax.repairs.teachers.distillation import Tutor, student_inputs, with_labelled_texts
from trader_jax.training.tasks.selection import selection_score

# Soft targets regularize by themselves, so a student needs little dropout, and takes high rates.
STUDENT_RECIPE = Recipe(
    adversarial=True,
    word_dropout=0.0,
    input_dropout=0.1,
    adversarial_epsilon=0.15,
    table_rate_factor=3.0,
    network_rate_factor=6.0,
)
# Causes that lie in how a model was trained, and that other training can therefore mend.
TRAINING_CAUSES = ("undertrained", "overfitted", "weak_model")
STUDENT = "student"


def list_candidates(state: RepairState) -> list[Candidate[RepairedModel]]:
    """The model as it is comes first, unless the user asked for a remedy, which must then be in the result."""
    subject = state.subject
    others = []
    if subject.network:
        others += _network_candidates(state)
    if subject.model.can(Ability.REFITTING):
        others += refits.refit_candidates(state)
    if state.has_forced_remedy and others:
        return others
    if subject.network:
        return [
            _on_texts(state.unchanged, networks.original(state.unchanged.problem, _original_logits(state))),
            *others,
        ]
    return [refits.original(state), *others]


def _network_candidates(state: RepairState) -> list[Candidate[RepairedModel]]:
    subject = state.subject
    found = state.found
    remedied = state.changed
    problem = remedied.problem
    candidates = []
    keeps_rows = not state.remedied.kept
    if keeps_rows and not subject.model.multi_label and (subject.goal != "accuracy" or found.has("rare_class")):
        candidates.append(networks.thresholds(problem, _original_logits(state)))
    last_layer = functools.cache(functools.partial(_last_layer_attempt, state))
    refit = Candidate("last_layer", "Its last layer was fitted anew.", last_layer, TUNED)

    if subject.is_pretrained:
        if not _may_gain_from_training(state):
            return [_on_texts(remedied, each) for each in candidates]
        candidates.append(refit)
        return [*(_on_texts(remedied, each) for each in candidates), _fine_tuning(state, last_layer)]

    if not state.has_forced_remedy:
        candidates.append(refit)
    if found.has("undertrained"):
        candidates.append(networks.longer_training(problem))
    if found.has("bad_vectors"):
        candidates.append(networks.regulation(problem))
    candidates.append(networks.by_recipe(problem, "distilled"))
    if state.tutor is None:
        candidates.append(networks.by_recipe(problem, "adversarial"))
    listed = [_on_texts(remedied, each) for each in candidates]
    return listed if state.tutor is None else [*listed, _student(state, state.tutor)]


def _original_logits(state: RepairState) -> Logits | None:
    """They spare a pass over the validation rows. With several labels a text, rounding could move a threshold."""
    if state.subject.model.multi_label:
        return None
    return np.log(np.maximum(state.original_answers.probabilities, np.finfo(np.float32).tiny))


def _may_gain_from_training(state: RepairState) -> bool:
    """Training a pre-trained model is costly, so one without a sign of a fault is left alone."""
    found = state.found
    if state.remedied.kept or found.has(*TRAINING_CAUSES) or state.teaching.was_requested:
        return True
    fit = TrainingFit.of(found.checked)
    return fit is None or state.seeks_no_cause or not fit.is_memorised


def _last_layer_attempt(state: RepairState) -> Attempt[Repair] | None:
    subject = state.subject
    inputs = state.remedied.inputs
    problem = state.changed.problem
    # The model that was checked has its features at hand already.
    model = subject.model.require_network()
    if not inputs.reads_like(state.given_inputs):
        model = state.changed.text_model(Repair(network_to_repair(problem)))
    tuning = (state.rows.texts, problem.data.validation.labels)
    network = refit_last_layer(model, inputs.texts, inputs.targets, tuning)
    if network is None:
        return None

    def refit() -> TableModel:
        return refit_last_layer(model, *state.all_rows(), tuning) or network

    # The layers below are unchanged, so their outputs for these rows are at hand.
    head = read_head(network, len(model.labels))
    features = head_inputs(model, state.rows.texts)
    logits = None if head is None or features is None else head.logits(features)
    return network_attempt(problem, network, refit, logits=logits)


def _fine_tuning(state: RepairState, last_layer: Callable[[], Attempt[Repair] | None]) -> Candidate[RepairedModel]:
    """Goes on from the refitted last layer if that is the better start, and learns from a tutor that is ahead."""
    subject = state.subject
    is_taught = state.tutor is not None and (state.tutor_is_ahead or state.teaching.was_requested)

    def fit() -> Attempt[RepairedModel]:
        text_problem = state.changed
        if state.tutor and is_taught:
            inputs = with_labelled_texts(subject, state.remedied.inputs, state.tutor, state.teaching.unlabelled)
            text_problem = state.problem_of(inputs)
        start: TableModel = network_to_repair(text_problem.problem)
        refitted = last_layer()
        if refitted and selection_score(refitted.metrics, subject.goal) > state.original_score:
            start = refitted.finish().without_validation()
        attempt = networks.fine_tuning_attempt(text_problem.problem, start)
        return attempt.converted(functools.partial(RepairedModel.of, text_problem))

    if is_taught:
        return Candidate(STUDENT, f"It was fine-tuned further, on its labels and on {state.tutor_name}'s answers.", fit)
    return Candidate("longer_training", "It was fine-tuned further.", fit)


def _student(state: RepairState, tutor: Tutor) -> Candidate[RepairedModel]:
    def fit() -> Attempt[RepairedModel]:
        inputs = student_inputs(state.subject, state.remedied.inputs, tutor, state.teaching.unlabelled)
        text_problem = state.problem_of(inputs)
        steps = text_problem.problem.schedule.steps_or_epochs(6, at_least=1000, at_most=8000)
        attempt = networks.recipe_attempt(text_problem.problem, STUDENT_RECIPE, steps, "Training the student")
        return attempt.converted(functools.partial(RepairedModel.of, text_problem))

    description = f"It learned {state.tutor_name}'s answers for the training texts and for variations of them"
    if tutor.word_encoder:
        description += ", starting from the encoder's word vectors"
    return Candidate(STUDENT, f"{description}.", fit)


def _on_texts(text_problem: TextProblem, candidate: Candidate[Repair]) -> Candidate[RepairedModel]:
    return candidate.converted(functools.partial(RepairedModel.of, text_problem))
