"""`errors.csv`: every error, with its reason, and the words and training rows behind it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

from trader_jax.checks.analysis import ErrorAnalysis
from trader_jax.checks.error_words import error_word_weights
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import answer_name
from trader_jax.data.row_table import RowTable, row_table
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability
from trader_jax.reference.neighbours import contributing_rows

# Training rows are looked up for so many errors, the most confident ones. Each costs a pass over the training rows.
MAX_TRACED_ERRORS = 2000


def error_rows(analysis: ErrorAnalysis, reasons: Shaped[np.ndarray, " rows"]) -> RowTable:
    """Every error, the most confident first, with its reason and the kinds of cause that touch it.

    The errors of a model that has no confidence keep the order of the data.
    """
    examined = analysis.examined
    touched = [(cause.kind, set(cause.rows)) for cause in analysis.causes]
    wrong = np.flatnonzero(examined.wrong)
    has_confidence = analysis.inputs.model.can(Ability.CONFIDENCE)
    errors = wrong[np.argsort(-examined.confidence[wrong], kind="stable")] if has_confidence else wrong
    rows = errors.tolist()
    findings: dict[str, Sequence] = {
        "label": [answer_name(examined.model, examined.classes[row]) for row in rows],
        "prediction": [examined.answer(row) for row in rows],
        "confidence": [round(float(examined.confidence[row]), 4) if has_confidence else None for row in rows],
        "reason": reasons[errors].tolist(),
        "causes": ["|".join(dict.fromkeys(kind for kind, own in touched if row in own)) for row in rows],
        "reference": _reference_answers(analysis.inputs, errors),
        **_similar_training_rows(analysis, errors),
        "word_weights": error_word_weights(analysis.inputs.model, examined, errors),
    }
    return row_table(examined.data.take(errors), findings)


def _reference_answers(inputs: CheckInputs, errors: Int[np.ndarray, " errors"]) -> list[str]:
    reference = inputs.reference
    if reference is None:
        return [""] * len(errors)
    answers = np.concatenate([reference.held_out_decisions, reference.decide(reference.on_out_of_scope)])
    return [answer_name(inputs.model, answer) for answer in answers[errors]]


def _similar_training_rows(analysis: ErrorAnalysis, errors: Int[np.ndarray, " errors"]) -> dict[str, list[str]]:
    """The training rows that speak most for each wrong answer, in the reference model, and the text of the first."""
    numbers = [""] * len(errors)
    texts = [""] * len(errors)
    columns = {"similar_training_rows": numbers, "similar_training_text": texts}
    reference = analysis.inputs.reference
    train = analysis.inputs.train
    if not (reference and train and reference.saw_training_rows and len(errors)):
        return columns

    traced = analysis.examined.take(errors[:MAX_TRACED_ERRORS])
    # A multi-label row that only lacks labels has no wrong answer to trace.
    wrongly_given = traced.predicts_label & ~traced.has_label
    places = np.flatnonzero(wrongly_given.any(axis=1))
    classes = np.where(wrongly_given, traced.probabilities, -1).argmax(axis=1)
    feature_rows = np.concatenate([reference.held_out_rows, reference.out_of_scope_rows])
    found, _ = contributing_rows(reference.model, feature_rows[errors[places]], classes[places])
    for place, candidates in zip(places.tolist(), found.tolist(), strict=True):
        # The training rows are the first feature rows, so both have the same numbers.
        if rows := [row for row in candidates if row >= 0]:
            numbers[place] = "|".join(str(train.data.location(row).row) for row in rows)
            texts[place] = train.data.texts[rows[0]].replace(PAIR_MARK, "\n")
    return columns
