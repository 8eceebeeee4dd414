"""Detects whether a model answers the same text in different ways, as a language model that samples does."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Classified, Model
from trader_jax.probes.driver import Budget

# This many texts are classified twice. That detects a model that varies in one answer of twenty, 24 times in 25.
REPEATED_TEXTS = 32
# The test takes at most this share of a budget.
BUDGET_SHARE = 0.1
# Probabilities that differ by less than this factor differ by rounding, as they do between batches in half precision.
ROUNDING = 0.1
# For a model that answers at random, a finding is confirmed on this many further draws.
DRAWS = 16
_MAX_CHARACTERS = 2000


def differs(first: Classified, second: Classified) -> Bool[np.ndarray, " texts"]:
    """Which texts got two answers that differ by more than rounding."""
    other_decision = (first.decisions != second.decisions).reshape(len(first), -1).any(axis=1)
    gap = np.abs(first.probabilities - second.probabilities)
    mean = (first.probabilities + second.probabilities) / 2
    return other_decision | (gap > ROUNDING * mean * (1 - mean) + 1e-5).any(axis=1)


def repeats_differ(model: Model, texts: Sequence[str]) -> bool:
    """Classifies texts twice. A function whose answers differ is marked as random, and every result then says so."""
    function = model.black_box
    if function is None:
        return False
    if texts and not function.cache.is_random:
        function.cache.is_random = bool(differs(function.classify(texts), function.resample(texts)).any())
    return function.cache.is_random


def detect_randomness(model: Model, texts: Sequence[str], budget: Budget, seed: int) -> bool:
    """Classifies some texts twice, and charges the budget. Half of them lack words: a model may vary only on those."""
    if model.black_box is None:
        return False
    count = REPEATED_TEXTS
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
    return repeats_differ(model, repeated)


def random_answers_note(model: FunctionModel) -> str:
    return (
        f"The model {model.name} answers at random: asked again about the same texts, it gave other answers. Scores "
        "are those of one draw. A word's weight, a subset, a flip or the effect of a typo is reported only if it "
        "stands out from that noise. For sharper results, fix its seed or set its temperature to 0."
    )
