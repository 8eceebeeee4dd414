"""The words that a model leans on most. Only a person can tell which of them are good reasons."""

from collections.abc import Sequence

import numpy as np

from trader_jax.checks.budget import affordable
from trader_jax.checks.editing import remove_phrases, sample_rows
from trader_jax.checks.findings import Reliance
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.shortcuts.shortcut import Shortcut
from trader_jax.checks.word_index import Phrase

# The commonest words are searched, which bounds the memory with many classes. A word needs a few texts for a mean.
SEARCHED_WORDS = 2000
MIN_TEXTS = 3
# So many words are each removed from so many texts: at most 300 calls of the model.
TRIED_WORDS = 25
TEXTS_PER_WORD = 12
# A smaller fall in probability seldom changes an answer.
MIN_EFFECT = 0.05
# As many as a person will read.
MAX_LISTED = 15


def find_reliances(
    held_out: ScoredRows, shortcuts: Sequence[Shortcut], cleared: Sequence[Shortcut], seed: int
) -> tuple[Reliance, ...]:
    """Removes the words that go with the model's answers, and lists those whose removal matters most over all texts.

    Args:
        held_out: The rows to edit.
        shortcuts: Their words are left out, since they are reported as a cause.
        cleared: Phrases that the model follows and that were not shown to be shortcuts. They are tried too.
        seed: Fixes the samples of texts.
    """
    random = np.random.default_rng(seed)
    reported = {word for shortcut in shortcuts for word in shortcut.phrase}
    labels = {phrase: label for phrase, label in _leaning_words(held_out).items() if phrase[0] not in reported}
    labels |= {shortcut.phrase: shortcut.label for shortcut in cleared}
    with_phrase = {phrase: np.flatnonzero(held_out.word_index.containing(phrase)) for phrase in labels}
    with_phrase = {phrase: rows for phrase, rows in with_phrase.items() if len(rows)}
    count = affordable(held_out.model, TEXTS_PER_WORD, calls_each=max(len(with_phrase), 1), at_least=MIN_TEXTS)
    tried = {phrase: sample_rows(rows, count, random) for phrase, rows in with_phrase.items()}
    texts = [remove_phrases(held_out.data.texts[row], {phrase}) for phrase, rows in tried.items() for row in rows]
    after = held_out.model.probabilities(texts)

    reliances = []
    start = 0
    for phrase, rows in tried.items():
        label = labels[phrase]
        effect = float(np.mean(held_out.probabilities[rows, label] - after[start : start + len(rows), label]))
        start += len(rows)
        if effect >= MIN_EFFECT:
            reliances.append(Reliance(" ".join(phrase), held_out.model.labels[label], len(with_phrase[phrase]), effect))
    reliances.sort(key=lambda reliance: -reliance.effect * reliance.texts)
    return tuple(reliances[:MAX_LISTED])


def _leaning_words(held_out: ScoredRows) -> dict[Phrase, int]:
    """The words whose texts most clearly get a higher probability of some class than other texts, with that class."""
    index = held_out.word_index
    common = np.argsort(-index.texts_with, kind="stable")[:SEARCHED_WORDS]
    common = common[index.texts_with[common] >= MIN_TEXTS]
    excess = index.presence[:, common].T @ (held_out.probabilities - held_out.probabilities.mean(axis=0))
    strength = excess.max(axis=1) / np.sqrt(index.texts_with[common])
    strongest = np.argsort(-strength, kind="stable")[:TRIED_WORDS]
    return {(index.words[common[place]],): int(excess[place].argmax()) for place in strongest}
