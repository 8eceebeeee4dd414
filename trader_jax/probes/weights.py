"""Each word's weight in one prediction, from the model's outputs for texts with words deleted.

As in LIME, a linear model is fitted from the words that are kept to the log-odds. A beam search then reorders the top
words. The functions are generators for `driver.run_searches`, and `odds` gives the log-odds for masks of kept words.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import isotonic_regression
from scipy.special import expit, stdtrit

from trader_jax.probes.driver import Search
from trader_jax.probes.word_masks import MaskScorer, WordMasks, clip_infinite, leave_one_out, masks_of

Weights = Float[np.ndarray, " words"]
Order = Int[np.ndarray, " words"]

# Random deletions for each word of the text, and the fewest and most for a text.
SAMPLES_PER_WORD = 6
MIN_SAMPLES = 64
MAX_SAMPLES = 1024
# The beam search orders this many top words.
TOP_WORDS = 10
# For each order in the beam, best first, how many words are tried in its next position.
SHORTLISTS = (8, 4, 2)
# Once this share of the prediction's probability is left, there is little to gain, and the beam narrows.
NARROW_BELOW = 0.05
NARROW_SHORTLISTS = (4,)
# Its objective is comprehensiveness (the prediction falls without the top words) plus this weight times sufficiency
# (the prediction stays with the top words alone).
SUFFICIENCY_WEIGHT = 0.2
# It compares probabilities plus this share of the log-odds, which still change when the probability is near 1.
LOG_ODDS_WEIGHT = 0.03
# Log-odds within this distance of the largest finite one have lost digits to rounding.
SATURATION_MARGIN = 6.0
# The significance level for all the words of a text together (Bonferroni), for a stochastic model.
FAMILY_ERROR_RATE = 0.01


def sample_count(words: int) -> int:
    return int(np.clip(SAMPLES_PER_WORD * words, MIN_SAMPLES, MAX_SAMPLES))


def expected_passes(words: int) -> int:
    return 1 + words + sample_count(words) + 2 * min(words, TOP_WORDS) * sum(SHORTLISTS)


def word_weights(odds: MaskScorer, words: int, random: np.random.Generator) -> Search[Weights]:
    """How much each word adds to the log-odds, ranked so that the top words are needed, and also suffice."""
    unsaturated = yield from unsaturated_weights(odds, words, random)
    if unsaturated is not None:
        return unsaturated
    weights = yield from fitted_weights(odds, words, random)
    order = yield from deletion_order(odds, weights)
    return in_order(weights, order)


def fitted_weights(odds: MaskScorer, words: int, random: np.random.Generator) -> Search[Weights]:
    """The least-squares coefficients of the log-odds on the masks of kept words. They are exact for a linear model.

    The masks delete each word alone, and random sets of every size. Deleting one of two redundant words changes
    little, so only the larger deletions reveal their weight.
    """
    everything = np.ones(words, bool)
    masks = np.vstack([everything, leave_one_out(everything), _random_masks(words, sample_count(words), random)])
    values = clip_infinite((yield from odds(masks)))
    coefficients = np.linalg.lstsq(_design(masks), values, rcond=None)[0]
    return coefficients[:-1]


def unsaturated_weights(odds: MaskScorer, words: int, random: np.random.Generator) -> Search[Weights | None]:
    """Weights for a text whose probability rounds to 1, fitted on random subsets of its words where it does not.

    None if the probability is not saturated, or if the fit does not explain it, as for a model that outputs only 0 or
    1.
    """
    everything = np.ones(words, bool)
    nearly_whole = yield from odds(np.vstack([everything, leave_one_out(everything)]))
    if nearly_whole.max() < np.inf:
        return None
    shares = np.geomspace(1 / words, 1, MIN_SAMPLES)
    values = yield from odds(random.random((len(shares), words)) < shares[:, None])
    limit = values[np.isfinite(values)].max(initial=0) - SATURATION_MARGIN
    if len(np.unique(values[np.abs(values) < limit])) < MIN_SAMPLES // 8:
        return None
    share = min(np.quantile(shares[np.abs(values) < limit], 0.9), 0.5)
    masks = random.random((max(2 * words, sample_count(words)), words)) < share
    # The single-word masks make sure that every word occurs in some subset.
    masks = np.vstack([masks, np.eye(words, dtype=bool), np.zeros(words, bool)])
    values = yield from odds(masks)
    usable = np.abs(values) < limit
    fitted, _, rank, _ = np.linalg.lstsq(_design(masks[usable]), values[usable], rcond=None)
    return fitted[:-1] if rank > words and fitted.sum() >= min(limit, nearly_whole[0] - 1) else None


def significant_weights(odds: MaskScorer, words: int, random: np.random.Generator) -> Search[Weights]:
    """Word weights for a stochastic model. Those that a t-test does not find significant are set to zero."""
    masks = _random_masks(words, 2 * words + 2 * max(sample_count(words), 2 * MIN_SAMPLES), random)
    design = _design(masks)
    values = clip_infinite((yield from odds(masks)))
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    fitted = inverse @ design.T @ values
    degrees_of_freedom = len(masks) - words - 1
    errors = np.sqrt(np.square(values - design @ fitted).sum() / degrees_of_freedom * np.diag(inverse))
    is_significant = np.abs(fitted) > stdtrit(degrees_of_freedom, 1 - FAMILY_ERROR_RATE / (2 * words)) * errors + 1e-9
    return np.where(is_significant, fitted, 0.0)[:-1]


def _random_masks(words: int, count: int, random: np.random.Generator) -> WordMasks:
    shares = (np.arange(count // 2) + 0.5) / count
    drawn = random.random((len(shares), words)) >= shares[:, None]
    # Antithetic sampling: a mask and its complement cancel each other's chance effects.
    return np.vstack([drawn, ~drawn])


def _design(masks: WordMasks) -> Float[np.ndarray, "masks terms"]:
    """The design matrix, with the intercept in its last column."""
    return np.column_stack([masks, np.ones(len(masks))])


class _PartialOrder(NamedTuple):
    """The first `words` to delete, the `area` under their deletion curve, and the `probability` without them."""

    words: list[int]
    area: float
    probability: float


def deletion_order(odds: MaskScorer, weights: Weights) -> Search[Order]:
    """The words by weight, with the top ones in the order of deletion that lowers the prediction fastest."""
    ranked = np.argsort(-weights, kind="stable").tolist()
    (whole,) = expit((yield from odds(np.ones((1, len(weights)), bool))))
    beam = [_PartialOrder([], 0.0, whole)]
    for _ in range(min(int((weights > 1e-9).sum()), TOP_WORDS)):
        shortlists = NARROW_SHORTLISTS if beam[0].probability < NARROW_BELOW * whole else SHORTLISTS
        orders = []
        earlier_areas = []
        for parent, count in zip(beam, shortlists, strict=False):
            for word in _others(ranked, parent.words)[:count]:
                orders.append([*parent.words, word])
                earlier_areas.append(parent.area)
        deleted = masks_of(orders, len(weights))
        values = clip_infinite((yield from odds(np.vstack([~deleted, deleted]))))
        rest, alone = np.split(expit(values) + LOG_ODDS_WEIGHT * values, 2)
        areas = earlier_areas + rest - SUFFICIENCY_WEIGHT * alone
        best: dict[frozenset[int], _PartialOrder] = {}
        for index in np.argsort(areas, kind="stable"):
            best.setdefault(frozenset(orders[index]), _PartialOrder(orders[index], areas[index], expit(values[index])))
        beam = list(best.values())
    top_words = beam[0].words
    return np.array(top_words + _others(ranked, top_words))


def _others(ranked: Sequence[int], taken: Sequence[int]) -> list[int]:
    return [word for word in ranked if word not in taken]


def in_order(weights: Weights, order: Order) -> Weights:
    """The nearest weights that decrease along `order`. Words whose weights contradict it share their mean."""
    ordered = np.zeros_like(weights)
    falling = isotonic_regression(weights[order], increasing=False).x
    # A slope too small to see keeps the order among words that share a mean.
    ordered[order] = falling - 1e-9 * np.abs(falling) * np.arange(len(order))
    return ordered
