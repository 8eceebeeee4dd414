"""For `bad_vectors`: the blamed words start from the mean vector, and so learn their meaning from the labels alone."""

import dataclasses
from collections.abc import Iterable

from trader_jax.errors import quoted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs


@REMEDIES.register("bad_vectors")
def reset_vectors(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    assert inputs.tokenizer is not None, "Only a network has this cause."
    words = [word for word in target.cause.items if len(inputs.tokenizer.word_ids(word)) == 1]
    if not words:
        raise RemedyNotApplicable("These words are made of pieces that other words share.")
    random = target.checked.random()
    others = [target.train.word_index.control_words(word, 1, random)[0] for word in words]
    return Proposal(
        f"The vectors of {quoted(words, 3)} are learned anew.",
        _with_mean_vectors(inputs, words),
        "The vectors of random words that are as common are learned anew.",
        _with_mean_vectors(inputs, others),
    )


def _with_mean_vectors(inputs: TrainingInputs, words: Iterable[str]) -> TrainingInputs:
    assert inputs.tokenizer is not None and inputs.table is not None
    table = inputs.table.copy()
    table[[token for word in words for token in inputs.tokenizer.word_ids(word)]] = inputs.table.mean(axis=0)
    return dataclasses.replace(inputs, table=table)
