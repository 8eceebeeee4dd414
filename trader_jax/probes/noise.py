"""Whether a model answers the same text in different ways, as a language model that samples does."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Classified, Model

# So many texts are asked about twice. That notices a model that varies in one answer of twenty, 24 times in 25.
REPEATED_TEXTS = 32
# The test takes at most this share of a budget.
BUDGET_SHARE = 0.1
# Probabilities that differ by less than this factor differ by rounding, as they do between batches in half precision.
ROUNDING = 0.1
# What is found in a model that answers at random is tried this many times more.
DRAWS = 16
_LONGEST_REPEATED = 2000


class NoiseTest(NamedTuple):
    is_random: bool
    passes: int


def differs(first: Classified, second: Classified) -> Bool[np.ndarray, " texts"]:
    """Which texts got two answers that differ by more than rounding."""
    decided = (first.decisions != second.decisions).reshape(len(first), -1).any(axis=1)
    gap = np.abs(first.probabilities - second.probabilities)
    mean = (first.probabilities + second.probabilities) / 2
    return decided | (gap > ROUNDING * mean * (1 - mean) + 1e-5).any(axis=1)


def repeats_differ(model: Model, texts: Sequence[str]) -> bool:
    """Asks about texts again. A function that gives other answers is marked, and every job then says so."""
    if not isinstance(model, FunctionModel):
        return False
    if texts and not model.cache.is_random:
        model.cache.is_random = bool(differs(model.classify(texts), model.resample(texts)).any())
    return model.cache.is_random


def noise_test(model: Model, texts: Sequence[str], budget: int | None, seed: int) -> NoiseTest:
    """Asks twice about some texts. Half of them lack words, since a model may be unsure only of those."""
    if not isinstance(model, FunctionModel):
        return NoiseTest(False, 0)
    count = REPEATED_TEXTS if budget is None else min(REPEATED_TEXTS, int(BUDGET_SHARE * budget / 2))
    random = np.random.default_rng(seed)
    asked = []
    for number, row in enumerate(itertools.islice(itertools.cycle(random.permutation(len(texts)).tolist()), count)):
        text = texts[row][:_LONGEST_REPEATED]
        asked.append(rewrite(text, random.random(len(word_spans(text))) < 0.5) if number % 2 else text)
    return NoiseTest(repeats_differ(model, asked), 2 * len(asked))


def random_answers_note(model: FunctionModel) -> str:
    return (
        f"The model {model.name} answers at random: asked again about the same texts, it gave other answers. Scores "
        "are those of one draw. A word's weight, a subset, a flip or the effect of a typo is reported only if it "
        "stands out from that noise. For sharper results, fix its seed or set its temperature to 0."
    )
