"""Each word's weight in one prediction, from the model's answers with words deleted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import isotonic_regression
from scipy.special import expit

from trader_jax.probes.asking import Masks, Measure, Search, marking, without_each

Weights = Float[np.ndarray, " words"]
Order = Int[np.ndarray, " words"]

# Random deletions for each word of the text, and the fewest and most for a text.
SAMPLES_PER_WORD, FEWEST_SAMPLES, MOST_SAMPLES = 6, 64, 1024
# The order of this many top words is tried out, with `SHORTLIST` words for each place and `BEAM` orders at a time.
ORDERED, SHORTLIST, BEAM = 10, 8, 3
# In that order, what the top words give alone counts this much beside what their deletion takes away.
ALONE = 0.2
# Orders are compared by the probability, plus this share of the log-odds, which still move when a model is sure.
SLOPE = 0.03


def sample_count(words: int) -> int:
    return int(np.clip(SAMPLES_PER_WORD * words, FEWEST_SAMPLES, MOST_SAMPLES))


def expected_passes(words: int) -> int:
    return 1 + words + sample_count(words) + 2 * min(words, ORDERED) * SHORTLIST * BEAM


def word_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights]:
    """How much each word adds to the log-odds, ranked so that the top words are needed, and also suffice."""

    def support(kept: Masks) -> Search[np.ndarray]:
        values = yield from odds(np.vstack([kept, ~kept]))
        rest, alone = np.split(expit(values) + SLOPE * values, 2)
        return rest - ALONE * alone

    weights = yield from fitted_weights(odds, words, random)
    return in_order(weights, (yield from deletion_order(support, weights)))


def fitted_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights]:
    """The linear model that best gives the log-odds from which words are kept. For a linear model it is that model.

    It sees each word deleted alone, and random deletions of any share. Deleting one word of two that say the same
    changes little, and only the larger deletions show what they are worth.
    """
    everything, count = np.ones(words, bool), sample_count(words)
    shares = (np.arange(count // 2) + 0.5) / count
    drawn = random.random((len(shares), words)) >= shares[:, None]
    # A deletion and its opposite cancel each other's chance effects.
    masks = np.vstack([everything, without_each(everything), drawn, ~drawn])
    values = yield from odds(masks)
    return np.linalg.lstsq(np.column_stack([masks, np.ones(len(masks))]), values, rcond=None)[0][:-1]


def deletion_order(support: Measure, weights: Weights) -> Search[Order]:
    """The words by weight, with the top ones in the order of deletion that lowers `support` fastest."""
    ranked = np.argsort(-weights, kind="stable").tolist()
    # Each order stands with the sum of the support that was left after each of its deletions.
    beam: list[tuple[float, list[int]]] = [(0.0, [])]
    for _ in range(min(int((weights > 1e-9).sum()), ORDERED)):
        longer = [(area, [*order, word]) for area, order in beam for word in _others(ranked, order)[:SHORTLIST]]
        values = yield from support(~marking([order for _, order in longer], len(weights)))
        best: dict[frozenset[int], tuple[float, list[int]]] = {}
        for place in np.argsort(values + [area for area, _ in longer], kind="stable"):
            area, order = longer[place]
            best.setdefault(frozenset(order), (area + values[place], order))
        beam = list(best.values())[:BEAM]
    return np.array(beam[0][1] + _others(ranked, beam[0][1]))


def _others(ranked: Sequence[int], taken: Sequence[int]) -> list[int]:
    return [word for word in ranked if word not in taken]


def in_order(weights: Weights, order: Order) -> Weights:
    """The nearest weights that fall along `order`. Words whose weights contradict it share their mean."""
    ordered = np.zeros_like(weights)
    falling = isotonic_regression(weights[order], increasing=False).x
    # A slope too small to see keeps the order among words that share a mean.
    ordered[order] = falling - 1e-9 * np.abs(falling) * np.arange(len(order))
    return ordered
