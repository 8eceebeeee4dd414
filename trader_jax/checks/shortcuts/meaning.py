"""Whether a phrase means its class, judged by a reference model that has seen no text with it.

Such a model knows the phrase only by its separate words, their spelling and, with an encoder, their meaning. That can
clear an honest phrase such as "my card payment". It cannot convict one: many honest words are unlike any other.
"""

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.rows import LabelledRows
from trader_jax.checks.shortcuts.candidates import ShortcutCandidate
from trader_jax.checks.word_index import EDGE
from trader_jax.data.tokenizer import PAIR_MARK

# A phrase means its class if it speaks for it more than this share of the phrases of other classes' texts do. So one
# real shortcut in twenty is cleared by chance.
CONTROL_QUANTILE = 0.95
# Enough to place that quantile.
CONTROL_PHRASES = 200


def means_its_class(candidate: ShortcutCandidate, reference: ReferenceFit, fitted: LabelledRows, seed: int) -> bool:
    """Refits the reference without the texts that have the phrase, and asks it about the phrase alone.

    Args:
        candidate: The phrase and its class.
        reference: The reference model.
        fitted: The rows that it was fitted on.
        seed: Fixes the control phrases.
    """
    without = ~fitted.word_index.containing(candidate.phrase)
    in_class = fitted.has_label[:, candidate.label]
    controls = _control_phrases(fitted, without & ~in_class, len(candidate.phrase), np.random.default_rng(seed))
    if not controls or not (without & in_class).any():
        return False
    texts = [" ".join(candidate.phrase), *controls]
    if reference.features.is_pair:
        texts = [PAIR_MARK + text if candidate.place.part else text + PAIR_MARK for text in texts]
    support = reference.model.refit(reference.model.rows[without]).predict(texts)[:, candidate.label]
    return bool(support[0] > np.quantile(support[1:], CONTROL_QUANTILE))


def _control_phrases(
    fitted: LabelledRows, rows: Bool[np.ndarray, " rows"], length: int, random: np.random.Generator
) -> list[str]:
    """Runs of at most `length` words from random places in the chosen rows.

    Each starts with another word. Else most would be stop words, which any word with a meaning outdoes.
    """
    index = fitted.word_index
    places = random.permutation(np.flatnonzero(rows[index.rows] & (index.stream != EDGE)))
    places = places[np.unique(index.stream[places], return_index=True)[1]]
    phrases = []
    for start in random.permutation(places)[:CONTROL_PHRASES]:
        numbers = [*index.stream[start : start + length], EDGE]
        phrases.append(" ".join(index.words[number] for number in numbers[: numbers.index(EDGE)]))
    return phrases
