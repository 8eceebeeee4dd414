"""For `bad_vectors`: the blamed words start from the mean vector, and so learn their meaning from the labels alone."""

import dataclasses
from collections.abc import Iterable

from trader_jax.errors import quoted
from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment


def reset(setup: Setup, case: Case) -> Treatment:
    words = [word for word in case.cause.items if len(setup.tokenizer.word_ids(word)) == 1]
    if not words:
        raise CannotTreat("These words are made of pieces that other words share.")
    random = case.evidence.random()
    others = [case.train.wording.as_common_as(word, 1, random)[0] for word in words]
    return Treatment(
        f"The vectors of {quoted(words, 3)} are learned anew.",
        _blanked(setup, words),
        "Those of random words as common are.",
        _blanked(setup, others),
    )


def _blanked(setup: Setup, words: Iterable[str]) -> Setup:
    table = setup.table.copy()
    table[[token for word in words for token in setup.tokenizer.word_ids(word)]] = setup.table.mean(axis=0)
    return dataclasses.replace(setup, table=table)
