"""Finds the words that a model does not know, from its answers alone: it answers for them as it does for nonsense."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.editing import sample_rows
from trader_jax.checks.rows import LabelledRows, ScoredRows
from trader_jax.checks.significance import log_odds
from trader_jax.data.tokenizer import PAIR_MARK

# Each word costs a call of the model, so only the commonest are asked about.
MAX_WORDS = 20_000
# A vocabulary is mostly cut by frequency, so words are grouped by the number of training texts that have them.
FREQUENCY_EDGES = (1, 2, 3, 5, 10)
# If the model knows all or none of so many words of a group, the same is taken to hold for the others.
SAMPLED_WORDS = 30
# So many words that occur most in errors are asked about in any case.
WORDS_OF_ERRORS = 60
# A model that answers as for nonsense to more than this share of the words shows nothing by its answers.
MAX_UNKNOWN_SHARE = 0.9
_NONSENSE = ("qzxjvkwq", "xkqwzzvjb")


def unknown_words(
    held_out: ScoredRows, train: LabelledRows | None, wanted: Bool[np.ndarray, " words"], random: np.random.Generator
) -> Bool[np.ndarray, " words"] | None:
    """Which of the `wanted` words of `held_out.word_index` the model does not know.

    None if it tells hardly any word from nonsense, as a model that gives only 0 and 1 does.
    """
    index = held_out.word_index
    unknown = np.zeros(len(wanted), bool)
    nonsense, other_nonsense = _answers(held_out, _NONSENSE)
    if not _is_same(other_nonsense, nonsense):
        # A model that tells one nonsense from another reads pieces of words, and so knows them all.
        return unknown

    def ask(numbers: Int[np.ndarray, " some"]) -> None:
        unknown[numbers] = _is_same(_answers(held_out, [index.words[number] for number in numbers]), nonsense)

    numbers = np.flatnonzero(wanted)
    numbers = numbers[np.argsort(-index.texts_with[numbers], kind="stable")[:MAX_WORDS]]
    in_errors = (index.presence.T @ held_out.wrong.astype(int))[numbers]
    suspects = numbers[np.argsort(-in_errors, kind="stable")[:WORDS_OF_ERRORS]]
    ask(suspects)
    groups = np.digitize(_frequencies(held_out, train)[numbers], FREQUENCY_EDGES)
    for group in np.unique(groups):
        members = numbers[groups == group]
        sample = sample_rows(members, SAMPLED_WORDS, random)
        ask(np.setdiff1d(sample, suspects))
        asked = np.union1d(sample, np.intersect1d(suspects, members))
        rest = np.setdiff1d(members, asked)
        if unknown[asked].any() and not unknown[asked].all():
            ask(rest)
        else:
            unknown[rest] = unknown[asked[0]]
    return None if index.texts_with[unknown].sum() > MAX_UNKNOWN_SHARE * index.texts_with[numbers].sum() else unknown


def _frequencies(held_out: ScoredRows, train: LabelledRows | None) -> Int[np.ndarray, " words"]:
    """How many training texts have each held-out word. Without training rows, how many held-out texts."""
    if train is None:
        return held_out.word_index.texts_with
    counts = dict(zip(train.word_index.words, train.word_index.texts_with.tolist(), strict=True))
    return np.array([counts.get(word, 0) for word in held_out.word_index.words])


def _answers(held_out: ScoredRows, words: Sequence[str]) -> Float[np.ndarray, "words labels"]:
    parts = held_out.data.texts[0].count(PAIR_MARK) + 1
    return log_odds(held_out.model.probabilities(PAIR_MARK.join([word] * parts) for word in words))


def _is_same(
    answers: Float[np.ndarray, "*words labels"], other: Float[np.ndarray, " labels"]
) -> Bool[np.ndarray, "*words"]:
    return np.abs(answers - other).max(axis=-1) < 1e-5
