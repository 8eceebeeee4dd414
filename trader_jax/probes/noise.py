"""Detects a stochastic model: one whose outputs for the same text vary, as those of a sampling language model do."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.probes.driver import Budget

# This many texts are classified twice. That has a 96% chance to detect a model that varies in one answer of twenty.
REPEATED_TEXTS = 32
# For a model that gives label names, each call may cost money. That chance then holds for one answer in six.
REPEATED_NAMES = 16
# The test takes at most this share of the budget of forward passes.
BUDGET_SHARE = 0.1
# A difference in log-odds below about this counts as rounding, such as that between batches in half precision.
ROUNDING = 0.1
# For a model that answers at random, a finding is confirmed on this many further draws, and has to hold in this share.
DRAWS = 16
MIN_SUCCESS_RATE = 0.75
_MAX_CHARACTERS = 2000


def differs(first: Classified, second: Classified) -> Bool[np.ndarray, " texts"]:
    """Which texts got two answers that differ by more than rounding."""
    other_decision = (first.decisions != second.decisions).reshape(len(first), -1).any(axis=1)
    gap = np.abs(first.probabilities - second.probabilities)
    mean = (first.probabilities + second.probabilities) / 2
    return other_decision | (gap > ROUNDING * mean * (1 - mean) + 1e-5).any(axis=1)


def repeats_differ(model: Model, texts: Sequence[str]) -> bool:
    """Classifies texts twice. A black-box model whose outputs differ is marked as random, which results then report."""
    black_box = model.black_box
    if black_box is None:
        return False
    if texts and not black_box.cache.is_random:
        black_box.cache.is_random = bool(differs(black_box.classify(texts), black_box.resample(texts)).any())
    return black_box.cache.is_random


def detect_randomness(model: Model, texts: Sequence[str], budget: Budget, seed: int) -> bool:
    """Classifies some texts twice, and charges the budget. Half have words deleted: a model may vary only on those."""
    if model.black_box is None:
        return False
    has_confidence = model.can(Ability.CONFIDENCE)
    count = REPEATED_TEXTS if has_confidence else REPEATED_NAMES
    if budget.limit is not None:
        count = min(count, int(BUDGET_SHARE * budget.limit / 2))
    random = np.random.default_rng(seed)
    rows = itertools.islice(itertools.cycle(random.permutation(len(texts)).tolist()), count)
    repeated = []
    for number, row in enumerate(rows):
        text = texts[row][:_MAX_CHARACTERS]
        if number % 2:
            text = rewrite(text, random.random(len(word_spans(text))) < 0.5)
        repeated.append(text)
    budget.spend(2 * len(repeated))
    if has_confidence or not repeated:
        return repeats_differ(model, repeated)
    # Spaces are added at first, so that a model which ignores them is never sent the same text twice.
    spaced = [text + " " * (1 + repeated[:number].count(text)) for number, text in enumerate(repeated)]
    changed = np.flatnonzero(differs(model.classify(repeated), model.classify(spaced)))
    if not len(changed) or model.black_box.cache.is_random:
        return model.black_box.cache.is_random
    pairs = [text for place in changed for text in (repeated[place], spaced[place])]
    again = list(itertools.islice(itertools.cycle(pairs), count))
    budget.spend(len(again))
    return repeats_differ(model, again)


def random_answers_note(model: FunctionModel) -> str:
    return (
        f"The model {model.name} answers at random: asked again about the same texts, it gave other answers. Scores "
        "are those of one draw. A word's weight, a subset, a flip or the effect of a typo is reported only if it "
        "stands out from that noise. For sharper results, fix its seed or set its temperature to 0."
    )
