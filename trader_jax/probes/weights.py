"""Each word's weight in one prediction, from the model's answers with words deleted."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import isotonic_regression
from scipy.special import expit, stdtrit

from trader_jax.probes.asking import Masks, Measure, Search, finite, marking, without_each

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
# Log-odds that lie this near to where probabilities round to 1 have lost digits.
ROUNDED = 6.0
# The chance that any word of a text gets a weight, in a model that answers at random and reads none.
FALSE_WEIGHTS = 0.01


def sample_count(words: int) -> int:
    return int(np.clip(SAMPLES_PER_WORD * words, FEWEST_SAMPLES, MOST_SAMPLES))


def expected_passes(words: int) -> int:
    return 1 + words + sample_count(words) + 2 * min(words, ORDERED) * SHORTLIST * BEAM


def word_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights]:
    """How much each word adds to the log-odds, ranked so that the top words are needed, and also suffice."""

    def support(kept: Masks) -> Search[np.ndarray]:
        values = finite((yield from odds(np.vstack([kept, ~kept]))))
        rest, alone = np.split(expit(values) + SLOPE * values, 2)
        return rest - ALONE * alone

    if (exact := (yield from unsaturated_weights(odds, words, random))) is not None:
        return exact
    weights = yield from fitted_weights(odds, words, random)
    return in_order(weights, (yield from deletion_order(support, weights)))


def fitted_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights]:
    """The linear model that best gives the log-odds from which words are kept. For a linear model it is that model.

    It sees each word deleted alone, and random deletions of any share. Deleting one word of two that say the same
    changes little, and only the larger deletions show what they are worth.
    """
    everything = np.ones(words, bool)
    masks = np.vstack([everything, without_each(everything), _random_masks(words, sample_count(words), random)])
    return np.linalg.lstsq(_design(masks), finite((yield from odds(masks))), rcond=None)[0][:-1]


def unsaturated_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights | None]:
    """The weights of a model whose probability for the whole text rounds to 1, from parts that it is less sure of.

    None if the probability does not round, or if the parts do not account for it, as for a model that only says 0 or 1.
    """
    everything = np.ones(words, bool)
    nearly_whole = yield from odds(np.vstack([everything, without_each(everything)]))
    if nearly_whole.max() < np.inf:
        return None
    shares = np.geomspace(1 / words, 1, FEWEST_SAMPLES)
    values = yield from odds(random.random((len(shares), words)) < shares[:, None])
    limit = values[np.isfinite(values)].max(initial=0) - ROUNDED
    if len(np.unique(values[np.abs(values) < limit])) < FEWEST_SAMPLES // 8:
        return None
    share = min(np.quantile(shares[np.abs(values) < limit], 0.9), 0.5)
    masks = random.random((max(2 * words, sample_count(words)), words)) < share
    # With each word alone too, none is left out of every part.
    masks = np.vstack([masks, np.eye(words, dtype=bool), np.zeros(words, bool)])
    values = yield from odds(masks)
    usable = np.abs(values) < limit
    fitted, _, rank, _ = np.linalg.lstsq(_design(masks[usable]), values[usable], rcond=None)
    return fitted[:-1] if rank > words and fitted.sum() >= min(limit, nearly_whole[0] - 1) else None


def significant_weights(odds: Measure, words: int, random: np.random.Generator) -> Search[Weights]:
    """The weights of a model that answers at random. One that a t-test cannot tell from zero is zero."""
    masks = _random_masks(words, 2 * words + 2 * max(sample_count(words), 2 * FEWEST_SAMPLES), random)
    design = _design(masks)
    values = finite((yield from odds(masks)))
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    fitted = inverse @ design.T @ values
    freedom = len(masks) - words - 1
    errors = np.sqrt(np.square(values - design @ fitted).sum() / freedom * np.diag(inverse))
    is_clear = np.abs(fitted) > stdtrit(freedom, 1 - FALSE_WEIGHTS / (2 * words)) * errors + 1e-9
    return np.where(is_clear, fitted, 0.0)[:-1]


def _random_masks(words: int, count: int, random: np.random.Generator) -> Masks:
    shares = (np.arange(count // 2) + 0.5) / count
    drawn = random.random((len(shares), words)) >= shares[:, None]
    # A deletion and its opposite cancel each other's chance effects.
    return np.vstack([drawn, ~drawn])


def _design(masks: Masks) -> Float[np.ndarray, "masks terms"]:
    return np.column_stack([masks, np.ones(len(masks))])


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
